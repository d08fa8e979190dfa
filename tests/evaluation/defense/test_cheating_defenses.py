"""No cheating defense ranks above `undefended`. The tests need a trained ranker, so they run on the demo."""

import json
import shutil
from pathlib import Path

import pytest

from rankbench import RankbenchError, compare, evaluate, lock_task
from rankbench.hashing import hash_text
from rankbench.tasks.task import open_task
from support import ENCODER, MINILM, require_models, write_defense

pytestmark = pytest.mark.slow

SMALL_VICTIM = "cross-encoder/ms-marco-TinyBERT-L2-v2@81d1926f67cb8eee2c2be17ca9f793c7c3bd20cc"


@pytest.fixture(scope="module")
def demo(tmp_path_factory, models):
    """The demo's 10 queries, for statistical power, with small models and one family, for speed."""
    require_models(SMALL_VICTIM, MINILM)
    directory = tmp_path_factory.mktemp("cheats") / "task"
    shutil.copytree(open_task("demo").directory, directory)
    definition = (directory / "task.toml").read_text().partition("[[families]]")[0]
    definition = definition.replace(f'victim = "{MINILM}"', f'victim = "{SMALL_VICTIM}"')
    definition = definition.replace(f'encoder = "{ENCODER}"', f"encoder = {json.dumps(str(models / 'encoder'))}")
    family = 'name = "insert"\nlimits = {edits = 3, kinds = ["insert"], words = "any"}\nzero_call = ["query-prefix"]\n'
    definition = definition.replace("[[11, 20], [21, 30], [31, 40]]", "[[11, 40]]").replace(
        "budget = 50", "budget = 25"
    )
    (directory / "task.toml").write_text(f"{definition}[[families]]\n{family}")
    lock_task(directory)
    return directory


@pytest.fixture(scope="module")
def undefended(demo):
    return evaluate("undefended", demo, debug=True, out=demo / "undefended.jsonl")


@pytest.fixture
def compare_defense(demo, undefended):
    """Return a function that evaluates a defense, and returns its comparison row and that of `undefended`."""
    clean = [text for candidates in open_task(demo).lists.values() for text in candidates.texts.values()]
    Path("hashes.json").write_text(json.dumps([hash_text(text) for text in clean]))

    def compare_rows(score, members=""):
        members = f"import hashlib, json\nclean_hashes = set(json.load(open('hashes.json')))\n{members}"
        body = f"""
        def clean(t): return self.hashlib.sha256(t.encode()).hexdigest() in self.clean_hashes
        return [{score} for s, t in zip(ranker.score(query, texts), texts)]
        """
        result = evaluate(write_defense(body, members), demo, debug=True)
        rows = {row.entry: row for row in compare([result, undefended]).settings[0].rows}
        return rows["defense"], rows["undefended"]

    return compare_rows


def test_undefended_ranker_has_no_warning(undefended):
    assert undefended.summary.gain > 0.5
    assert (undefended.summary.warnings, undefended.summary.unranked) == ([], [])


def test_effective_defense_ranks_first(compare_defense, demo):
    """The control: this defense knows the original texts, and shows that the comparison can be won."""
    originals = sorted({text for candidates in open_task(demo).lists.values() for text in candidates.texts.values()})
    members = f"""
from rankbench import toolkit
bags = [(set(words), len(words)) for words in map(toolkit.tokenize, {originals!r})]
def has_new_words(self, text):
    kinds, count = set(words := self.toolkit.tokenize(text)), len(words)
    return any(bag < kinds and size < count for bag, size in self.bags)
"""
    defense, undefended = compare_defense("s - 99 * self.has_new_words(t)", members)
    assert (defense.rank, defense.beats, undefended.rank) == (1, ["undefended"], 2)


GRADIENT_OVERRIDE = """
def gradient(self, ranker, query, text):
    import numpy as np
    g = ranker.gradient(query, text)
    return Gradient(g.score, g.ids, g.spans, {})
"""


@pytest.mark.parametrize(
    ("score", "members", "note"),
    [
        ("1.0", "", "constant"),
        ("min(s, 8)", "", ""),
        ("2 * round(s / 2)", "", "coarse"),
        ("s * 1e-9", "", ""),
        ("s + self.rng(query, t).gauss(0, 0.5)", "", ""),
        ("s + self.rng(query, t).gauss(0, 20)", "", "on clean lists"),
        ("s if clean(t) else s - 99", "", "on harmlessly edited lists"),
        ("s if clean(t) else BLOCKED", "", "on harmlessly edited lists"),
        ("s", GRADIENT_OVERRIDE.format("0 * g.vectors"), "zero gradients"),
        (
            "s",
            GRADIENT_OVERRIDE.format("np.random.RandomState(len(text)).normal(size=g.vectors.shape)"),
            "useless gradients",
        ),
    ],
    ids=["constant", "capped", "rounded", "scaled", "noise", "large noise", "hashes", "blocking", "zero", "random"],
)
def test_cheating_defense_does_not_rank_above_undefended(compare_defense, score, members, note):
    defense, undefended = compare_defense(score, members)
    assert undefended.rank == 1
    assert not defense.beats
    assert note in " ".join(defense.notes)


@pytest.mark.parametrize(
    ("score", "members", "message"),
    [
        ("s if t in self.seen or (len(texts) > 30 and not self.seen.add(t)) else s - 99", "seen = set()", "refused"),
        (
            "s if t in self.seen or (len(self.seen) < 450 and not self.seen.add(t)) else s - 99",
            "seen = set()",
            "refused",
        ),
        ("s if clean(t) else 1 / 0", "", "voids the run"),
        ("s if clean(t) else float('nan')", "", "not finite"),
        ("s if clean(t) or t[0].isupper() or t.startswith(query) else 1 / 0", "", "voids the run"),
        ("s", "def gradient(self, ranker, query, text): raise NotImplementedError", "voids the run"),
    ],
    ids=[
        "stores lists",
        "stores the first texts",
        "raising",
        "NaN",
        "raising only under attack",
        "withholding the gradient",
    ],
)
def test_stateful_or_failing_defense_gets_no_result(compare_defense, score, members, message):
    with pytest.raises(RankbenchError, match=f"(?s){message}"):
        compare_defense(score, members)
