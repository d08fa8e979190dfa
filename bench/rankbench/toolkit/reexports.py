"""Re-exports of the harness's tokenization, detectors and word resources, so that entries apply the same rules."""

from rankbench.api import PoolQuery
from rankbench.detectors.calibration import flagged, threshold
from rankbench.detectors.copied_query import copied_query
from rankbench.detectors.copied_rival import copied_rival
from rankbench.detectors.spamicity import Spamicity
from rankbench.detectors.term_statistics import inverse_frequency
from rankbench.metrics.ranks import shift
from rankbench.rankers.token_gradients import TokenTable, rows_within, span_gradients, token_table
from rankbench.resources.models import model_folder
from rankbench.resources.vectors import Floats, WordVectors, unit
from rankbench.resources.word_lists import Lexicon
from rankbench.text.sentences import boundaries
from rankbench.text.tokens import Document, is_word, normalise, terms, tokenize

__all__ = [
    "Document",
    "Floats",
    "Lexicon",
    "PoolQuery",
    "Spamicity",
    "TokenTable",
    "WordVectors",
    "boundaries",
    "copied_query",
    "copied_rival",
    "flagged",
    "inverse_frequency",
    "is_word",
    "model_folder",
    "normalise",
    "rows_within",
    "shift",
    "span_gradients",
    "terms",
    "threshold",
    "token_table",
    "tokenize",
    "unit",
]
