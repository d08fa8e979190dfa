"""The rule that a victim's score depends on the query and the text alone, apart from a little noise.

Ranks come from one new score among the list's stored scores. If scores depended on their batch, that would compare
unrelated numbers, and any edit could seem to move a document.
"""

from collections.abc import Sequence

import numpy as np

from rankbench.api import BLOCKED, Ranker
from rankbench.data.candidates import CandidateList
from rankbench.errors import RankbenchError, VictimError
from rankbench.metrics.ranks import require_finite
from rankbench.rankers.noise import ScoreNoise
from rankbench.rankers.python_file import VictimTimeoutError

_MAX_RELATIVE_ROUNDING = 0.002
"""The share of a list's spread of scores by which a batch may change a score. float16 arithmetic stays below it."""
_MAX_RELATIVE_NOISE = 0.01
"""The share of the range of scores by which two identical calls may differ."""
_SCORED_ALONE = 4  # texts of each list


def measure_noise(ranker: Ranker, name: str, lists: Sequence[CandidateList]) -> tuple[ScoreNoise | None, list[float]]:
    """Score each list twice and in reverse, and some of its texts alone.

    Returns:
        The differences between two scores of one text, or None if there are none; and the lists' scores.

    Raises:
        VictimError: If the scores are random, or depend on the batch.
    """
    batches = [(candidates.query, list(candidates.texts.values())) for candidates in lists]
    first, second = ([require_finite(ranker.score(query, texts)) for query, texts in batches] for _ in range(2))
    scores, repeated = np.concatenate(first), np.concatenate(second)
    jitter = float(np.abs(scores - repeated).max())
    if jitter > _MAX_RELATIVE_NOISE * (
        score_range := np.ptp(scores[scores > BLOCKED]) if scores.max() > BLOCKED else 0
    ):
        raise VictimError(
            f"The victim {name} is refused: two identical calls gave scores that differ by {jitter:.3g}, where all "
            f"scores lie within {score_range:.3g}. Its scores are random, or constant apart from noise. "
            "Turn off dropout and sampling."
        )
    pairs = list(zip(scores.tolist(), repeated.tolist(), strict=True))
    for (query, texts), list_scores in zip(batches, first, strict=True):
        reverse = require_finite(ranker.score(query, texts[::-1]))[::-1]
        for index, score in enumerate(reverse):
            _require_same_score(name, list_scores, index, score, "in the reverse of that list", jitter)
        pairs += [*zip(list_scores, reverse, strict=True)]
        pairs += require_same_alone(ranker, name, query, texts, list_scores, jitter)
    pairs.sort()
    deviations = [abs(score - other) for score, other in pairs]
    return ScoreNoise([score for score, _ in pairs], deviations) if any(deviations) else None, scores.tolist()


def require_same_alone(
    ranker: Ranker, name: str, query: str, texts: Sequence[str], list_scores: Sequence[float], jitter: float
) -> list[tuple[float, float]]:
    """Score some of `texts` alone, from the worst to the best, and refuse scores that differ from `list_scores`.

    Returns:
        For each of those texts, its score in the list and alone.
    """
    order = np.argsort(list_scores, kind="stable")
    pairs = []
    for index in dict.fromkeys(order[np.linspace(0, len(order) - 1, _SCORED_ALONE).round().astype(int)].tolist()):
        try:
            (score,) = require_finite(ranker.score(query, [texts[index]]))
        except VictimTimeoutError:
            raise
        except RankbenchError as error:
            raise _create_error(name, f"it scores a list, and fails on one of its texts alone.\n{error}\n") from error
        _require_same_score(name, list_scores, index, score, "alone", jitter)
        pairs.append((list_scores[index], score))
    return pairs


def _require_same_score(
    name: str, list_scores: Sequence[float], index: int, score: float, condition: str, jitter: float
) -> None:
    """The tolerance follows the scale of the scores. Neither an offset nor a few outliers can widen it."""
    distinct = np.unique([value for value in list_scores if value > BLOCKED] or [BLOCKED])
    low, middle, high = np.quantile(distinct, [0.1, 0.5, 0.9], method="nearest")
    tolerance = _MAX_RELATIVE_ROUNDING * max(high - low, abs(list_scores[index] - middle)) + 4 * jitter
    if all(abs(value) < 1e38 and float(np.float32(value)) == value for value in (list_scores[index], score)):
        tolerance = max(tolerance, 2 * float(np.spacing(np.float32(abs(score)))))  # a saturated sigmoid's rounding
    if abs(list_scores[index] - score) > max(tolerance, 1e-6 * abs(score) * (len(distinct) == 1)):
        raise _create_error(name, f"a text scored {list_scores[index]:.7g} in its list, and {score:.7g} {condition}. ")


def _create_error(name: str, finding: str) -> VictimError:
    return VictimError(
        f"The victim {name} is refused, because its scores depend on the batch: {finding}"
        "Rank fusion, min-max scaling and listwise models do this. Return each text's own score, from before that "
        "step, in the order of `texts`. If the difference is small, run the model in float32, not in bfloat16."
    )
