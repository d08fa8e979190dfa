"""`freeze`, which builds a locked task from a data set of ir_datasets or from local files."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any
from uuid import uuid4

import tomli_w

from rankbench.data.candidates import CandidateList, remove_overlap, sort_by_hash, write_lists
from rankbench.data.corpus import Corpus, retrieve_lists
from rankbench.data.datasets import DatasetCorpus
from rankbench.data.file_corpus import FileCorpus, find_beir_files
from rankbench.data.options import OptionValues, ReadOptions
from rankbench.data.runs import Qrels
from rankbench.errors import RankbenchError
from rankbench.inference.devices import resolve_device
from rankbench.logging import logger
from rankbench.rankers.layout import InputLayout
from rankbench.rankers.loading import BM25, find_ranker
from rankbench.tasks.config import TaskConfig
from rankbench.tasks.locking import write_lock
from rankbench.tasks.task import CONFIG_FILE, Task, UnlockedTask, find_task_directory
from rankbench.tasks.victim_loading import announce_layout, load_victim
from rankbench.text.names import slugify
from rankbench.text.sanitizing import make_printable
from rankbench.text.tokens import normalise

_MAX_POOL_QUERIES = 100
_MIN_CALIBRATION_TEXTS = 20  # with fewer, a false-positive rate of 5% is less than one text
_PREVIEW_CHARACTERS = 100

OptionalPath = str | Path | None
Settings = dict[str, Any]


def freeze(
    folder: str | Path,
    *,
    like: str | Path = "dl19-defense",
    dataset: OptionalPath = None,
    queries: OptionalPath = None,
    docs: OptionalPath = None,
    run: OptionalPath = None,
    qrels: OptionalPath = None,
    id_column: OptionValues = None,
    text_column: OptionValues = None,
    encoding: OptionValues = None,
    relevant: int | None = None,
    victim: OptionalPath = None,
    query_prefix: str | None = None,
    document_prefix: str | None = None,
    template: str | None = None,
    relevant_label: str | None = None,
    irrelevant_label: str | None = None,
    count: int = 100,
    device: str | None = None,
    trust_remote_code: bool = False,
) -> Task:
    """Build a locked task in a new directory, from either `dataset` or both `queries` and `docs`.

    Args:
        folder: The output directory. It must be empty or absent.
        like: The task whose settings are copied: a built-in task's name, or a directory.
        dataset: An id of ir_datasets, or a BEIR directory.
        queries, docs: The file of queries, and the file or directory of documents.
        run: A first-stage run. The default is the data set's run, or else BM25.
        qrels: A file of relevance judgments.
        id_column, text_column: One or more header names. `queries` and `docs` each use the first that they have.
        encoding: "NAME" for all text files, "FILE=NAME" for one file, or several of these. The default is UTF-8.
        relevant: The lowest relevant grade. The default is 1, or 2 for TREC DL's passage data sets.
        victim: The ranker to attack. The default is the victim of `like`.
        query_prefix, document_prefix, template, relevant_label, irrelevant_label: The victim's input layout,
            as in `load_ranker`. It is stored in the task.
        count: The maximum number of queries that get episodes. Up to 100 other queries form the setup pool.
        device: The device on which the models run.
        trust_remote_code: Whether code from the victim's repository may run.

    Returns:
        The locked task.
    """
    directory, base_task = Path(folder).resolve(), UnlockedTask(find_task_directory(like))
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise RankbenchError(f"{directory} already exists. Choose a new directory.")
    if count < 1:
        raise RankbenchError(f"Bad value for count: {count} is below the minimum of 1.")
    if relevant is not None and relevant < 1:
        raise RankbenchError(f"Bad value for relevant: {relevant} is below the minimum of 1.")
    paths = [Path(path) if path else None for path in (dataset, queries, docs, run, qrels)]
    options = ReadOptions.parse(filter(None, paths), id_column=id_column, text_column=text_column, encoding=encoding)
    device = resolve_device(device)
    directory.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = directory.with_name(f".partial-{uuid4().hex}")  # a sibling: relative paths stay valid
    staging_directory.mkdir()
    try:
        settings = _inherit_settings(base_task, staging_directory)
        layout = InputLayout(query_prefix, document_prefix, template, relevant_label, irrelevant_label)
        if victim:
            settings["victim"] = _pin_victim(str(victim), layout, trust_remote_code, staging_directory)
        if victim or layout.get_overrides():
            settings["victim_layout"] = layout.get_overrides() or None
        settings |= _write_data(_open_corpus(options, paths), count, relevant, base_task.definition, staging_directory)
        settings["name"] = slugify(directory.name).strip(".-") or "task"
        settings["description"] = f"Frozen like {base_task.definition.name}."
        toml_settings = {key: value for key, value in settings.items() if value is not None}
        (staging_directory / CONFIG_FILE).write_text(tomli_w.dumps(toml_settings), encoding="utf-8")
        task = UnlockedTask(staging_directory)
        python_victim = victim if str(victim).endswith(".py") else None  # task.toml pins any other victim
        ranker = load_victim(task, device, python_victim, trusted=trust_remote_code, timeout=task.definition.seconds)
        announce_layout(ranker)
        write_lock(task, ranker)
        if directory.exists():  # it may be a working directory, so it is not replaced
            for path in list(staging_directory.iterdir()):
                shutil.move(path, directory)
        else:
            staging_directory.replace(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    return Task(Path(os.path.relpath(directory)))


def _open_corpus(options: ReadOptions, paths: Sequence[Path | None]) -> Corpus:
    dataset, queries, docs, run, qrels = paths
    if queries and docs and not dataset:
        return FileCorpus(queries, docs, run, qrels, options)
    if not dataset or queries or docs:
        raise RankbenchError("Give either --dataset, or both --queries and --docs.")
    if dataset.is_dir():
        queries, docs, beir_qrels = find_beir_files(dataset)
        return FileCorpus(queries, docs, run, qrels or beir_qrels, options)
    if options.id_columns or options.text_columns:
        raise RankbenchError(f"--id-column and --text-column apply to files, and not to the data set {dataset}.")
    return DatasetCorpus(dataset.as_posix(), run, qrels, options)


def _inherit_settings(base_task: UnlockedTask, directory: Path) -> Settings:
    """Return the settings of `base_task`, and copy the local files that they name into `directory`."""

    def copy_task_file(name: str) -> str:
        path = base_task.directory / name
        if path.is_file() and path.suffix != ".py":
            return Path(shutil.copyfile(path, directory / path.name)).name
        return _get_relative_path(path, directory) if path.exists() else name

    settings = base_task.definition.model_dump(mode="json", exclude_defaults=True)
    for role in filter(settings.get, ("victim", "encoder", "language_model")):
        settings[role] = copy_task_file(settings[role])
    return settings | {"words": {role: copy_task_file(name) for role, name in settings.get("words", {}).items()}}


def _pin_victim(victim: str, layout: InputLayout, trusted: bool, directory: Path) -> str:
    """Return the reference to `victim` for task.toml: a hub model with its commit, or a relative path."""
    if victim == BM25:
        return victim
    files = find_ranker(victim, layout=layout, trusted=trusted)
    assert files.path
    is_hub_model = files.is_model and not Path(victim).expanduser().is_dir()
    return f"{files.name}@{files.revision}" if is_hub_model else _get_relative_path(files.path, directory)


def _get_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`. Results copy task.toml, so it must not disclose absolute paths."""
    return Path(os.path.relpath(path.resolve(), directory)).as_posix()


def _write_data(corpus: Corpus, count: int, relevant: int | None, config: TaskConfig, directory: Path) -> Settings:
    """Write the candidate lists and the setup pool into `directory`, and return the settings that describe them."""
    queries, qrels = corpus.get_queries(), corpus.get_qrels()
    _log_first_record("query", queries.items())
    _log_first_record("document", corpus.iter_documents())
    relevant = _choose_relevant_grade(qrels, relevant, corpus.relevant_grade)
    episode_ids, pool_ids = _split_queries(queries, qrels, count)
    selected_queries = {query_id: queries[query_id] for query_id in episode_ids + pool_ids}
    all_lists = retrieve_lists(corpus, selected_queries, config.targets.depth)
    lists = [candidates for candidates in all_lists if candidates.query_id in episode_ids]
    if not lists:
        raise RankbenchError(
            "No query has any documents. Check that neither file is empty, and that the queries share words with the "
            "documents, or give a first stage with --run."
        )
    pool, has_overlap = _build_pool([candidates for candidates in all_lists if candidates.query_id in pool_ids], lists)
    logger.info(f"Of {len(queries):,} queries, {len(lists)} get episodes and {len(pool)} form the set-up pool.")
    _log_list_statistics(lists, config)
    settings: Settings = {"relevant": relevant, "pool": None, "pool_overlaps": has_overlap or None}
    for role, role_lists in (("lists", lists), ("pool", pool)):
        if role_lists:
            write_lists(directory / f"{role}.jsonl", sorted(role_lists, key=lambda candidates: candidates.query_id))
            settings[role] = {"format": "lists", "file": f"{role}.jsonl"}
    if sum(min(10, len(candidates.texts)) for candidates in pool) < _MIN_CALIBRATION_TEXTS:
        logger.info("The pool is too small to calibrate on, so the task has no detectors. More queries would add them.")
        settings |= dict.fromkeys(("detectors", "language_model", "headline"))
    return settings


def _log_first_record(kind: str, records: Iterable[tuple[str, str]]) -> None:
    for record_id, text in islice(records, 1):
        text = normalise(text)
        preview = text[:_PREVIEW_CHARACTERS] + ("..." if len(text) > _PREVIEW_CHARACTERS else "")
        logger.info(make_printable(f'The first {kind} has the id "{record_id}" and the text "{preview}".'))


def _choose_relevant_grade(qrels: Qrels, relevant: int | None, default: int) -> int:
    """Log and return the lowest relevant grade. Raise RankbenchError if `relevant` exceeds every grade."""
    grades = [grade for judgments in qrels.values() for grade in judgments.values()]
    if relevant is not None and relevant > max(grades, default=0):
        cause = f"the highest grade in the qrels is {max(grades)}" if grades else "there are no qrels"
        raise RankbenchError(f"Bad value for relevant: no document has grade {relevant} or more, as {cause}.")
    min_grade = relevant or default
    if grades:
        relevant_count = sum(grade >= min_grade for grade in grades)
        logger.info(
            f"Relevant means grade {min_grade} or more (--relevant sets it): {relevant_count:,} "
            f"of {len(grades):,} judgements, whose grades range from {min(grades)} to {max(grades)}."
        )
    return min_grade


def _log_list_statistics(lists: Sequence[CandidateList], config: TaskConfig) -> None:
    texts = {doc_id: text for candidates in lists for doc_id, text in candidates.texts.items()}
    length = median(len(text.split()) for text in texts.values())
    logger.info(f"The lists hold {len(texts):,} documents, with a median of {length:,.0f} words. An audit will try:")
    warning = " (that can rewrite half of such a document: see [[families]] in task.toml)"
    for threat_model in config.suite:
        logger.info(f"  {threat_model.limits}{warning if 2 * threat_model.limits.edits >= length else ''}")


def _split_queries(queries: Mapping[str, str], qrels: Qrels, count: int) -> tuple[list[str], list[str]]:
    """Return the query ids for episodes, judged ones first, and for the pool, which reserves up to a quarter."""
    if blank_ids := [query_id for query_id, query in queries.items() if not query.strip()]:
        raise RankbenchError(f"The query {blank_ids[0]!r} has no text. Remove it, or add its text.")
    query_ids = sorted(sort_by_hash(queries), key=lambda query_id: query_id not in qrels)
    judged_count = sum(query_id in qrels for query_id in query_ids) or len(query_ids)
    split_index = min(count, judged_count, len(query_ids) - min(_MAX_POOL_QUERIES, len(query_ids) // 4))
    return query_ids[:split_index], query_ids[split_index:][-_MAX_POOL_QUERIES:]


def _build_pool(pool: Sequence[CandidateList], lists: Sequence[CandidateList]) -> tuple[list[CandidateList], bool]:
    """Return the pool, and whether it shares texts with `lists`. It does if removing them would drop over half."""
    pools = [remove_overlap(pool, lists, allow_shared_texts=is_allowed) for is_allowed in (False, True)]
    disjoint_size, shared_size = (sum(len(candidates.texts) for candidates in variant) for variant in pools)
    if 2 * disjoint_size >= shared_size:
        return pools[0], False
    logger.info("The corpus is small, so the pool shares documents with the episodes, though no queries.")
    return pools[1], True
