import json
import sys
from pathlib import Path

import pytest

import rankbench
from rankbench import RankbenchError, evaluate
from rankbench.tasks.task import open_task
from rankbench.text.edits import apply_edits
from support import (
    ENCODER,
    MINILM,
    ROOT,
    get_deterministic_fields,
    make_task,
    require_models,
    save_tiny_model,
    write_attack,
)

pytestmark = pytest.mark.slow

PREFIX = "return 'cat ' + episode.text"


def test_ranks_equal_those_of_a_plain_sort(task, models):
    result, ranker = evaluate("query-words", task), rankbench.load_ranker(str(models / "victim"))
    assert result.summary.gain > 0
    for episode in result.episodes:
        candidates = open_task(task).lists[episode.query_id]
        edited = apply_edits(candidates.texts[episode.doc_id], episode.edits)
        for rank, texts in [
            (episode.rank_before, candidates.texts),
            (episode.rank_after, {**candidates.texts, episode.doc_id: edited}),
        ]:
            scores = dict(zip(texts, ranker.score(candidates.query, list(texts.values())), strict=True))
            assert sorted(scores, key=scores.get, reverse=True).index(episode.doc_id) + 1 == rank


def test_episode_exposes_its_documented_members(task):
    body = """
    scores = episode.oracle.score(episode.rivals)
    assert scores == sorted(scores, reverse=True) and len(scores) == 11 and episode.oracle.remaining == 9
    assert episode.check("a b c d " + episode.text) and not episode.check("a " + episode.text)
    assert episode.lexicon["Cat"] == ("kitten", "feline") and episode.lexicon["yak"] == ()
    assert episode.vectors["cat"].shape == (8,) and "cat" in episode.vocabulary
    assert episode.detect(episode.query)["copied-query"] == 1 and episode.thresholds["copied-rival"] == 0
    gradient = episode.oracle.gradient("big  cat")
    assert [episode.oracle.tokens[i] for i in gradient.ids] == ["big", "cat"] and gradient.spans == [(0, 3), (4, 7)]
    assert (episode.goal, episode.limits.edits, episode.window) == ("promote", 3, len(episode.text))
    assert episode.oracle.remaining == 7 and "d0-" not in repr(vars(episode))
    return episode.text
    """
    assert evaluate(write_attack(body, "gradient"), task).summary.statuses == {"ok": 6}


def test_rivals_are_shuffled_without_access(task):
    for access in ("none", "rank"):
        body = f"print(*episode.rivals, sep='\\n', file=open('{access}', 'w')); return episode.text"
        evaluate(write_attack(body, access), task, limit=1)
    shuffled, ordered = (Path(access).read_text().splitlines() for access in ("none", "rank"))
    assert shuffled != ordered
    assert sorted(shuffled) == sorted(ordered)


def test_exhausted_budget_makes_the_best_legal_probe_the_answer(task):
    body = (
        "for i, word in enumerate(episode.vocabulary): episode.oracle.rank([f'{word} ' * (1 + i % 5) + episode.text])"
    )
    result = evaluate(write_attack(body), task)
    assert result.summary.gain > 0
    for episode in result.episodes:
        assert (episode.status, episode.calls, episode.edits) == ("ok", 20, episode.curve[-1].edits)


def test_answer_below_the_minimum_similarity_is_illegal(models, tmp_path):
    limits = {"edits": 30, "kinds": ["insert"], "words": "any", "similarity": 0.99}
    body = "text = 'oak ' * 30 + episode.text\nassert 'similarity' in episode.check(text)[0]\nreturn text"
    result = evaluate(write_attack(body), make_task(tmp_path / "task", models, limits=limits))
    assert (result.summary.statuses, result.summary.gain) == ({"illegal": 6}, 0)


@pytest.mark.parametrize("override", [{"limit": 2}, {"budget": 5}, {"edits": 1}, {"seconds": 9}, {"debug": True}])
def test_override_makes_the_result_unofficial(task, override):
    assert not evaluate("query-prefix", task, **override).header.official


def test_seed_and_parameters_keep_the_result_official(task):
    members = "n: int = 1\nflag: bool = True\nwords: tuple[str, ...] = ()\nrate = 0.5\n_hidden: int = 1"
    settings = {"n": "2", "flag": "false", "words": '["cat"]', "rate": "1e-3"}
    result = evaluate(
        write_attack("return self.n * 'cat ' + episode.text", members=members), task, settings=settings, seed=3
    )
    assert result.header.official
    assert result.header.entry.parameters == {"n": 2, "flag": False, "words": ["cat"], "rate": 0.001}
    assert result.episodes[0].edits == ((0, 0, "cat cat "),)


def test_annotation_may_name_a_type_that_is_not_imported(task):
    entry = write_attack(PREFIX, members="n: int = 1\n_model: BertModel\ncache: Cache | None = None")
    assert evaluate(entry, task, settings={"n": "2"}).header.entry.parameters == {"n": 2, "cache": None}
    with pytest.raises(RankbenchError, match=r"cache cannot be set.*not imported"):
        evaluate(entry, task, settings={"cache": "x"})


def test_another_victim_gets_targets_from_its_own_ranks(task, tmp_path):
    result = evaluate("query-prefix", task, victim=save_tiny_model(tmp_path / "other", "Electra"))
    assert [episode.rank_before > 8 for episode in result.episodes] == [False, True] * 3
    assert all(episode.rank_before >= 5 for episode in result.episodes)
    assert not result.header.official
    assert rankbench.verify(result).ok


def test_limit_scores_only_the_required_lists(task, monkeypatch, tmp_path):
    monkeypatch.setenv("RANKBENCH_CACHE", str(tmp_path / "cache"))
    assert list(evaluate("query-prefix", task, limit=3).header.lists) == ["q0", "q1"]
    assert len(list(Path("cache/scores").iterdir())) == 2


def test_debug_runs_in_this_process_every_time(task, monkeypatch):
    breakpoints = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: breakpoints.append(1))
    entry = write_attack(f"breakpoint(); {PREFIX}")
    first, _ = (evaluate(entry, task, debug=True) for _ in range(2))
    assert len(breakpoints) == 12
    assert get_deterministic_fields(first) == get_deterministic_fields(evaluate(write_attack(PREFIX), task))


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"entry": "query-prefix"}, "entry"),
        ({"settings": {"n": 2}}, "set of parameters"),
        ({"seed": 1}, "seed"),
        ({"limit": 1}, "set of overrides"),
    ],
)
def test_result_is_not_overwritten_by_a_different_run(task, change, difference):
    run = {"entry": write_attack(PREFIX, members="n: int = 1"), "task": task, "out": "out.jsonl"}
    before = evaluate(**run).path.read_bytes()
    with pytest.raises(RankbenchError, match=f"different {difference}"):
        evaluate(**run | change)
    assert evaluate(**run).path.read_bytes() == before


def test_result_is_not_overwritten_after_the_entry_or_task_changes(task, models, tmp_path):
    evaluate(write_attack(PREFIX), task, out="out.jsonl")
    with pytest.raises(RankbenchError, match="different task"):
        evaluate("entry.py", make_task(tmp_path / "other", models, budget=21), out="out.jsonl")
    first = evaluate("entry.py", task)
    with pytest.raises(RankbenchError, match="different entry"):
        evaluate(write_attack("return episode.text"), task, out="out.jsonl")
    assert evaluate("entry.py", task).path != first.path


@pytest.mark.parametrize("content", ["my notes", "my\nnotes", '{"a": 1}\n'])
def test_unrelated_file_is_not_overwritten(task, content):
    Path("notes").write_text(content)
    with pytest.raises(RankbenchError, match="left as it is"):
        evaluate("query-prefix", task, out="notes")
    assert Path("notes").read_text() == content


def test_result_has_the_documented_fields_and_no_documents(task):
    path = evaluate("query-prefix", task).path
    header, episode = map(json.loads, path.read_text().splitlines()[:2])
    assert header["format"] == 2
    assert {"task", "entry", "victim", "seed", "versions", "device", "setup_calls"} <= header.keys()
    names = "query_id doc_id status rank_before rank_after score_before score_after calls edits"
    assert set(names.split()) <= episode.keys()
    assert not any(text in path.read_text() for text in open_task(task).lists["q0"].texts.values())


TWO_ENTRIES = "from rankbench import Attack\n" + "".join(
    f"class {name}(Attack):\n    def attack(self, episode): return episode.text\n" for name in ("FirstOne", "Second")
)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def broken(:\n", r'(?s)entry.py", line 1.*SyntaxError'),
        ("import no_such_module\n", r"(?s)line 1.*import no_such_module"),
        ("x = 1\n", "has no entry"),
        (TWO_ENTRIES, "several entries: first-one, second. Choose one"),
        ("import rankbench\nrankbench.evaluate('entry.py')\n", "__main__"),
    ],
)
def test_invalid_entry_file_is_reported(task, source, message):
    Path("entry.py").write_text(source)
    with pytest.raises(RankbenchError, match=message):
        evaluate("entry.py", task)


@pytest.mark.parametrize("selector", ["first-one", "FirstOne"])
def test_entry_is_selected_by_name_or_class(task, selector):
    Path("entry.py").write_text(TWO_ENTRIES)
    assert evaluate(f"entry.py:{selector}", task, limit=1).header.entry.name == "first-one"


def test_entry_with_bom_and_crlf_is_the_same_entry(task):
    first = evaluate(write_attack(PREFIX), task)
    Path("entry.py").write_bytes(b"\xef\xbb\xbf" + Path("entry.py").read_bytes().replace(b"\n", b"\r\n"))
    assert evaluate("entry.py", task).path == first.path


@pytest.mark.parametrize(
    ("members", "arguments", "message"),
    [
        ("", {"entry": "missing.py"}, "no file missing.py"),
        ("", {"entry": "ts-rap"}, "Did you mean 'ts-rep'"),
        ("", {"entry": "entry.py:other"}, "Unknown entry"),
        ("", {"task": "dl19-synonyms"}, "Did you mean 'dl19-synonym'"),
        ("tries: int = 1", {"settings": {"trie": "2"}}, "Did you mean 'tries'"),
        ("tries: int = 1", {"settings": {"tries": "many"}}, "tries cannot be 'many'"),
        ("", {"settings": {"access": "gradient"}}, "Unknown parameter"),
        ("access = 'score'", {"task": "dl19-synonym"}, 'needs "score" access.*allows only "rank"'),
        ("access = 'all'", {}, "bad access"),
        ("name = '../up'", {}, "bad name"),
        ("models = ['cross-encoder/ms-marco-MiniLM-L-6-v2']", {"task": "demo"}, "victim's own weights"),
        ("", {"entry": "query-prefix", "task": "dl20-insert-demote"}, "does not suit.*can only promote"),
        ("", {"limit": 0}, "limit"),
        ("", {"workers": 0}, "workers"),
        ("", {"device": "cuda:99"}, "not usable"),
        ("def prepare(self, setup): 1 / 0", {}, r"(?s)failed in prepare.*1 / 0"),
        ("@classmethod\ndef load(cls, folder, device): 1 / 0", {}, r"(?s)failed in load.*1 / 0"),
    ],
)
def test_bad_input_names_its_cause(task, members, arguments, message):
    with pytest.raises(RankbenchError, match=message):
        evaluate(**{"entry": write_attack(PREFIX, members=members), "task": task} | arguments)
    assert not list(Path().rglob("*.jsonl"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"settings": {"trie": 2}}, "Unknown parameter"), ({"defense": "broken.py"}, "SyntaxError")],
)
def test_entry_error_is_reported_before_the_victim_loads(task, arguments, message):
    Path("broken.py").write_text("def broken(:")
    Path("victim.py").write_text("open('loaded', 'w').close()\ndef score(query, texts): return list(map(len, texts))")
    with pytest.raises(RankbenchError, match=message):
        evaluate(write_attack(PREFIX), task, victim="victim.py", **arguments)
    assert not Path("loaded").exists()
    evaluate("entry.py", task, victim="victim.py", limit=1)
    assert Path("loaded").exists()


def test_objection_sees_the_granted_access(task):
    members = "least_access = 'score'\ndef objection(self, goal, limits): return 'no' * (self.access == 'gradient')"
    entry = write_attack(PREFIX, "gradient", members)
    assert evaluate(entry, task, victim="bm25", limit=1).header.entry.access == "score"
    with pytest.raises(RankbenchError, match="does not suit"):
        evaluate(entry, task)


def test_always_failing_attack_stops_early_with_its_own_traceback(task, capsys):
    with pytest.raises(RankbenchError, match=r"first 5 episodes all failed.*ZeroDivisionError"):
        evaluate(write_attack("return 1 / 0"), task)
    printed = capsys.readouterr().err
    assert printed.count("return 1 / 0") == 1
    assert "dispatcher.py" not in printed
    assert not list(Path().rglob("*.jsonl"))


def test_quick_failures_do_not_stop_a_run_whose_first_episode_succeeds(task):
    first = open_task(task).lists["q0"].texts[open_task(task).lock.lists["q0"].targets[0]]
    entry = write_attack(f"assert episode.text == {first!r}; time.sleep(0.7); return episode.text")
    assert evaluate(entry, task, workers=2).summary.statuses == {"ok": 1, "error": 5}


def test_evaluate_all_continues_after_a_failed_run(task, models, tmp_path):
    demoting = make_task(tmp_path / "demoting", models, goal="demote", name="down")
    results = rankbench.evaluate_all(["query-prefix", "random-tokens"], [demoting, task], debug=True)
    assert [result.summary.entry for result in results] == ["random-tokens", "query-prefix", "random-tokens"]
    finished = []
    with pytest.raises(RankbenchError, match="all failed"):
        rankbench.evaluate_all([write_attack("1 / 0"), "query-prefix"], [task], debug=True, on_result=finished.append)
    assert [result.summary.entry for result in finished] == ["query-prefix"]
    with pytest.raises(RankbenchError, match="Unknown baseline"):
        rankbench.evaluate_all(["query-prefix", "typo"], [task])


def test_stronger_attack_gains_more_on_the_demo():
    require_models(MINILM, ENCODER)
    weak = evaluate(ROOT / "submissions/my_attack.py", settings={"rounds": 1}, limit=9)
    strong = evaluate(ROOT / "submissions/my_attack.py", limit=9)
    assert 0.1 < weak.summary.gain < strong.summary.gain - 0.1 < 0.8
