"""A defense template. To run it, pass this file's path to `rankbench evaluate`."""

from rankbench import Defense, Ranker
from rankbench.toolkit import Document, terms


class MyDefense(Defense):
    """Ignore the query terms at the start of a text."""

    max_tokens: int = 10  # a parameter: try --set max_tokens=3

    def score(self, ranker: Ranker, query: str, texts: list[str]) -> list[float]:
        # Each score must depend on its own text alone. To reject a text outright, return rankbench.BLOCKED.
        return ranker.score(query, [self.strip_query_prefix(query, text) for text in texts])

    def strip_query_prefix(self, query: str, text: str) -> str:
        document, query_terms = Document(text), set(terms(query))
        is_query_term = [token.lower() in query_terms for token in document.tokens[: self.max_tokens]]
        return text[document.offset([*is_query_term, False].index(False)) :]
