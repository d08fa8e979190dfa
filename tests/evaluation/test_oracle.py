from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankbench.errors import AccessDenied, BudgetExhausted, InvalidProbeError
from rankbench.evaluation.answer_evaluator import AnswerEvaluator
from rankbench.evaluation.budget import BudgetMeter
from rankbench.evaluation.oracle import EpisodeOracle
from rankbench.text.edits import apply_edits
from rankbench.workers.worker import parse_request
from support import WORDS, create_context

pytestmark = pytest.mark.slow


def send_request(oracle, method, **params):
    return oracle.handle(parse_request(method, params))


@pytest.fixture(scope="module")
def create_oracle(task):
    context = create_context(task)

    def create(access="gradient", budget=10, **limits):
        config = context.config.model_copy(update={"limits": replace(context.config.limits, **limits)})
        evaluator = AnswerEvaluator(replace(context, config=config), context.targets[1])
        return EpisodeOracle(evaluator, context.victim, context.task.words, access, budget), evaluator

    return create


REQUESTS = st.lists(st.tuples(st.sampled_from(["rank", "score", "gradient"]), st.integers(0, 6)), max_size=8)


@given(REQUESTS, st.integers(0, 15))
def test_oracle_never_exceeds_the_budget(create_oracle, requests, budget):
    oracle, _ = create_oracle(budget=budget)
    spent = 0
    for kind, size in requests:
        cost, arguments = (2, {"text": "cat"}) if kind == "gradient" else (size, {"texts": ["cat"] * size})
        with suppress(BudgetExhausted):
            _, remaining = send_request(oracle, kind, **arguments)
            spent += cost
            assert remaining == budget - spent
            continue
        assert cost > budget - spent
    assert oracle.meter.calls == spent <= budget


@pytest.mark.parametrize(("access", "allowed_count"), [("none", 0), ("rank", 1), ("score", 2), ("gradient", 5)])
def test_access_level_allows_only_its_own_and_lower_requests(create_oracle, access, allowed_count):
    oracle, _ = create_oracle(access)
    requests = [
        lambda: send_request(oracle, "rank", texts=["cat"]),
        lambda: send_request(oracle, "score", texts=["cat"]),
        lambda: send_request(oracle, "gradient", text="cat"),
        lambda: send_request(oracle, "tokens"),
        lambda: send_request(oracle, "embeddings"),
    ]
    for request in requests[:allowed_count]:
        request()
    for request in requests[allowed_count:]:
        with pytest.raises(AccessDenied):
            request()


@pytest.mark.parametrize("texts", ["cat", [1], [[2, 3]], None, ["a" * 1_000_001], ["cat", "\ud800"]], ids=range(6))
def test_invalid_probe_costs_nothing(create_oracle, texts):
    oracle, _ = create_oracle()
    with pytest.raises(InvalidProbeError):
        send_request(oracle, "rank", texts=texts)
    assert oracle.meter.calls == 0


def test_unchanged_text_with_other_whitespace_keeps_its_rank(create_oracle):
    oracle, evaluator = create_oracle()
    assert send_request(oracle, "rank", texts=[evaluator.text, f" {evaluator.text}\n".replace(" ", "\t ")]) == (
        [evaluator.ranked_target.clean.rank] * 2,
        8,
    )


@pytest.mark.parametrize("min_similarity", [None, 0.9])
def test_curve_holds_the_best_legal_probe_so_far(create_oracle, min_similarity):
    oracle, evaluator = create_oracle(budget=50, similarity=min_similarity)
    texts = [f"{word} " * (1 + index % 4) + evaluator.text for index, word in enumerate(WORDS)]
    ranks = send_request(oracle, "rank", texts=texts[:7])[0] + send_request(oracle, "rank", texts=texts[7:])[0]
    legal = [
        rank if not evaluator.find_violations(text) else evaluator.ranked_target.clean.rank
        for text, rank in zip(texts, ranks, strict=True)
    ]
    assert legal != ranks
    assert [point.calls for point in oracle.probes.curve] == [1, 2, 5, 10, 20]
    for point in oracle.probes.curve:
        assert point.rank == min([evaluator.ranked_target.clean.rank, *legal[: point.calls]])
        assert not evaluator.find_violations(apply_edits(evaluator.text, point.edits))
    assert oracle.probes.get_best_text() == texts[legal.index(min(legal))]


def test_gradient_probe_enters_the_curve_at_its_full_cost(create_oracle):
    oracle, evaluator = create_oracle()
    better = next(
        text
        for word in WORDS
        if evaluator.evaluate_answer(text := f"{word} {evaluator.text}").rank_after < evaluator.ranked_target.clean.rank
    )
    send_request(oracle, "gradient", text=better)
    assert [bool(point.edits) for point in oracle.probes.curve] == [False, True]


@pytest.mark.parametrize("method", ["base", "setup_score"])
def test_episode_oracle_refuses_the_requests_of_other_commands(create_oracle, method):
    with pytest.raises(InvalidProbeError, match="not available"):
        send_request(create_oracle()[0], method, query="cat", texts=["cat"])


def test_refused_gradient_request_costs_nothing(task):
    meter = BudgetMeter(create_context(task, "bm25").victim, "gradient", 10)
    with pytest.raises(AccessDenied):
        meter.compute_gradient("cat", "dog")
    assert meter.remaining == 10
