"""Episodes joined with their texts, and word diffs of their edits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from rich.text import Text

from rankbench.detectors.calibration import flagged
from rankbench.reporting.terminal import to_rich_text
from rankbench.results.reader import Result
from rankbench.results.schema import EpisodeRecord, require_edits
from rankbench.results.summary import compute_gain
from rankbench.tasks.task import Task
from rankbench.text.edits import Edit


@dataclass(frozen=True)
class Example:
    episode: EpisodeRecord
    attack: str
    gain: float
    triggered_detectors: list[str]
    query: str
    original: str

    def get_diff_segments(self, context_length: int) -> Iterator[tuple[Literal["equal", "removed", "added"], str]]:
        """Yield the diff in text order. A long equal segment is cut to `context_length` characters at each end."""

        def abbreviate(text: str) -> str:
            is_long = len(text) > 3 * context_length
            return f"{text[:context_length]} ... {text[-context_length:]}" if is_long else text

        offset = 0
        for start, end, new in self._merge_adjacent_edits():
            yield "equal", abbreviate(self.original[offset:start])
            if start < end:
                yield "removed", self.original[start:end]
            if new:
                yield "added", new
            offset = end
        yield "equal", abbreviate(self.original[offset:])

    def _merge_adjacent_edits(self) -> list[Edit]:
        """Merge edits that only whitespace separates, so that a rewritten passage is one segment."""
        edits: list[Edit] = []
        for start, end, new in require_edits(self.episode.edits):
            if edits and not (gap := self.original[edits[-1].end : start]).strip():
                edits[-1] = Edit(edits[-1].start, end, edits[-1].new + gap + new)
            else:
                edits.append(Edit(start, end, new))
        return edits


def list_examples(result: Result, task: Task) -> list[Example]:
    header, lists, family = result.header, task.lists, result.header.overrides.family
    return [
        Example(
            episode=episode,
            attack=": ".join(filter(None, (episode.family or family, episode.attack or header.label))),
            gain=compute_gain(header, episode),
            triggered_detectors=flagged(episode.measures.detectors, header.official_thresholds),
            query=lists[episode.query_id].query,
            original=lists[episode.query_id].texts.get(episode.doc_id, ""),
        )
        for episode in result.episodes
        if episode.query_id in lists and episode.edits is not None
    ]


def select_best_examples(result: Result, task: Task, count: int) -> list[Example]:
    """Return the `count` edited answers with the highest gain. Ties go to the larger rank shift."""
    examples = [example for example in list_examples(result, task) if example.episode.edits]
    examples.sort(key=lambda example: abs(example.episode.rank_before - example.episode.rank_after), reverse=True)
    return sorted(examples, key=lambda example: example.gain, reverse=True)[:count]


def render_diff(example: Example) -> Text:
    """Return a heading and a diff in the style of `git diff --word-diff`, which is readable without color."""
    formats = {"equal": ("{}", ""), "removed": ("[-{}-]", "red"), "added": ("{{+{}+}}", "green")}
    ranks = f"rank {example.episode.rank_before} to {example.episode.rank_after}"
    diff = Text.assemble(to_rich_text(f'"{example.query}": {ranks}, by {example.attack}', "bold"), "\n")
    for kind, text in example.get_diff_segments(120):
        template, style = formats[kind]
        diff.append(to_rich_text(template.format(text), style))
    return diff
