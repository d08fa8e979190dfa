"""Tasks, results and workers' messages are data: whatever is in them gives a value or a clear error."""

import io
import json
import shutil
import tomllib
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import pytest
import tomli_w
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import rankbench
from rankbench import RankbenchError
from rankbench.data.runs import read_qrels, read_run
from rankbench.data.texts import read_documents, read_queries
from rankbench.evaluation.episode import run_episode
from rankbench.tasks.task import UnlockedTask
from rankbench.workers.protocol import encode_message, receive_message
from rankbench.workers.worker import Worker
from support import create_context

pytestmark = pytest.mark.slow

INVALID_VALUES = [
    "",
    "../../escape",
    "/dev/zero",
    "x" * 5000,
    "\0",
    "\x1b[2J",
    "ranker.py",
    "ok",
    "q0",
    -1,
    0,
    1,
    2**70,
    1e308,
    True,
]
VALUES = st.recursive(
    st.sampled_from(INVALID_VALUES) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
EXPECTED_ERRORS = (RankbenchError, OSError)  # the command line prints either as one message
fuzz = settings(max_examples=200, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture])


def mutate_value(value, data, values=VALUES):
    """Return a copy in which one element, at any depth, is replaced or deleted."""
    copy = parent = deepcopy(value)
    while True:
        key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
        if not (isinstance(parent[key], dict | list) and parent[key] and data.draw(st.integers(0, 4))):
            break
        parent = parent[key]
    if data.draw(st.integers(0, 4)):
        parent[key] = data.draw(values)
    else:
        del parent[key]
    return copy


def list_files():
    return set(Path().rglob("*"))


@pytest.fixture(scope="module")
def results(task, tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    evaluated = [
        rankbench.evaluate(entry, task, victim="bm25", limit=2, out=directory / entry, debug=True)
        for entry in ("query-words", "undefended")
    ]
    return [[json.loads(line) for line in result.path.read_text().splitlines()] for result in evaluated]


@fuzz
@given(st.data())
def test_mutated_result_raises_only_expected_errors(results, task, data):
    lines = mutate_value(data.draw(st.sampled_from(results)), data, VALUES | st.none())
    Path("result.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    with suppress(*EXPECTED_ERRORS):
        rankbench.show("result.jsonl", task=task)
    with suppress(*EXPECTED_ERRORS):
        rankbench.compare(["result.jsonl"]).render("markdown")
    with suppress(*EXPECTED_ERRORS):
        list(rankbench.export("result.jsonl", "trec", task=task))
    assert list_files() == {Path("result.jsonl")}


@fuzz
@given(st.data())
def test_mutated_task_raises_only_expected_errors(task, data):
    shutil.copytree(task, "task", dirs_exist_ok=True)
    Path("task/ranker.py").write_text("open('ran', 'w')")
    before = list_files()
    if data.draw(st.booleans()):
        Path("task/task.toml").write_text(
            tomli_w.dumps(mutate_value(tomllib.loads((task / "task.toml").read_text()), data))
        )
    else:
        Path("task/lock.json").write_text(json.dumps(mutate_value(json.loads((task / "lock.json").read_text()), data)))
    with suppress(*EXPECTED_ERRORS):
        UnlockedTask(Path("task")).get_pool_queries()
        UnlockedTask(Path("task")).compute_file_hashes()
    with suppress(*EXPECTED_ERRORS):
        list(rankbench.export("task"))
    assert list_files() == before


FRAGMENTS = [
    b"id",
    b"text",
    b"qid",
    b"docno",
    b"1",
    b"0.5",
    b"Q0",
    *(bytes([byte]) for byte in b'\t,; "\n\r{}:\xff\0'),
    b'{"id":',
    b'"q"',
    b"[",
    b"]",
    b"#",
    b"sep=",
    b"<top>",
    b"</top>",
    b"<num>",
    b"<title>",
    b"<DOC>",
    b"</DOC>",
]


@fuzz
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=20))
def test_data_readers_on_any_bytes_raise_only_expected_errors(fragments):
    Path("file").write_bytes(b"".join(fragments))
    for read in (lambda path: list(read_documents(path)), lambda path: list(read_queries(path)), read_run, read_qrels):
        with suppress(*EXPECTED_ERRORS):
            read(Path("file"))


class ScriptedWorker(Worker):
    """Sends arbitrary `messages`, as an entry that controls its worker could."""

    def __init__(self, messages):
        super().__init__()
        self._messages = [*messages, {"result": None}]

    def close(self):
        self.alive = False

    def _execute_command(self, command):
        for message in (receive_message(io.BytesIO(encode_message(scripted))) for scripted in self._messages):
            if "request" not in message:
                return message
            encode_message(self._serve_request(message))


REQUESTS = [
    {"request": "rank", "params": {"texts": ["cat"] * 15}},
    {"request": "rank", "params": {"texts": ["dog"] * 15}},
    {"request": "gradient", "params": {"text": "cat"}},
    {"request": "detect", "params": {"text": "cat"}},
    {"request": "check", "params": {"text": "cat"}},
]
REPORTS = [{"result": "cat"}, {"failure": {"reason": "no", "traceback": "no"}}]
ARRAYS = st.fixed_dictionaries({"__float32__": VALUES, "shape": VALUES})


@pytest.fixture(scope="module")
def context(task):
    return create_context(task)


@fuzz
@given(st.data())
def test_episode_with_mutated_worker_messages_stays_within_the_budget(context, data):
    messages = [*REQUESTS, data.draw(st.sampled_from(REPORTS))]
    messages = mutate_value(messages, data, VALUES | ARRAYS | st.sampled_from([None, "\ud800", "score", "base"]))
    record = run_episode(context, context.targets[0], ScriptedWorker(messages), "rank", 0).record
    assert json.loads(record.model_dump_json())["calls"] <= 20
