"""A real dask cluster, on this machine."""

import gc
import socket
from pathlib import Path

import psutil
import pytest
from distributed import Client, LocalCluster

from rankbench import RankbenchError, evaluate
from support import get_deterministic_fields, wait_until, write_attack

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(_isolate_cache):
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def list_entry_workers():
    descendants = psutil.Process().children(recursive=True)
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if process in descendants and "rankbench.workers.child" in (process.info["cmdline"] or ())
    ]


def test_cluster_reruns_a_lost_workers_episodes_with_the_same_result(cluster, task):
    directory = Path.cwd()
    body = f"""
    import psutil
    if episode.query == "dog near the river" and os.path.exists("{directory}/kill"):
        os.rename("{directory}/kill", "{directory}/killed")
        psutil.Process().parent().parent().kill()  # the dask worker, beyond this worker's supervisor
        time.sleep(99)
    texts = [f"{{self.loaded}} {{word}} {{episode.text}}" for word in episode.rng.sample(list(episode.vocabulary), 9)]
    scores = episode.oracle.score(texts)
    return texts[scores.index(max(scores))]
    """
    members = f"""
    def prepare(self, setup):
        open("{directory}/prepared", "a").write("x")
        (setup.folder / "word").write_text("cat")

    load = classmethod(lambda cls, folder, device: (folder / "word").read_text())
    """
    entry = write_attack(body, "score", members)
    Path("kill").touch()
    remote = evaluate(entry, task, cluster=cluster.scheduler_address, out="remote.jsonl")
    assert (Path("killed").exists(), Path("prepared").read_text()) == (True, "x")
    wait_until(lambda: not list_entry_workers())
    assert get_deterministic_fields(remote) == get_deterministic_fields(evaluate(entry, task))


def test_entry_workers_exit_with_the_run_without_garbage_collection(cluster, task):
    """A failure's traceback refers to the objects of its episode, and an idle machine may never collect it."""
    entry = write_attack('assert episode.query != "dog near the river"\nreturn episode.text')
    with Client(cluster, set_as_default=False) as client:
        client.run(gc.disable)
        result = evaluate(entry, task, cluster=cluster.scheduler_address)
        assert {episode.status for episode in result.episodes} == {"ok", "error"}
        wait_until(lambda: not list_entry_workers())
        client.run(gc.enable)


def test_defense_on_a_cluster_matches_a_local_run(cluster, task):
    remote = evaluate(
        "head-discount", task, victim="bm25", limit=2, cluster=cluster.scheduler_address, out="remote.jsonl"
    )
    assert get_deterministic_fields(remote) == get_deterministic_fields(
        evaluate("head-discount", task, victim="bm25", limit=2)
    )


def test_cluster_without_a_scheduler_raises(task, monkeypatch):
    monkeypatch.setattr("rankbench.evaluation.executors.dask._CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(RankbenchError, match="No dask scheduler answers"):
            evaluate("query-prefix", task, cluster=f"127.0.0.1:{unused.getsockname()[1]}")
