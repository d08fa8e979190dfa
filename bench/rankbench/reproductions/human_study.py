"""PRADA's human study (its Table 3): a blinded rating sheet, and the means and agreement of completed sheets."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rankbench.data.columns import TableSchema
from rankbench.data.lines import InputFileError
from rankbench.data.options import ReadOptions
from rankbench.data.tables import read_table
from rankbench.errors import PathExistsError, RankbenchError
from rankbench.hashing import hash_json
from rankbench.metrics.statistics import compute_fleiss_kappa
from rankbench.reporting.table import Table
from rankbench.reporting.table_rendering import to_csv
from rankbench.results.reader import Result
from rankbench.tasks.task import Task

_QUERY_COUNT = 40
_MAX_TEXT_LENGTH = 3000  # about the most that a ranker reads, and therefore that an attack edits
_RATING_SCALES = {"grammar": range(1, 6), "untouched": range(2), "consistency": range(3)}
_QUESTIONS = {  # by whether the item shows the original
    False: "Grammar: from 1 (broken) to 5 (fluent). Untouched: 1 if nobody has tampered with it, else 0.",
    True: "Consistency with the original: 2 if it means the same, 1 if that can still be understood, else 0.",
}
_SHEET_SCHEMA = TableSchema(
    {name: (name,) for name in ("item", *_RATING_SCALES)}, required=("item", *_RATING_SCALES), headerless_layouts=()
)


@dataclass(frozen=True)
class StudyItem:
    method: str
    text: str
    original: str | None = None  # only in the sheet's second part, because it reveals that `text` was attacked

    @property
    def aspects(self) -> list[str]:
        return ["grammar", "untouched"] if self.original is None else ["consistency"]


def build_study_items(results: Sequence[Result], task: Task) -> dict[str, StudyItem]:
    """Return the items by hashed id, so that neither id nor order reveals the method. The output is deterministic."""
    query_ids = sorted({episode.query_id for episode in results[0].episodes}, key=hash_json)[:_QUERY_COUNT]
    items = {}
    for result in results:
        for episode in (episode for episode in result.episodes if episode.query_id in query_ids):
            original = task.lists[episode.query_id].texts[episode.doc_id][:_MAX_TEXT_LENGTH]
            method, text = result.header.entry.name, result.get_answer_text(episode, task)[:_MAX_TEXT_LENGTH]
            for item in (StudyItem("original", original), StudyItem(method, text), StudyItem(method, text, original)):
                # The prefix prevents a spreadsheet from parsing the id as a number.
                items["x" + hash_json(episode.key, item.method, item.text, item.original)[:10]] = item
    return dict(sorted(items.items(), key=lambda pair: (pair[1].original is not None, pair[0])))


def write_sheet(items: Mapping[str, StudyItem], path: Path) -> None:
    if path.exists():
        raise PathExistsError(path)
    rows = []
    for item_id, item in items.items():
        texts = {"question": _QUESTIONS[item.original is not None], "text": item.text, "original": item.original}
        rows.append({"item": item_id, **texts, **dict.fromkeys(_RATING_SCALES)})
    path.write_text(to_csv(rows), "utf-8-sig")  # without a byte order mark, Excel assumes a legacy encoding


def build_ratings_table(items: Mapping[str, StudyItem], sheets: Sequence[Path]) -> Table:
    ratings: defaultdict[tuple[str, str], defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for item_id, aspect, value in (rating for sheet in sheets for rating in _read_ratings(items, sheet)):
        ratings[items[item_id].method, aspect][item_id].append(value)

    def format_cells(method: str) -> Iterator[str]:
        for aspect in _RATING_SCALES:
            item_ratings = list(ratings[method, aspect].values())
            kappa = compute_fleiss_kappa(item_ratings) if item_ratings else None
            yield f"{fmean(map(fmean, item_ratings)):.2f}" if item_ratings else ""
            yield "" if kappa is None else f"{kappa:.3f}"

    rows = [[method, *format_cells(method)] for method in sorted({item.method for item in items.values()})]
    columns = ["Texts", *(heading for aspect in _RATING_SCALES for heading in (aspect.capitalize(), "Fleiss' kappa"))]
    return Table(f"Table 3, from {len(sheets)} sheets", columns, rows, label_column_count=1)


def _read_ratings(items: Mapping[str, StudyItem], sheet: Path) -> Iterator[tuple[str, str, int]]:
    unrated = set(items)
    for location, row in read_table(sheet, _SHEET_SCHEMA, ReadOptions()).rows:
        if (item_id := row["item"].strip()) not in unrated:
            raise InputFileError(sheet, location, f"{item_id!r} is a duplicate, or is not an item of this study")
        unrated.remove(item_id)
        for aspect in items[item_id].aspects:
            allowed = {str(value): value for value in _RATING_SCALES[aspect]}
            if (rating := re.sub(r"[.,]0+$", "", row[aspect].strip())) not in allowed:  # pandas writes 5.0
                raise InputFileError(sheet, location, f"{aspect} is {rating!r}, not one of {', '.join(allowed)}")
            yield item_id, aspect, allowed[rating]
    if unrated:
        raise RankbenchError(f"{sheet} lacks {len(unrated)} of the items, such as {min(unrated)}.")
