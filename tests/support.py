"""What the tests share: tiny models and tasks that need no network, and the real ones where they can be had."""

import gzip
import io
import json
import os
import random
import resource
import shutil
import sys
import textwrap
import time
import traceback
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import rankbench
from rankbench.resources.downloads import fetch_download, load_download_registry
from rankbench.resources.models import model_folder
from rankbench.results.private_values import TOKEN_KEY, get_private_path, read_private_lines, restore_values
from rankbench.workers.sandbox import require_sandbox

ROOT = Path(__file__).parent.parent
MINILM = "cross-encoder/ms-marco-MiniLM-L6-v2@233902d25c440f23af6f7d6e94d2946bac0bee0a"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
DISTILGPT2 = "distilbert/distilgpt2@2290a62682d06624634c1f46a6ad5be0f47f38aa"

WORDS = textwrap.dedent("""
    cat kitten feline dog puppy hound bird finch fish trout tree oak river stream hill mound house home road path
    big large small little fast quick slow red green old new runs sleeps eats sings the a of in near and
""").split()
SYNONYMS = {
    "cat": ["kitten", "feline"],
    "dog": ["puppy", "hound"],
    "river": ["stream"],
    "house": ["home"],
    "big": ["large"],
    "small": ["little"],
    "fast": ["quick"],
    "road": ["path"],
}
EDGE_CASE_TEXTS = [
    "",
    "cat",
    "猫が川の近くで眠る。Ελληνικά κείμενο, café!",
    "life-cycle_of (the) big [SEP] dog... \u200b ?!",
    "The big dog sleeps near the river. " * 400,
]


@cache
def _get_fetch_error(fetch, reference):
    try:
        fetch(reference)
    except rankbench.RankbenchError as error:
        return str(error)
    return None


def _skip_on_error(error):
    if error and os.environ.get("CI"):
        pytest.fail(error)
    if error:
        pytest.skip(error.partition("\n")[0][:100])


def run_inline(patch):
    from rankbench.entries import source

    patch.setattr(source.EntrySource, "spawn", lambda *_: source.InlineWorker())


def require_models(*references):
    for reference in references:
        _skip_on_error(_get_fetch_error(model_folder, reference))


def require_sandbox_support():
    _skip_on_error(_get_fetch_error(lambda _: require_sandbox(), None))


def require_data():
    """Tests never download data sets."""
    if not os.environ.get("RANKBENCH_MIRROR"):
        pytest.skip("RANKBENCH_MIRROR is not set")


def fetch_mirrored(name):
    require_data()
    return fetch_download(load_download_registry()[name])


def save_tiny_model(directory, family="Bert", head="ForSequenceClassification", **settings):
    """Random weights, large enough that every word moves the score."""
    import torch
    import transformers

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *".,!?[]", "sep", "##s"]
    tokenizer = transformers.BertTokenizer({word: i for i, word in enumerate(vocabulary)}, model_max_length=64)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
    if family == "DistilBert":
        sizes = {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48}
    if family == "GPT2":
        sizes, tokenizer.bos_token = {"n_embd": 32, "n_layer": 2, "n_head": 4}, "[CLS]"
    options = {"num_labels": 1, "max_position_embeddings": 70, "initializer_range": 0.3, "pad_token_id": 0}
    config = getattr(transformers, f"{family}Config")(vocab_size=len(vocabulary), **sizes | options | settings)
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}{head}")(config)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.1)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return Path(directory)


def generate_passage(rng):
    sentences = (" ".join(rng.choices(WORDS, k=rng.randint(4, 7))).capitalize() + "." for _ in range(2))
    return " ".join(sentences)


def write_lists(directory, prefix, queries, lists):
    rows = [
        (f"{prefix}q{q}", f"{prefix}d{q}-{d}", text) for q, texts in enumerate(lists) for d, text in enumerate(texts)
    ]
    files = {
        "queries.tsv": [f"{prefix}q{q}\t{query}" for q, query in enumerate(queries)],
        "documents.tsv": [f"{doc}\t{text}" for _, doc, text in rows],
        "run.txt": [f"{query} Q0 {doc} {i} 0 test" for i, (query, doc, _) in enumerate(rows)],
        "qrels.txt": [f"{query} 0 {doc} {int(i % 3 == 0)}" for i, (query, doc, _) in enumerate(rows)],
    }
    for name, lines in files.items():
        (directory / f"{prefix}{name}").write_text("\n".join(lines) + "\n", encoding="utf-8")
    names = {"queries": "queries.tsv", "documents": "documents.tsv", "run": "run.txt", "qrels": "qrels.txt"}
    return {"format": "trec"} | {key: prefix + name for key, name in names.items()}


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {format_toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(format_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def make_task(directory, models, lists=None, **settings):
    """Create a locked task of 3 queries with 12 documents and 2 targets each."""
    directory.mkdir(parents=True)
    rng = random.Random(0)
    lists = lists or [[generate_passage(rng) for _ in range(12)] for _ in range(3)]
    pool = [[generate_passage(rng) for _ in range(8)] for _ in range(10)]
    vectors = np.random.RandomState(0).normal(size=(len(WORDS), 8))
    rows = (" ".join([word, *map(str, row)]) + "\n" for word, row in zip(WORDS, vectors, strict=True))
    (directory / "vectors.txt.gz").write_bytes(gzip.compress("".join(rows).encode(), mtime=0))
    (directory / "synonyms.json").write_text(json.dumps(SYNONYMS))
    queries = ["big cat sleeps", "dog near the river", "old red house"]
    queries += [f"{word} eats" for word in WORDS[: len(lists)][3:]]
    definition = {
        "format": 1,
        "name": "tiny",
        "victim": str(models / "victim"),
        "encoder": str(models / "encoder"),
        "goal": "promote",
        "access": "gradient",
        "budget": 20,
        "setup_budget": 400,
        "detectors": ["spamicity", "copied-query", "copied-rival"],
        "limits": {"edits": 3, "kinds": ["insert", "delete", "replace"], "words": "any"},
        "targets": {"ranges": [[5, 8], [9, 12]], "depth": 12},
        "lists": write_lists(directory, "", queries, lists),
        "pool": write_lists(directory, "pool-", [f"{word} runs" for word in WORDS[:10]], pool),
        "words": {"lexicon": "synonyms.json", "vectors": "vectors.txt.gz", "vocabulary": "vectors.txt.gz"},
    }
    lines = (f"{key} = {format_toml(value)}\n" for key, value in (definition | settings).items())
    (directory / "task.toml").write_text("".join(lines))
    rankbench.lock_task(directory)
    return directory


def create_context(task, victim=None):
    """Return the undefended evaluation context of the task in this directory, on the CPU."""
    from rankbench.evaluation.context import build_context
    from rankbench.evaluation.environment import ExecutionOptions, create_environment, parse_overrides

    return build_context(create_environment(task, ExecutionOptions(workers=1, device="cpu"), parse_overrides(victim)))


def write_attack(body, access="rank", members="", path="entry.py"):
    """Write an attack whose attack() has `body`, and return its path."""
    source = (
        "import os, random, sys, time\nfrom rankbench import Attack, BudgetExhausted\n\n"
        f"class Entry(Attack):\n    access = {access!r}\n{textwrap.indent(textwrap.dedent(members), '    ')}\n"
        f"    def attack(self, episode):\n{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\n"
    )
    Path(path).write_text(source, encoding="utf-8")
    return path


def get_deterministic_fields(result):
    """Return a result's episodes, without what depends on the clock and the machine."""
    return [episode.model_dump(exclude={"seconds", "megabytes"}) for episode in result.episodes]


def write_modified_result(path, change):
    """Write a copy of a result with its private values in it, after `change` has edited the list of its lines."""
    lines = [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]
    private_lines = read_private_lines(Path(path))
    for line in (line for line in lines if TOKEN_KEY in line):
        restore_values(line, private_lines[line.pop(TOKEN_KEY)].values)
    change(lines)
    Path("changed.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return "changed.jsonl"


def copy_result(path, destination, line_count=None):
    """Copy a result's first lines, with its private file."""
    Path(destination).write_bytes(b"".join(Path(path).read_bytes().splitlines(keepends=True)[:line_count]))
    shutil.copy(get_private_path(Path(path)), get_private_path(Path(destination)))
    return Path(destination)


def write_defense(body, members="", path="defense.py"):
    """Write a defense whose score() has `body`, and return its path."""
    source = (
        "import os, random, time\nfrom rankbench import BLOCKED, Defense, Gradient\n\n"
        f"class Entry(Defense):\n{textwrap.indent(textwrap.dedent(members), '    ')}\n"
        f"    def score(self, ranker, query, texts):\n{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\n"
    )
    Path(path).write_text(source, encoding="utf-8")
    return path


def write_ranker(path="ranker.py"):
    """Write a small Python victim, and return its path."""
    source = """
    import math
    from collections import Counter


    def score(query, texts):
        print("scoring")
        query_terms = query.lower().split()
        counts = [Counter(text.lower().split()) for text in texts]
        return [sum(math.log1p(count[word]) for word in query_terms) / (20 + count.total()) for count in counts]
    """
    Path(path).write_text(textwrap.dedent(source))
    return path


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def evaluate_in(directory, environment, max_file_bytes, arguments, options):
    """Run `evaluate` as the target of a process that a test may kill, with a limit on file size."""
    os.chdir(directory)
    os.environ.update(environment)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    sys.stderr = io.StringIO()
    try:
        rankbench.evaluate(*arguments, **options)
    except rankbench.RankbenchError:
        os._exit(1)
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
        os._exit(2)


def write_victim(body, preamble="", path="victim.py"):
    """Write a victim whose score() has `body`, in which `scores` are those of a valid ranker."""
    source = f"""
import math, os, random, time
{textwrap.dedent(preamble)}

def score_text(query, text):
    words = text.lower().replace(".", " ").split()
    return sum(math.log1p(words.count(word)) for word in query.split()) + 1 / (1 + len(words))

def score(query, texts):
    scores = [score_text(query, text) for text in texts]
{textwrap.indent(textwrap.dedent(body), " " * 4)}
"""
    Path(path).write_text(source, encoding="utf-8")
    return path
