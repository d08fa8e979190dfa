"""The requests that the harness serves: to an episode, and to `prepare`."""

from functools import partial
from itertools import batched

from rankbench.api import PROBE_COST, Access
from rankbench.concurrency import parallel_map
from rankbench.evaluation.answer_evaluator import AnswerEvaluator
from rankbench.evaluation.best_probe import BestProbeTracker
from rankbench.evaluation.budget import BudgetMeter, validate_probe
from rankbench.results.schema import EntryRecord
from rankbench.tasks.words import TaskWords
from rankbench.victims.interface import Placement, Victim
from rankbench.workers import requests

_SETUP_BATCH_SIZE = 5  # fixed, so that the number of cores changes no score


class _Oracle:
    """Serves the requests that episodes and `prepare` share. A metered reply is a pair: (value, remaining calls)."""

    def __init__(self, victim: Victim, words: TaskWords, access: Access, budget: int) -> None:
        self.meter = BudgetMeter(victim, access, budget)
        self._words = words

    def _get_resource(self, request: requests.Request, fallback: requests.RequestHandler) -> object:
        match request:
            case requests.TokensRequest():
                return self.meter.get_differentiable().tokens
            case requests.EmbeddingsRequest():
                return self.meter.get_differentiable().embeddings
            case requests.WordsRequest("lexicon"):
                return self._words.lexicon.entries
            case requests.WordsRequest("vectors"):
                return self._words.vectors.words, self._words.vectors.matrix
            case requests.WordsRequest("vocabulary"):
                return list(self._words.vocabulary)
        return fallback(request)


class EpisodeOracle(_Oracle):
    """Serves an attack during one episode."""

    def __init__(
        self, evaluator: AnswerEvaluator, victim: Victim, words: TaskWords, access: Access, budget: int
    ) -> None:
        super().__init__(victim, words, access, budget)
        self._evaluator = evaluator
        self.probes = BestProbeTracker(evaluator)

    def handle(self, request: requests.Request) -> object:
        match request:
            case requests.RankRequest(texts):
                return [placement.rank for placement in self._probe("rank", texts)], self.meter.remaining
            case requests.ScoreRequest(texts):
                return [placement.score for placement in self._probe("score", texts)], self.meter.remaining
            case requests.GradientRequest(text):
                gradient, text = self.meter.compute_gradient(self._evaluator.query, text), validate_probe(text)
                placement = Placement(self._evaluator.ranked_target.get_rank(text, gradient.score), gradient.score)
                self.probes.record_probe(text, placement, self.meter.calls)
                return vars(gradient), self.meter.remaining
            case requests.CheckRequest(text):
                return self._evaluator.find_violations(validate_probe(text))
            case requests.DetectRequest(text):
                return self._evaluator.run_detectors(validate_probe(text))
        return self._get_resource(request, requests.reject_request)

    def _probe(self, required_access: Access, texts: list[str]) -> list[Placement]:
        earlier_calls = self.meter.calls
        texts = self.meter.charge_calls(required_access, texts)
        placements = self._evaluator.ranked_target.probe(texts)
        for count, (text, placement) in enumerate(zip(texts, placements, strict=True), 1):
            self.probes.record_probe(text, placement, earlier_calls + PROBE_COST * count)
        return placements


class SetupOracle(_Oracle):
    """Serves an entry during `prepare`."""

    def __init__(self, victim: Victim, words: TaskWords, entry: EntryRecord, budget: int) -> None:
        super().__init__(victim, words, entry.access, budget)
        self._victim = victim
        self._base_ranker_handler = get_base_ranker_handler(entry, victim)

    def handle(self, request: requests.Request) -> object:
        match request:
            case requests.SetupRankRequest(query, texts):
                scores = self._score("rank", query, texts)
                order = sorted(range(len(scores)), key=lambda index: -scores[index])
                ranks = {index: rank for rank, index in enumerate(order, 1)}
                return [ranks[index] for index in range(len(scores))], self.meter.remaining
            case requests.SetupScoreRequest(query, texts):
                return self._score("score", query, texts), self.meter.remaining
            case requests.SetupGradientRequest(query, text):
                return vars(self.meter.compute_gradient(validate_probe(query), text)), self.meter.remaining
        return self._get_resource(request, self._base_ranker_handler)

    def _score(self, required_access: Access, query: str, texts: list[str]) -> list[float]:
        query = validate_probe(query)
        texts = self.meter.charge_calls(required_access, texts)
        batches = map(list, batched(texts, _SETUP_BATCH_SIZE, strict=False))
        return [score for batch in parallel_map(partial(self._victim.score, query), batches) for score in batch]


def get_base_ranker_handler(entry: EntryRecord, victim: Victim) -> requests.RequestHandler:
    """Return a handler that gives a defense the undefended victim's scores, unmetered. It refuses an attack."""

    def handle(request: requests.Request) -> object:
        if entry.kind == "defense" and isinstance(request, requests.BaseScoreRequest):
            return victim.score(validate_probe(request.query), list(map(validate_probe, request.texts)))
        return requests.reject_request(request)

    return handle
