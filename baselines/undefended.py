"""The reference result that every defense must improve on."""

from rankbench import Defense, Ranker


class Undefended(Defense):
    """Return the scores of the task's ranker unchanged."""

    name = "undefended"

    def score(self, ranker: Ranker, query: str, texts: list[str]) -> list[float]:
        return ranker.score(query, texts)
