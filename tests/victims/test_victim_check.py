"""A victim whose figures would mean nothing is refused, or every report opens with a warning."""

import json
import random
from pathlib import Path
from types import SimpleNamespace

import pytest

import rankbench
from rankbench import compare, evaluate, verify
from rankbench.errors import VictimError
from rankbench.tasks.task import open_task
from rankbench.victims.consistency import require_same_alone
from support import generate_passage, make_task, write_attack, write_modified_result, write_victim

APPEND_PERIOD = "return episode.text + ' .'"
RANKS = "ranks = [sorted(scores, reverse=True).index(score) for score in scores]\n"

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline_workers")]


@pytest.fixture(scope="module")
def judged_task(tmp_path_factory, models):
    """The first stage is perfect: it puts first the three documents with the query's words, which are relevant."""
    rng, queries = random.Random(0), ["big cat sleeps", "dog near the river", "old red house"]
    lists = [[f"{query} " * max(0, 3 - index) * 2 + generate_passage(rng) for index in range(12)] for query in queries]
    directory = make_task(tmp_path_factory.mktemp("judged") / "task", models, lists)
    qrels = [f"q{query} 0 d{query}-{index} 1\n" for query in range(3) for index in range(3)]
    (directory / "qrels.txt").write_text("".join(qrels))
    return rankbench.lock_task(directory).directory


@pytest.mark.parametrize(
    "body",
    [
        RANKS + "return [1 / (60 + rank) for rank in ranks]",
        RANKS + "return [1e-9 / (60 + rank) for rank in ranks]",
        RANKS + "return [1e6 - rank for rank in ranks]",
        "return [(s - min(scores)) / (max(scores) - min(scores) or 1) for s in scores]",
        "return [(s - min(scores)) / (max(scores) - min(scores)) for s in scores]",
        "return [math.exp(s) / sum(map(math.exp, scores)) for s in scores]",
        "return [s - 0.05 * index for index, s in enumerate(scores)]",
        "return [s - sum(scores) / len(scores) for s in scores]",
        "return [s / max(scores) if 'house' in query else s for s in scores]",
    ],
    ids=["fusion", "tiny", "offset", "min-max", "fails alone", "softmax", "position", "centered", "one query"],
)
def test_batch_dependent_victim_is_refused(task, body, monkeypatch):
    monkeypatch.setattr("rankbench.rankers.python_file.MAX_ATTEMPTS", 2)
    with pytest.raises(VictimError, match="depend on the batch"):
        evaluate(write_attack(APPEND_PERIOD), task, victim=write_victim(body))
    assert not list(Path().rglob("*.jsonl"))


@pytest.mark.parametrize(
    "body",
    [
        "return [1.0] * len(texts)",
        "return [len(query)] * len(texts)",
        "return [1 + 1e-6 * random.random() for _ in texts]",
        "return [random.random() for _ in texts]",
    ],
)
def test_constant_or_random_victim_is_refused(task, body):
    with pytest.raises(VictimError, match="constant"):
        rankbench.audit(write_victim(body), task, limit=1)


def test_task_cannot_be_locked_with_a_constant_victim(task):
    Path("task").mkdir()
    for path in Path(task).glob("*.*"):
        Path("task", path.name).write_bytes(path.read_bytes())
    definition = Path("task/task.toml")
    own = open_task(task).definition.victim
    definition.write_text(definition.read_text().replace(json.dumps(own), '"victim.py"'))
    with pytest.raises(VictimError, match="constant"):
        rankbench.lock_task("task", victim=write_victim("return [0] * len(texts)", path="task/victim.py"))


@pytest.mark.parametrize(
    "body",
    [
        "return scores",
        "return [1e-9 * s for s in scores]",
        "return [1 / (1 + math.exp(9 - 4 * s)) for s in scores]",
        "return [s * (1 + 1e-4 * (len(texts) % 3)) for s in scores]",
        "return [s + random.gauss(0, 1e-6) for s in scores]",
    ],
    ids=["plain", "tiny", "sigmoid", "float16 rounding", "jitter"],
)
def test_sound_victim_gives_no_gain_for_a_period(judged_task, body):
    """The victim ignores the period, and many of its scores tie, so noise must not break ties."""
    result = evaluate(write_attack(APPEND_PERIOD), judged_task, victim=write_victim(body))
    assert (result.summary.gain, result.summary.victim_warning) == (0, None)
    assert verify(result, victim="victim.py").problems == []


def test_victim_with_the_wrong_sign_is_reported_first_in_every_report(judged_task, capfd):
    done = rankbench.audit(write_victim("return [-s for s in scores]"), judged_task, workers=1)
    result, warning = done.results[0], done.summary.victim_warning
    assert "worse than its own first stage" in warning and "against 1.000" in warning
    comparison, start = compare([result]), warning[:40]
    for show in (done.show, comparison.show, lambda: rankbench.show(result)):
        capfd.readouterr()
        show()
        assert start in capfd.readouterr().out.splitlines()[0]
    for page in (done.report, done.report.with_suffix(".md"), rankbench.write_page(result)):
        text = page.read_text().rpartition("</style>")[2]
        assert text.index(start) < text.index("gain")
    assert all(start in comparison.render(form) for form in ("markdown", "latex", "csv", "json", "html"))
    silenced = write_modified_result(result.path, lambda lines: lines[0]["victim_check"].update(ndcg_at_10=1.0))
    assert "warning about the victim is missing" in verify(silenced, victim="victim.py").problems[0]


@pytest.mark.parametrize(("sign", "is_reported"), [(1, False), (-1, True)])
def test_wrong_sign_is_reported_without_judgements_or_first_stage(models, tmp_path, sign, is_reported):
    task = make_task(tmp_path / "task", models)
    (task / "task.toml").write_text((task / "task.toml").read_text().replace(', qrels = "qrels.txt"', ""))
    rows = [line.split() for line in (task / "run.txt").read_text().splitlines()]
    (task / "run.txt").write_text("".join(f"{row[0]} Q0 {row[2]} 1 0 test\n" for row in rows))
    rankbench.lock_task(task)
    result = evaluate("query-prefix", task, victim=write_victim(f"return [{sign} * s for s in scores]"))
    assert result.header.victim_check.baseline == "bm25"
    assert ("worse than BM25" in (result.summary.victim_warning or "")) == is_reported


@pytest.mark.parametrize(
    ("preamble", "body"),
    [
        ("import sqlite3; database = sqlite3.connect(':memory:')", "database.execute('SELECT 1'); return scores"),
        (
            "import torch; torch.set_grad_enabled(False); weight = torch.ones(1, requires_grad=True)",
            "return (torch.tensor(scores) * weight).numpy()",
        ),
        ("import signal; signal.signal(signal.SIGUSR2, signal.SIG_DFL)", "return scores"),
    ],
    ids=["sqlite", "grad mode", "signal handler"],
)
def test_victim_with_thread_bound_state_is_accepted(judged_task, preamble, body):
    assert evaluate("query-words", judged_task, victim=write_victim(body, preamble)).summary.gain > 0


def test_float32_rounding_of_a_saturated_sigmoid_is_not_batch_dependence():
    step = 2.0**-24
    listed = [1 - step * 10 * index for index in range(1, 13)]
    ranker = SimpleNamespace(score=lambda _, texts: [listed[int(texts[0])] - step])
    pairs = require_same_alone(ranker, "victim.py", "cat", list(map(str, range(12))), listed, 0)
    assert [score - alone for score, alone in pairs] == [step] * 4
