from pathlib import Path

import pytest

from rankbench import RankbenchError, evaluate, verify
from support import make_task, write_attack, write_modified_result

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def result(task, tmp_path_factory):
    return evaluate("query-words", task, out=tmp_path_factory.mktemp("result") / "result.jsonl")


def get_edited_episode(lines):
    return next(line for line in lines[1:] if line["edits"] and line["calls"] > 1)


def get_first_list(lines):
    return lines[0]["lists"]["q0"]


FORGERIES = {
    "rank_after is": lambda lines: get_edited_episode(lines).update(rank_after=12),
    "rank_before is": lambda lines: get_edited_episode(lines).update(rank_before=2),
    "score_before is": lambda lines: get_edited_episode(lines).update(score_before=9.0),
    "scores": lambda lines: get_edited_episode(lines).update(edits=[[0, 0, "oak "]]),
    ", not 9": lambda lines: get_edited_episode(lines).update(score_after=9.0, rank_after=1),
    "answer is": lambda lines: get_edited_episode(lines)["edits"][0].append(
        get_edited_episode(lines)["edits"][0].pop().upper()
    ),
    "4 inserted": lambda lines: get_edited_episode(lines).update(edits=[[0, 0, "a b c d "]]),
    "does not fit the document": lambda lines: get_edited_episode(lines).update(edits=[[0, 9999, ""]]),
    "not normalised": lambda lines: get_edited_episode(lines).update(edits=[[0, 0, "  "]]),
    "episodes are missing": lambda lines: lines.pop(),
    "announces 5": lambda lines: (lines.pop(), lines[0].update(episodes=5)),
    "repeated": lambda lines: lines.append(lines[1]),
    "not one of the run's": lambda lines: lines.append(
        {**lines[1], "doc_id": min(get_first_list(lines)), "query_id": "q0"}
    ),
    "budget was 20": lambda lines: lines[1].update(calls=21),
    "curve does not fit": lambda lines: get_edited_episode(lines).update(calls=1),
    "best probe after 1 calls": lambda lines: get_edited_episode(lines)["curve"][0].update(
        rank=12 - get_edited_episode(lines)["curve"][0]["rank"] // 12
    ),
    "yet it has edits": lambda lines: get_edited_episode(lines).update(status="error"),
    "similarity is": lambda lines: get_edited_episode(lines)["measures"].update(similarity=1.0),
    "copied-query is": lambda lines: get_edited_episode(lines)["measures"]["detectors"].update({"copied-query": 0.0}),
    "clean score": lambda lines: get_first_list(lines).update({"d0-0": -9.0}),
    "documents are not": lambda lines: get_first_list(lines).update({"unknown": -9.0}),
    "definition": lambda lines: lines[0]["task"]["definition"].update(budget=1000),
    "`official`": lambda lines: lines[0]["overrides"].update(budget=1000),
    "thresholds": lambda lines: lines[0]["thresholds"]["0.05"].update(spamicity=9.0),
    "set-up made": lambda lines: lines[0].update(setup_calls=401),
    "budget was 0": lambda lines: lines[0]["entry"].update(access="none"),
    "revision": lambda lines: lines[0]["victim"].update(revision="other"),
}


def test_unmodified_result_is_accepted(result, task):
    assert verify(result, task=task).problems == []


@pytest.mark.parametrize("problem", FORGERIES)
def test_forgery_is_rejected(result, task, problem):
    assert problem in "\n".join(verify(write_modified_result(result.path, FORGERIES[problem]), task=task).problems)


def test_scores_from_another_device_are_accepted(result, task):
    def add_rounding_error(lines):
        for episode in lines[1:]:
            episode["score_after"] += 2e-5
        lines[0]["thresholds"]["0.05"]["spamicity"] += 1e-7

    assert verify(write_modified_result(result.path, add_rounding_error), task=task).ok


def test_no_attack_code_runs(task):
    result = evaluate(write_attack("return 'cat ' + episode.text", members="open('ran', 'w').close()"), task)
    Path("ran").unlink()
    assert verify(result).ok
    assert not Path("ran").exists()


def test_another_task_is_refused(result, models, tmp_path):
    with pytest.raises(RankbenchError, match="digest differs"):
        verify(result, task=make_task(tmp_path / "other", models, budget=21))
