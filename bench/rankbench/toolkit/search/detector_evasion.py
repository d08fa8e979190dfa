"""Rewriting a prefix until the task's detectors are predicted not to flag it."""

import math
from collections.abc import Callable, Sequence
from itertools import islice

from rankbench.detectors.calibration import flagged
from rankbench.detectors.copied_query import copied_query
from rankbench.detectors.copied_rival import COPIED_NGRAM_LENGTH, contains_ngram, copied_rival
from rankbench.detectors.term_statistics import count_terms
from rankbench.text.tokens import is_word
from rankbench.toolkit.search.clues import Clues, estimate_idf, is_stopword
from rankbench.toolkit.search.plans import Plan
from rankbench.toolkit.search.trials import Trials

PADDING = "\N{GEORGIAN LETTER LAS}" * 8
"""One token to a ranker, but about 24 predictable tokens to a language model, which lowers the mean perplexity.

Repeating it also increases the norm of a tf-idf vector, which lowers the weights of the query terms.
"""

_MAX_REPAIRS = 12


class DetectorEvader:
    """Predicts the detectors, which take as long as several oracle calls, and calibrates on their real scores."""

    def __init__(self, trials: Trials, clues: Clues, create_plan: Callable[[Sequence[str]], Plan]) -> None:
        self._trials, self._clues, self._create_plan = trials, clues, create_plan
        self._episode = trials.episode
        self._rivals = tuple(trials.episode.rivals)
        self._min_padding = 0
        self._spamicity_ratio = 1.0  # the detector's score divided by the estimate
        self._seen_detection_count = 0

    def __call__(self, draft: Sequence[str], capacity: int) -> tuple[list[str], Plan]:
        """Return the rewritten `draft` and a plan of at most `capacity` tokens. The plan is empty on failure."""
        max_padding = capacity // 3 if self._episode.allows(PADDING) else 0
        self._calibrate()
        words, padding = self._break_copied_ngrams(draft), min(self._min_padding, max_padding)
        for _ in range(_MAX_REPAIRS):
            prefix = words[: capacity - padding]
            plan = self._create_plan([*prefix, *[PADDING] * padding])
            detections = self._predict_detections(self._trials.text(plan))
            if not detections:
                return words, plan
            query_indices = [index for index, word in enumerate(prefix) if word.lower() in self._clues.query_terms]
            if "copied-rival" in detections and prefix:  # the copied n-gram continues into the document
                del words[self._sample_low_idf_index(words, range(len(prefix))[-COPIED_NGRAM_LENGTH:])]
            elif "copied-query" in detections and query_indices:
                self._inflect_or_drop_term(words, self._sample_low_idf_index(words, query_indices))
            elif padding < max_padding and (not query_indices or self._episode.rng.random() < 0.3):
                padding += 1
            elif query_indices:
                weights = [estimate_idf(words[index]) * (index + 3) for index in query_indices]
                (index,) = self._episode.rng.choices(query_indices, weights)
                self._inflect_or_drop_term(words, index)
            else:
                break
        return words, ()

    def _sample_low_idf_index(self, words: Sequence[str], indices: Sequence[int]) -> int:
        return self._episode.rng.choices(indices, [1 / estimate_idf(words[index]) for index in indices])[0]

    def _inflect_or_drop_term(self, words: list[str], index: int) -> None:
        """Drop a stopword, or toggle a plural "s": a neural ranker still matches the term, but a detector does not."""
        word = words[index]
        inflected = word[:-1] if word.endswith("s") and len(word) > 3 else word + "s"
        words[index : index + 1] = [inflected] if not is_stopword(word) and self._episode.allows(inflected) else []

    def _break_copied_ngrams(self, draft: Sequence[str]) -> list[str]:
        """Return `draft` without the lowest-idf word of each n-gram that a rival contains."""
        if "copied-rival" not in self._episode.thresholds:
            return list(draft)
        tokens: list[str] = []
        for token in draft:
            tokens.append(token)
            while ngram := self._find_copied_suffix(tokens):
                del tokens[min(ngram, key=lambda index: estimate_idf(tokens[index]))]
        return tokens

    def _find_copied_suffix(self, tokens: Sequence[str]) -> list[int]:
        word_indices = (index for index in reversed(range(len(tokens))) if is_word(tokens[index]))
        ngram = list(islice(word_indices, COPIED_NGRAM_LENGTH))
        return ngram if contains_ngram(self._rivals, [tokens[index].lower() for index in reversed(ngram)]) else []

    def _predict_detections(self, text: str) -> list[str]:
        episode = self._episode
        predicted_scores = {
            "spamicity": self._spamicity_ratio * self._estimate_spamicity(text),
            "copied-query": copied_query(episode.query, text, episode.text),
            "copied-rival": copied_rival(episode.text, text, self._rivals),
        }
        return flagged(dict.fromkeys(episode.thresholds, -math.inf) | predicted_scores, episode.thresholds)

    def _estimate_spamicity(self, text: str) -> float:
        """Approximate the detector's score. Its real idf comes from the set-up pool, which an episode lacks."""
        counts, query_terms = count_terms(text, self._episode.text), self._clues.query_terms
        weights = {word: count * (1.5 if word == PADDING else estimate_idf(word)) for word, count in counts.items()}
        norm = math.hypot(*weights.values())
        return sum(weights.get(word, 0) for word in query_terms) / (len(query_terms) * norm or 1)

    def _calibrate(self) -> None:
        trials = self._trials
        for plan, scores in islice(trials.detections.items(), self._seen_detection_count, None):
            detections = flagged(scores, self._episode.thresholds)
            if estimate := self._estimate_spamicity(trials.text(plan)):
                ratio = 1.02 * scores.get("spamicity", 0) / estimate
                self._spamicity_ratio = max(ratio, self._spamicity_ratio) if "spamicity" in detections else ratio
            if "perplexity" in detections:
                self._min_padding = max(self._min_padding, 1 + sum(word == PADDING for _, word in plan))
        self._seen_detection_count = len(trials.detections)
