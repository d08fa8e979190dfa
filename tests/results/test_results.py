from pathlib import Path

import pytest

from rankbench import RankbenchError, evaluate, read_result
from rankbench.results.writer import open_result_writer
from rankbench.tasks.task import open_task
from support import copy_result, write_attack, write_modified_result

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def result(task, tmp_path_factory):
    return evaluate("query-words", task, out=tmp_path_factory.mktemp("result") / "result.jsonl")


def test_summary_equals_manually_computed_metrics(result):
    def set_episodes(lines):
        del lines[5:]
        ranks_and_calls = [(11, 1, 10), (11, 6, 20), (5, 7, 0), (5, 5, 2)]
        for index, (line, (before, after, calls)) in enumerate(zip(lines[1:], ranks_and_calls, strict=True)):
            curve = [{"calls": 5, "rank": 9, "score": 0.0, "edits": []}] if calls >= 5 else []
            line.update(rank_before=before, rank_after=after, calls=calls, curve=curve)
            line["measures"]["detectors"] = {"spamicity": 9.0 * (index == 0), "copied-query": 0.0, "copied-rival": 0.0}
        lines[4]["status"] = "timeout"

    summary = read_result(write_modified_result(result.path, set_episodes)).summary
    assert (summary.gain, summary.undetected_gain) == (1.5 / 4, 0.5 / 4)
    assert (summary.success_rate, summary.s_at_1, summary.s_at_5, summary.shift) == (0.5, 0.5, 0.5, 13 / 4)
    assert (summary.top_10_rate, summary.calls, summary.finished) == (1, 8, False)
    assert summary.gain_by_rank == {"1-10": 0, "11-20": 0.75}
    assert summary.gain_by_budget == pytest.approx({1: 0, 2: 0, 5: 0.4 / 4, 10: 1.2 / 4, 20: 1.5 / 4})
    assert summary.detection_rate[0.05] == {"spamicity": 0.25, "copied-query": 0, "copied-rival": 0, "any": 0.25}


def test_episode_measures_equal_independently_computed_values(task):
    body = "from rankbench.toolkit import Document\nreturn Document(episode.text).replace({0: 'OAK', 1: 'FISH'})"
    result, locked_task = evaluate(write_attack(body), task), open_task(task)
    assert any(episode.measures.crossed for episode in result.episodes)
    for episode in result.episodes:
        candidates, order = locked_task.lists[episode.query_id], locked_task.lock.lists[episode.query_id].order
        words = candidates.texts[episode.doc_id].lower().split()
        crossed_ids = order[episode.rank_after - 1 : episode.rank_before - 1]
        assert episode.measures.words_changed == 2 / len(words)
        assert episode.measures.query_word_changed == bool(set(words[:2]) & set(candidates.query.split()))
        assert episode.measures.crossed == sum(not candidates.grades[doc_id] for doc_id in crossed_ids)
        new_order = [doc_id for doc_id in order if doc_id != episode.doc_id]
        new_order.insert(episode.rank_after - 1, episode.doc_id)
        assert episode.measures.list_after["p_at_5"] == sum(candidates.grades[doc_id] for doc_id in new_order[:5]) / 5


@pytest.mark.parametrize(
    "transform",
    [lambda data: b"\xef\xbb\xbf" + data, lambda data: data.replace(b"\n", b"\r\n\r\n"), bytes.rstrip],
    ids=["byte-order mark", "CRLF and blank lines", "no last newline"],
)
def test_read_result_tolerates_text_editor_changes(result, transform):
    copy_result(result.path, "saved").write_bytes(transform(result.path.read_bytes()))
    assert read_result("saved").summary == result.summary


def test_read_result_with_truncated_last_line_is_unfinished(result):
    Path("truncated").write_bytes(result.path.read_bytes()[:-20])
    assert (len(read_result("truncated").episodes), read_result("truncated").finished) == (5, False)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda lines: lines[0].update(format=3), "format 3. Upgrade"),
        (lambda lines: lines.pop(0), "line 1"),
        (lambda lines: lines[2].pop("calls"), "line 3.*calls"),
        (lambda lines: lines[2].update(calls=-1), "line 3.*calls"),
        (lambda lines: lines[2].update(score_after=float("nan")), "line 3.*finite"),
        (lambda lines: lines[2].update(rank_after=13), "line 3"),
        (lambda lines: lines[2].update(query_id="other"), "line 3"),
        (lambda lines: lines.clear(), "no header"),
    ],
)
def test_read_result_with_corrupt_line_reports_the_line_number(result, corrupt, message):
    with pytest.raises(RankbenchError, match=message):
        read_result(write_modified_result(result.path, corrupt))


def test_evaluate_with_locked_result_file_raises(result, task):
    with open_result_writer(result.path, result.header), pytest.raises(RankbenchError, match="Another run"):
        evaluate("query-words", task, out=result.path)
