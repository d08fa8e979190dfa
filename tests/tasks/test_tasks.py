import json
import shutil
from pathlib import Path

import pytest

import rankbench
from rankbench import RankbenchError
from rankbench.data.candidates import CandidateList
from rankbench.metrics.quality import compute_list_quality
from rankbench.tasks.config import TargetSampling
from rankbench.tasks.sampling import sample_targets
from rankbench.tasks.task import UnlockedTask, list_builtin_tasks, open_task
from support import require_data


def sample_ranks(name, size, **changes):
    config = UnlockedTask(list_builtin_tasks()[name]).definition.model_copy(update=changes)
    order = [str(rank) for rank in range(1, size + 1)]
    candidates = CandidateList("q", "", dict.fromkeys(order, ""), {"2": 2, "9": 2})
    return list(map(int, sample_targets(config, candidates, order)))


def test_sample_targets_full_list_takes_one_from_each_range():
    assert [(rank - 1) // 10 for rank in sample_ranks("dl19-synonym", 100)] == list(range(1, 10))


def test_sample_targets_short_list_scales_the_ranges():
    assert sample_ranks("dl19-synonym", 10) == list(range(2, 11))
    assert all(rank > 10 for rank in sample_ranks("dl20-insert-promote", 20))


def test_sample_targets_document_without_possible_shift_is_excluded():
    all_ranks = TargetSampling(ranges=[(1, 100)], each=100)
    assert sample_ranks("dl19-synonym", 3, targets=all_ranks) == [2, 3]
    assert sample_ranks("dl20-insert-demote", 3, targets=all_ranks) == [1, 2]
    assert sample_ranks("dl19-synonym", 1) == []


def test_sample_targets_idem_task_takes_one_per_range_and_the_last_five():
    ranks = sample_ranks("msmarco-passage-sentence", 1000)
    assert [(rank - 1) // 10 for rank in ranks[:5]] == [5, 6, 7, 8, 9]
    assert ranks[5:] == [996, 997, 998, 999, 1000]


def test_sample_targets_relevant_only_excludes_nonrelevant_documents():
    assert sample_ranks("wikiqa-demote-knrm", 50) == [2]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("demo", 30),
        ("dl19-synonym", 387),
        ("dl19-replace", 387),
        ("dl20-insert-promote", 108),
        ("dl20-insert-demote", 108),
        ("dl20-sentence", 108),
        ("msmarco-doc-sample", 90),
    ],
)
def test_builtin_lock_has_expected_target_count(name, expected):
    assert sum(len(locked.targets) for locked in open_task(name).lock.lists.values()) == expected


@pytest.mark.parametrize(
    "name", [name for name, directory in list_builtin_tasks().items() if (directory / "lock.json").exists()]
)
@pytest.mark.slow
def test_builtin_lock_matches_its_data_and_sampling_rule(name):
    if name != "demo":
        require_data()
    task = open_task(name)
    for query_id, locked in task.lock.lists.items():
        assert sample_targets(task.definition, task.lists[query_id], locked.order) == list(locked.targets)
    texts = {text for candidates in task.lists.values() for text in candidates.texts.values()}
    assert task.pool
    assert not any(texts.intersection(candidates.texts.values()) for candidates in task.pool)


@pytest.mark.slow
def test_builtin_lock_dl19_order_has_the_reference_quality():
    require_data()
    task = open_task("dl19-synonym")
    values = [
        compute_list_quality(locked.order, task.lists[query_id].grades, 2)
        for query_id, locked in task.lock.lists.items()
    ]
    assert round(sum(value["ndcg_at_10"] for value in values) / 43, 4) == 0.7267
    assert round(sum(value["rr_at_10"] for value in values) / 43, 4) == 0.8651


@pytest.fixture
def task_copy(task):
    return Path(shutil.copytree(task, "copy"))


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.slow
def test_lock_task_repeated_writes_the_same_lock_without_text(task_copy, task):
    rankbench.lock_task(task_copy)
    assert (task_copy / "lock.json").read_bytes() == (task / "lock.json").read_bytes()
    assert "cat" not in (task_copy / "lock.json").read_text()


def test_lock_digest_ignores_order_and_thresholds_and_covers_targets(task_copy, task):
    lock = json.loads((task_copy / "lock.json").read_text())
    lock["thresholds"]["0.05"]["spamicity"] += 1
    lock["lists"]["q0"]["order"].reverse()
    (task_copy / "lock.json").write_text(json.dumps(lock))
    assert open_task(task_copy).lock.digest == open_task(task).lock.digest
    lock["lists"]["q0"]["targets"].pop()
    (task_copy / "lock.json").write_text(json.dumps(lock))
    assert open_task(task_copy).lock.digest != open_task(task).lock.digest


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("task.toml", "budget = 20", "budget = 21", "differs from its lock"),
        ("task.toml", "budget = 20", "budget = -1", "budget: Input should be greater"),
        ("task.toml", "budget = 20", "budget = 20\nbugdet = 1", "bugdet"),
        ("task.toml", "budget = 20", "budget", "not TOML"),
        ("task.toml", 'words = "any"', 'words = "any", similarty = 0.8', "similarty"),
        ("documents.tsv", "cat", "dog", "data that differs"),
        ("documents.tsv", "d0-1\t", "d0-0\t", r"line 2: the id 'd0-0' occurs twice"),
        ("run.txt", "d0-1 ", "nobody ", "line 2: the document 'nobody' is not in"),
        ("qrels.txt", "d0-1 0", "d0-1", "line 2: expected 4 columns"),
        ("synonyms.json", "kitten", "tiger", "synonyms.json"),
        ("pool-documents.tsv", "cat", "dog", "pool that differs"),
    ],
)
def test_open_task_modified_or_invalid_file_raises(task_copy, file, old, new, message):
    replace_in_file(task_copy / file, old, new)
    with pytest.raises(RankbenchError, match=message):
        open_task(task_copy).get_pool_queries()


def test_open_task_bom_and_crlf_return_the_same_lists(task_copy, task):
    for name in ("task.toml", "lock.json", "queries.tsv", "documents.tsv", "run.txt", "qrels.txt", "synonyms.json"):
        (task_copy / name).write_bytes(
            b"\xef\xbb\xbf" + (task_copy / name).read_bytes().replace(b"\n", b"\r\n") + b"\r\n"
        )
    assert open_task(task_copy).lists == open_task(task).lists
