"""`train`: train the papers' victims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import torch

from rankbench.api import Ranker
from rankbench.concurrency import limit_torch_threads, parallel_map
from rankbench.data.candidates import CandidateList
from rankbench.data.sources import DatasetSource
from rankbench.data.wikiqa import pad_candidate_lists, read_wikiqa
from rankbench.errors import RankbenchError, UnknownNameError
from rankbench.inference.devices import resolve_device
from rankbench.metrics.quality import compute_map_and_mrr
from rankbench.metrics.ranks import sort_by_score
from rankbench.rankers.bm25 import Bm25
from rankbench.rankers.cross_encoder import CrossEncoder
from rankbench.rankers.term_ranker import TermRanker
from rankbench.reporting.table import Table
from rankbench.reporting.terminal import print_blocks
from rankbench.resources.cache import write_atomically
from rankbench.resources.downloads import fetch_download, load_download_registry
from rankbench.resources.models import model_folder
from rankbench.tasks.task import UnlockedTask, find_task_directory
from rankbench.training.cross_encoder import Group, Trainable
from rankbench.training.term_models import train_term_model

BERT = "google-bert/bert-base-uncased"
GLOVE = {50: "glove.6B.50d.top50k.txt.gz", 300: "glove.6B.300d.txt.gz"}

_LIST_LENGTH = 50
_NEGATIVE_COUNT = 7  # per positive, in a BERT training step
_LEARNING_RATES = {"bert": 2e-5, "knrm": 0.05, "drmm": 0.02, "duet": 0.002}
_MSMARCO_SPLITS = {  # the training dataset, and the task whose lists are the test set
    "msmarco-passage": ("msmarco-passage/train/judged", "msmarco-passage-demote"),
    "msmarco-document": ("msmarco-document/train", "msmarco-doc-replace"),
}


@dataclass(frozen=True)
class Training:
    path: Path
    quality: dict[str, dict[str, tuple[float, float]]]  # (MAP, MRR) by test set and ranker, including BM25

    def show(self) -> None:
        """Print the table of MAP and MRR."""
        rows = [
            [test_set, ranker, *(f"{value:.3f}" for value in values)]
            for test_set, values_by_ranker in self.quality.items()
            for ranker, values in values_by_ranker.items()
        ]
        print_blocks([Table("", ["tested on", "ranker", "MAP", "MRR"], rows, label_column_count=2)])


@dataclass(frozen=True)
class _Splits:
    training: Sequence[CandidateList]
    dev: Sequence[CandidateList]
    tests: Mapping[str, Sequence[CandidateList]]


def train(
    architecture: str,
    out: str | Path | None = None,
    *,
    data: str = "wikiqa",
    queries: int = 20_000,
    epochs: int | None = None,
    base: str | Path = BERT,
    dimensions: int = 50,
    seed: int = 0,
    device: str | None = None,
) -> Training:
    """Train a ranker with a pairwise hinge loss, and save it for use as a victim.

    Args:
        architecture: "bert", or one of the term models "knrm", "drmm" and "duet".
        out: A path that does not exist yet. The default is the directory bert, or ARCHITECTURE.safetensors.
        data: "wikiqa", "msmarco-passage" or "msmarco-document".
        queries: The maximum number of training queries.
        epochs: The default is 1 for BERT, and 15 for a term model, which keeps its best epoch by held-out MAP.
        base: The pretrained model that BERT starts from.
        dimensions: The size of a term model's GloVe vectors, 50 or 300.
        seed: Seeds the initial weights and the order of examples.
        device: The device for BERT. The default is a GPU if there is one.

    Returns:
        The path of the weights, and the test quality of the ranker and of BM25.
    """
    if architecture not in _LEARNING_RATES:
        raise UnknownNameError("architecture", architecture, _LEARNING_RATES)
    if data not in ("wikiqa", *_MSMARCO_SPLITS):
        raise UnknownNameError("data", data, ["wikiqa", *_MSMARCO_SPLITS])
    if dimensions not in GLOVE:
        raise UnknownNameError("number of dimensions", str(dimensions), map(str, GLOVE))
    suffix = "" if architecture == "bert" else ".safetensors"
    path = Path(out or architecture + suffix)
    if not path.name.endswith(suffix) or path.exists():
        expected = f"file that ends in {suffix}" if suffix else "directory"
        raise RankbenchError(f"The weights need a new {expected}, not {path}.")
    device = resolve_device(device)
    path.parent.mkdir(parents=True, exist_ok=True)
    splits = _load_wikiqa(queries) if data == "wikiqa" else _load_msmarco(*_MSMARCO_SPLITS[data], queries)
    learning_rate, rng = _LEARNING_RATES[architecture], Random(seed)
    ranker: Ranker
    with torch.random.fork_rng([]), write_atomically(path) as temporary_path:
        torch.manual_seed(seed)
        if architecture == "bert":
            model = Trainable(model_folder(str(base)), device, tokens=512)
            model.fit(_sample_groups(splits.training, epochs or 1, rng), learning_rate)
            model.save(temporary_path)
            ranker = CrossEncoder(temporary_path, device)
        else:
            ranker = TermRanker(architecture, GLOVE[dimensions])
            groups = list(map(_to_group, splits.training))
            with limit_torch_threads():
                train_term_model(
                    ranker, groups, lambda: evaluate_ranker(ranker, splits.dev)[0], learning_rate, epochs or 15, rng
                )
            ranker.save(temporary_path)
    bm25 = Bm25({text for lists in splits.tests.values() for candidates in lists for text in candidates.texts.values()})
    test_quality = {
        name: {architecture: evaluate_ranker(ranker, lists), "bm25": evaluate_ranker(bm25, lists)}
        for name, lists in splits.tests.items()
    }
    return Training(path, test_quality)


def _load_wikiqa(query_count: int) -> _Splits:
    downloads = (load_download_registry()[f"WikiQA-{name}"] for name in ("train.txt", "dev.tsv", "test.tsv"))
    training, dev, test = (read_wikiqa(fetch_download(download)) for download in downloads)
    tests = {"a question's own page": test, f"lists of {_LIST_LENGTH}": pad_candidate_lists(test, _LIST_LENGTH)}
    return _Splits(
        pad_candidate_lists(training, _LIST_LENGTH // 2)[:query_count], pad_candidate_lists(dev, _LIST_LENGTH), tests
    )


def _load_msmarco(dataset: str, task_name: str, query_count: int) -> _Splits:
    """Return splits whose negatives come from the same first-stage retriever as the task's lists."""
    task, dev_count = UnlockedTask(find_task_directory(task_name)), min(200, query_count // 10 + 1)
    source = task.definition.lists
    assert isinstance(source, DatasetSource)
    source = source.model_copy(update={"queries": {dataset: dev_count + query_count}, "mix": (5, _LIST_LENGTH // 2)})
    lists = source.read(task.locate_file)
    return _Splits(lists[dev_count:], lists[:dev_count], {f"the lists of {task_name}": list(task.lists.values())})


def _to_group(candidates: CandidateList) -> Group:
    grades = [candidates.grades.get(doc_id, 0) for doc_id in candidates.texts]
    return Group(candidates.query, list(candidates.texts.values()), grades)


def _sample_groups(lists: Sequence[CandidateList], epochs: int, rng: Random) -> list[Group]:
    groups = []
    for candidates in (candidates for _ in range(epochs) for candidates in rng.sample(lists, len(lists))):
        positives = [text for doc_id, text in candidates.texts.items() if candidates.grades.get(doc_id, 0) > 0]
        negatives = [text for doc_id, text in candidates.texts.items() if candidates.grades.get(doc_id, 0) <= 0]
        negatives = rng.sample(negatives, min(_NEGATIVE_COUNT, len(negatives)))
        groups.append(Group(candidates.query, [rng.choice(positives), *negatives], [1] + [0] * len(negatives)))
    return groups


def evaluate_ranker(ranker: Ranker, lists: Sequence[CandidateList]) -> tuple[float, float]:
    """Return the ranker's MAP and MRR on these lists."""

    def rank_documents(candidates: CandidateList) -> tuple[str, list[str]]:
        scores = ranker.score(candidates.query, list(candidates.texts.values()))
        return candidates.query_id, sort_by_score(dict(zip(candidates.texts, scores, strict=True)))

    orders = dict(parallel_map(rank_documents, lists))
    return compute_map_and_mrr(orders, {candidates.query_id: candidates.grades for candidates in lists})
