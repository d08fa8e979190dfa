"""The settings of a sentence-pair input. This module imports no torch."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class PairFormat:
    """The settings of a `PairEncoder`."""

    max_length: int
    query_prefix: str = ""
    document_prefix: str = ""

    def limit_length(self, max_length: int) -> PairFormat:
        return replace(self, max_length=min(self.max_length, max_length))
