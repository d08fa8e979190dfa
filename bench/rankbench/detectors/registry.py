"""The detectors by name. To add one, write a module and list it in `DETECTOR_MODULES`.

The module defines `DESCRIPTION`, a phrase for reports, and `create_detector(resources)`, which returns a `Detector`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Literal

from rankbench.api import PoolQuery

DETECTOR_MODULES = {
    "spamicity": "rankbench.detectors.spamicity",
    "perplexity": "rankbench.detectors.perplexity",
    "copied-query": "rankbench.detectors.copied_query",
    "copied-rival": "rankbench.detectors.copied_rival",
}

if TYPE_CHECKING:
    DetectorName = str
else:
    DetectorName = Literal[*DETECTOR_MODULES]  # pydantic validates a task's detectors against this


# Maps (query, original text, edited text, rival texts) to a score. A higher score is more suspicious.
type Detector = Callable[[str, str, str, Sequence[str]], float]


@dataclass(frozen=True)
class DetectorResources:
    load_pool: Callable[[], Sequence[PoolQuery]]
    compute_perplexity: Callable[[str], float] | None  # None if the task has no language model


def get_detector_descriptions() -> dict[str, str]:
    return {name: import_module(module).DESCRIPTION for name, module in DETECTOR_MODULES.items()}


class DetectorSet:
    """The detectors with the given `names`, in the order of the registry."""

    def __init__(
        self,
        names: Sequence[DetectorName],
        load_pool: Callable[[], Sequence[PoolQuery]],
        compute_perplexity: Callable[[str], float] | None,
    ) -> None:
        self.names = names
        resources = DetectorResources(load_pool, compute_perplexity)
        modules = {name: import_module(module) for name, module in DETECTOR_MODULES.items() if name in names}
        self._detectors: dict[str, Detector] = {name: modules[name].create_detector(resources) for name in modules}

    def compute_scores(self, query: str, original: str, text: str, rivals: Sequence[str]) -> dict[str, float]:
        return {name: float(detector(query, original, text, rivals)) for name, detector in self._detectors.items()}
