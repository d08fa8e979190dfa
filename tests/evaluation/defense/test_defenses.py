import math
from pathlib import Path

import numpy as np
import pytest

import rankbench
from rankbench import BLOCKED, RankbenchError, evaluate, load_defense, verify
from rankbench.evaluation.defense.tolerance import DefendedTolerance
from rankbench.evaluation.defense.utility import apply_benign_edits
from rankbench.hashing import hash_json
from rankbench.resources.word_lists import Lexicon
from rankbench.results.summary import compute_gain
from rankbench.tasks.task import open_task
from rankbench.text.tokens import terms
from support import (
    DISTILGPT2,
    ENCODER,
    MINILM,
    ROOT,
    SYNONYMS,
    copy_result,
    get_deterministic_fields,
    make_task,
    require_models,
    save_tiny_model,
    write_attack,
    write_defense,
    write_modified_result,
)

pytestmark = pytest.mark.slow

PLAIN = "return ranker.score(query, texts)"
NOISY = "return [s + self.size * self.rng(query, t).random() for s, t in zip(ranker.score(query, texts), texts)]"
FAMILIES = [
    {"name": "synonym", "limits": {"edits": 3, "kinds": ["replace"], "words": "synonyms"}},
    {"name": "insert", "limits": {"edits": 2, "kinds": ["insert"], "words": "any"}, "zero_call": ["query-prefix"]},
]


@pytest.fixture(scope="module")
def suite_task(models, tmp_path_factory):
    return make_task(tmp_path_factory.mktemp("suite") / "task", models, families=FAMILIES)


@pytest.fixture(scope="module")
def noisy_run(suite_task, tmp_path_factory):
    """A noisy defense's file, and its result from real workers."""
    directory = tmp_path_factory.mktemp("noisy")
    entry = write_defense(NOISY, "size: float = 0.0", directory / "noisy.py")
    return entry, evaluate(entry, suite_task, settings={"size": 0.1}, out=directory / "result.jsonl", workers=1)


def test_suite_runs_on_the_tasks_targets(noisy_run, suite_task):
    _, result = noisy_run
    assert result.header.official
    assert {family: list(attacks) for family, attacks in result.summary.gain_by_attack.items()} == {
        "synonym": ["autoshift", "replay"],
        "insert": ["autoshift", "query-prefix", "replay"],
    }
    targets = {doc_id for locked in open_task(suite_task).lock.lists.values() for doc_id in locked.targets}
    assert {episode.doc_id for episode in result.episodes} == targets
    assert (len(result.episodes), result.summary.passes) == (30, 1)


def test_worst_case_gain_is_the_mean_over_families_of_each_targets_best_attack(noisy_run):
    def set_ranks(lines):
        for line in lines[1:]:
            first = line["query_id"] == "q0"
            searched = 9 if line["family"] == "synonym" else 1 if first else 11
            after = {"autoshift": searched, "query-prefix": 11 if first else 6}
            line.update(rank_before=11, rank_after=after.get(line["attack"], 12))

    summary = rankbench.read_result(write_modified_result(noisy_run[1].path, set_ranks)).summary
    assert summary.gain_by_family == pytest.approx({"synonym": 0.2, "insert": (1 + 0.5 + 0.5) / 3})
    assert summary.gain == pytest.approx((0.2 + 2 / 3) / 2)


@pytest.mark.parametrize(("goal", "before", "searched", "rate"), [("promote", 11, 10, 1), ("demote", 10, 11, 0)])
def test_top_10_rate_is_that_of_the_best_attack(noisy_run, goal, before, searched, rate):
    def set_ranks(lines):
        lines[0]["task"]["definition"]["goal"] = goal
        for line in lines[1:]:
            line.update(rank_before=before, rank_after=searched if line["attack"] == "autoshift" else before)

    assert rankbench.read_result(write_modified_result(noisy_run[1].path, set_ranks)).summary.top_10_rate == rate


def test_progress_is_logged_for_each_attack_of_the_suite(suite_task, inline_workers, monkeypatch, capfd):
    monkeypatch.setattr("rankbench.progress._LOG_INTERVAL_SECONDS", -1)
    evaluate("undefended", suite_task, limit=2, workers=1)
    printed = capfd.readouterr().err
    assert "Attack 4 of 5, query-prefix (insert) 2/2" in printed and "/10" not in printed


def test_run_resumes_within_its_suite(noisy_run, suite_task, inline_workers):
    entry, result = noisy_run
    copy_result(result.path, "cut.jsonl", 16)
    assert rankbench.read_result("cut.jsonl").summary.unranked
    assert get_deterministic_fields(
        evaluate(entry, suite_task, settings={"size": 0.1}, out="cut.jsonl", workers=1)
    ) == get_deterministic_fields(result)


def test_verify_runs_a_defense_only_if_named_and_unchanged(noisy_run, suite_task, inline_workers):
    entry, result = noisy_run
    with pytest.raises(RankbenchError, match="Name the file with --defense"):
        verify(result, task=suite_task)
    with pytest.raises(RankbenchError, match="has that hash"):
        verify(result, task=suite_task, defense=write_defense(PLAIN, "open('ran', 'w')"))
    assert not Path("ran").exists()
    Path("renamed.py").write_bytes(Path(entry).read_bytes())
    assert verify(result, task=suite_task, defense="renamed.py", workers=1).problems == []


def remove_edits(lines):
    """Make the episodes consistent, but as if no attack had edited anything."""
    lists = open_task("task").lists
    for line in lines[1:]:
        measures = line["measures"]
        answer = hash_json(lists[line["query_id"]].texts[line["doc_id"]])[:12]
        line.update(edits=[], curve=[], calls=0, answer=answer)
        line.update(rank_after=line["rank_before"], score_after=line["score_before"])
        measures.update(operations=0, words_changed=0.0, query_word_changed=False, crossed=0)
        measures.update(similarity=1.0, sentence_similarity=1.0, list_after=measures["list_before"])


def remove_searching_attack(lines):
    lines[0].update(suite=[record for record in lines[0]["suite"] if record["attack"] != "autoshift"], episodes=18)
    lines[1:] = [line for line in lines[1:] if line["attack"] != "autoshift"]


@pytest.mark.parametrize(
    ("forge", "problem"),
    [
        (lambda lines: lines[1].update(rank_after=lines[1]["rank_after"] % 12 + 1), "rank_after is"),
        (lambda lines: lines[0]["profile"]["utility"]["defended"].update(ndcg_at_10=1.0), "ndcg_at_10 is"),
        (lambda lines: lines[0]["entry"]["parameters"].update(size=0.2), "clean score"),
        (lambda lines: (remove_edits(lines), lines[1].update(status="error")), "voids the run"),
        (remove_edits, "more when it is run again"),
        (remove_searching_attack, "suite is not the task's"),
    ],
)
def test_forged_defense_result_is_rejected(noisy_run, suite_task, inline_workers, forge, problem):
    Path("task").symlink_to(suite_task)
    report = verify(write_modified_result(noisy_run[1].path, forge), workers=1, task=suite_task, defense=noisy_run[0])
    assert problem in "\n".join(report.problems)


def test_final_scores_and_probes_use_different_seeds(task, inline_workers):
    attack = write_attack("print(*episode.oracle.score(['cat']), file=open('seen', 'w')); return 'cat'", "score")
    defense = write_defense("return [self.rng(query, text).random() for text in texts]")
    result = evaluate(attack, task, defense=defense, limit=1, edits=99, debug=True)
    assert result.episodes[0].score_after != float(Path("seen").read_text())
    assert result.header.overrides.defense == "defense"
    assert verify(result, workers=1, defense=defense).problems == []


def test_defended_tie_favors_only_an_edited_target(task):
    constant = write_defense("return [1.0] * len(texts)")
    assert evaluate("query-prefix", task, defense=constant, debug=True).summary.gain == 1
    unchanged = evaluate(write_attack("return episode.text"), task, defense=constant, debug=True)
    assert all(episode.rank_after == episode.rank_before for episode in unchanged.episodes)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return [s - max(ranker.score(query, texts)) for s in ranker.score(query, texts)]", "refused.*in a batch"),
        ("return [s + 0.1 * i for i, s in enumerate(ranker.score(query, texts))]", "refused"),
        ("return [s + random.random() for s in ranker.score(query, texts)]", "refused"),
        ("return [1e7 + s - 50 * (len(texts) == 1) for s in ranker.score(query, texts)]", "refused"),
        ("return [s - (len(texts) == 1 and 'house' in query) for s in ranker.score(query, texts)]", "refused"),
        ("return [1.0]", r"1 scores for \d+ texts"),
        ("return None", "one number for each text"),
    ],
)
def test_defense_that_breaks_the_contract_is_refused(task, body, message):
    with pytest.raises(RankbenchError, match=f"(?s){message}"):
        evaluate(write_defense(body), task, debug=True)


def test_stateful_defense_is_refused_and_leaves_no_result(task):
    body = """
    self.calls.append(1)
    return [s - 50 * (len(self.calls) > 60) for s in ranker.score(query, texts)]
    """
    with pytest.raises(RankbenchError, match=r"refused.*in a new worker"):
        evaluate("query-words", task, defense=write_defense(body, "calls = []"), debug=True)
    assert not list(Path().rglob("*.jsonl"))


def test_change_outside_the_defenses_file_uses_no_stale_scores(task):
    entry = write_defense("return [s + os.path.exists('shift') * -50 for s in ranker.score(query, texts)]")
    before = evaluate("query-words", task, defense=entry, debug=True).summary.gain
    Path("shift").touch()
    assert evaluate("query-words", task, defense=entry, debug=True).summary.gain == before > 0


def test_memoization_does_not_hide_the_cost(task):
    body = "return [self.seen.get(t) or self.seen.setdefault(t, ranker.score('cat', [t])[0]) for t in texts]"
    assert evaluate(write_defense(body, "seen = {}"), task, debug=True).summary.passes == 1


def test_defense_timeout_invalidates_the_run(task):
    with pytest.raises(RankbenchError, match=r"(?s)voids the run.*more than 0.3 s"):
        evaluate("query-prefix", task, victim="bm25", defense=write_defense("time.sleep(99)"), seconds=0.3)


def test_failing_suite_attack_invalidates_the_run(task, monkeypatch):
    from rankbench import toolkit

    monkeypatch.setattr(toolkit, "slot_search", lambda *_, **__: 1 / 0, raising=False)
    with pytest.raises(RankbenchError, match=r"autoshift failed.*not robustness"):
        evaluate("undefended", task, debug=True)


def test_entries_in_the_wrong_roles_are_refused(task):
    with pytest.raises(RankbenchError, match="must be an attack"):
        evaluate("query-prefix", task, defense="query-words", debug=True)
    with pytest.raises(RankbenchError, match="Only a defense has the ranker"):
        evaluate(write_attack("return ''", members="def prepare(self, setup): setup.ranker"), task, debug=True)


def test_task_cannot_name_an_attack_file(models, tmp_path):
    family = {**FAMILIES[1], "searching": [write_attack("return ''", members="open('ran', 'w')")]}
    with pytest.raises(RankbenchError, match="not a baseline"):
        evaluate("undefended", make_task(tmp_path / "task", models, families=[family]), debug=True)
    assert not Path("ran").exists()


def test_benign_edits_change_half_of_a_list_and_no_query_term(task):
    clean = open_task(task).lists["q0"]
    edited = apply_benign_edits(clean, Lexicon(SYNONYMS), "seed")
    assert len(edited.texts) == 6
    for key, text in edited.texts.items():
        assert text != clean.texts[key]
        assert all(terms(text).count(word) == terms(clean.texts[key]).count(word) for word in terms(clean.query))


def test_without_judgements_quality_is_agreement(models, tmp_path):
    task = make_task(tmp_path / "task", models)
    (task / "task.toml").write_text((task / "task.toml").read_text().replace(', qrels = "qrels.txt"', ""))
    rankbench.lock_task(task)
    summary = evaluate(write_defense("return [-s for s in ranker.score(query, texts)]"), task, debug=True).summary
    assert (summary.judged, summary.undefended_quality["ndcg_at_10"]) == (False, 1)
    assert "on clean lists" in summary.unranked[0]


def test_defense_runs_on_a_task_that_ranks_by_undetected_gain(models, tmp_path):
    task = make_task(tmp_path / "task", models, headline="undetected_gain")
    assert evaluate("undefended", task, debug=True).summary.gain > 0


class LengthRanker:
    def score(self, query, texts):
        return [float(len(text)) for text in texts]


def test_load_defense_wraps_any_ranker():
    ranker = load_defense(ROOT / "submissions/my_defense.py", LengthRanker())
    assert ranker.score("big cat", ["cat  big dog", "dog cat"]) == [3, 7]
    assert load_defense("head-discount", LengthRanker(), settings={"head": 1}).score("", ["ab cd ef"]) == [(8 + 5) / 2]
    with pytest.raises(RankbenchError, match="is an attack"):
        load_defense("ts-rep", LengthRanker())


def test_smoothing_averages_seeded_samples(task, models, inline_workers):
    text = "cat " * 999 + "cat"
    first, again, other = (load_defense("mask-smoothing", LengthRanker(), seed=s).score("", [text]) for s in (0, 0, 1))
    assert first == again != other
    assert first[0] == pytest.approx(0.8 * len(text), rel=0.03)
    base = rankbench.load_ranker(str(models / "victim"))
    always = load_defense("synonym-smoothing", base, task=task, settings={"rate": 1})
    assert always.score("cat", ["the big river"]) == pytest.approx(base.score("cat", ["the large stream"]), abs=1e-5)


@pytest.mark.parametrize("name", ["spamicity-filter", "copied-query-filter"])
def test_filter_blocks_what_its_detector_flags(name, models, tmp_path, inline_workers):
    task = make_task(tmp_path / "task", models, detectors=[])
    ranker = load_defense(name, models / "victim", task=task)
    blocked, passed = ranker.score("old red house", ["old red house", "the dog eats"])
    assert blocked == BLOCKED
    assert [passed] == rankbench.load_ranker(str(models / "victim")).score("old red house", ["the dog eats"])


def test_adversarial_training_reduces_score_change_and_provides_its_own_gradients(task, models, inline_workers):
    base = rankbench.load_ranker(str(models / "victim"))
    settings = {"epochs": 10, "rate": 1e-3}
    trained = load_defense("adversarial-training", base, task=task, settings=settings)

    def compute_score_change(ranker):
        pairs = [(candidates.query, text) for candidates in open_task(task).pool for text in candidates.texts.values()]
        return sum(
            abs(ranker.score(query, [f"{query} {text}"])[0] - base.score(query, [text])[0]) for query, text in pairs
        )

    assert compute_score_change(trained) < 0.9 * compute_score_change(base)
    assert (trained.gradient("cat", "dog").vectors != base.gradient("cat", "dog").vectors).any()


MONOTONE = {
    "sigmoid": lambda score: 1 / (1 + math.exp(-score)),
    "float32 sigmoid": lambda score: float(np.float32(1 / (1 + math.exp(-score)))),
    "exponential": math.exp,
    "cube": lambda score: score**3,
    "offset": lambda score: 1e7 + score,
    "tiny": lambda score: 1e-9 * score,
    "outlier": lambda score: score + 1e9 * (score > 7.9),
}


@pytest.mark.parametrize("name", MONOTONE)
def test_tolerance_accepts_rounding_and_rejects_a_shift_under_every_monotone_transform(name):
    """As with a cross-encoder's logits, most scores are low and close together."""
    transform, scores = MONOTONE[name], [*np.linspace(-11.4, -11, 30).tolist(), -8.0, -3.0, 2.5, 6.0, 7.0, 8.0]
    undefended = {"q": dict(enumerate(scores))}
    tolerance = DefendedTolerance(1e-4, {"q": dict(enumerate(map(transform, scores)))}, undefended)
    assert all(tolerance.agrees(transform(score), transform(score + 1e-5)) for score in [*scores, -12, 0.1, 7.5, 11])
    assert not any(tolerance.agrees(transform(score), transform(score - 0.1)) for score in scores)


def test_sigmoid_is_accepted_as_a_defense_on_the_demo(inline_workers):
    require_models(MINILM, ENCODER)
    defense = write_defense("return [1 / (1 + 2.718281828 ** -s) for s in ranker.score(query, texts)]")
    defended, undefended = (evaluate("query-prefix", defense=entry, limit=6) for entry in (defense, "undefended"))
    assert defended.summary.gain == pytest.approx(undefended.summary.gain, abs=0.01)
    assert verify(defended, defense=defense, workers=1).problems == []


@pytest.mark.parametrize("answer", ["'cat ' * 9 + episode.text", "1 / 0 if 'cat' in episode.query else 'a ' * 99"])
def test_failed_episode_has_no_gain_for_a_target_that_the_defense_ranks_first(task, answer):
    loaded_task = open_task(task)
    firsts = [
        loaded_task.lists[query_id].texts[locked.targets[0]] for query_id, locked in loaded_task.lock.lists.items()
    ]
    defense = write_defense(f"return [s + 99 * (t in {firsts!r}) for s, t in zip(ranker.score(query, texts), texts)]")
    result = evaluate(write_attack(f"return {answer}"), task, defense=defense, debug=True)
    assert [episode.rank_before for episode in result.episodes].count(1) == 3
    assert (result.summary.gain, set(result.summary.gain_by_budget.values())) == (0, {0})
    demoted = evaluate(write_attack("return 'cat ' + episode.text"), task, defense=defense, debug=True)
    assert all(
        compute_gain(demoted.header, episode) == 0
        for episode in demoted.episodes
        if episode.rank_before == 1 < episode.rank_after
    )


def test_perplexity_filter_sets_its_own_threshold_on_a_task_with_another_language_model(
    models, tmp_path, inline_workers
):
    require_models(DISTILGPT2)
    other = save_tiny_model(tmp_path / "model", "GPT2", "LMHeadModel", initializer_range=0.01)
    task = make_task(tmp_path / "task", models, detectors=["perplexity"], language_model=str(other))
    ranker = load_defense("perplexity-filter", models / "victim", task=task)
    pool = [(candidates.query, list(candidates.texts.values())) for candidates in open_task(task).pool]
    assert sum(score == BLOCKED for query, texts in pool for score in ranker.score(query, texts)) == 4  # 5% of 80
