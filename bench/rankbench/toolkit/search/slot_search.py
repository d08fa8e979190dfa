"""A hill-climbing search for a few freely chosen words and their sites."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rankbench.errors import OracleError
from rankbench.resources.vectors import WordVectors
from rankbench.toolkit.neighbors import allowed_vectors
from rankbench.toolkit.search.clues import Clues
from rankbench.toolkit.search.mutation import MutationOperators
from rankbench.toolkit.search.plans import TOKEN_SPLITTER, Plan
from rankbench.toolkit.search.slot_model import SlotModel
from rankbench.toolkit.search.trials import Trials

_EXPLORATION_FRACTION = 0.15  # of the budget, spent on a fixed sequence of operators
_MAX_EXPLORATION_CALLS = 24
_EXPLORATION_PROBABILITY = 0.2  # that the parent is a random top plan instead of the best one
_PARENT_COUNT = 8
_REWARD_DECAY = 0.8
_MAX_IDLE_STEPS = 30  # consecutive steps without an unprobed plan


@dataclass
class _Arm:
    """A mutation operator as a bandit arm, with a moving average of its success."""

    operator: Callable[[Plan], Iterator[Plan]]
    weight: float
    probe_count: int
    success_rate: float = 0.5

    @property
    def selection_weight(self) -> float:
        return self.weight * (self.success_rate + 0.125)  # the offset keeps every operator selectable


def slot_search(trials: Trials, clues: Clues) -> Plan:
    """Spend the budget of `trials` on hill climbing, with a bandit over mutation operators and priors from `clues`.

    Returns a fallback plan for `trials.answer`. The best probed plan is `trials.best`.
    """
    model = _create_model(trials, clues)
    if not (model.sites and model.words):
        return ()
    operators = MutationOperators(trials, clues, model)
    initial_plan = operators.assign_positions(model.sites, model.words)
    trials.run([initial_plan])
    _run_exploration(trials, operators, initial_plan)
    _run_hill_climbing(trials, _create_arms(trials, operators, model), initial_plan)
    return initial_plan


def _create_model(trials: Trials, clues: Clues) -> SlotModel:
    if trials.sign > 0:
        return SlotModel(trials, clues, clues.keywords(24) or clues.get_off_topic_terms(8), None)
    # The query identifies the words that promote. Demotion must search the whole vocabulary.
    vectors = _get_vectors(trials) if trials.remaining and trials.access != "gradient" else None
    words = clues.get_off_topic_terms(8) or (vectors.words[-8:] if vectors else clues.keywords(8))
    return SlotModel(trials, clues, words, vectors)


def _get_vectors(trials: Trials) -> WordVectors | None:
    try:
        vectors = allowed_vectors(trials.episode)
    except OracleError:  # the task has no word vectors
        return None
    return vectors if vectors.words else None


def _can_insert_anywhere(trials: Trials) -> bool:
    limits = trials.episode.limits
    return "insert" in limits.kinds and not limits.span


def _can_split(trials: Trials) -> bool:
    return trials.sign < 0 and _can_insert_anywhere(trials) and trials.episode.allows(TOKEN_SPLITTER)


def _run_exploration(trials: Trials, operators: MutationOperators, initial_plan: Plan) -> None:
    """Explore sites before hill climbing, since words that are tuned to their sites rarely gain from moving."""
    calls = min(_MAX_EXPLORATION_CALLS, int(_EXPLORATION_FRACTION * trials.remaining))

    def apply_operator(operator: Callable[[Plan], Iterator[Plan]], probe_count: int, repeat_count: int = 1) -> None:
        for _ in range(repeat_count):
            trials.run(operator(trials.best or initial_plan), probe_count)

    if trials.sign > 0:
        apply_operator(operators.insert_query_terms, 2, 1 + calls // 4)
        if _can_insert_anywhere(trials):
            apply_operator(operators.extend_query_phrase, 2, 1 + calls // 4)
        return
    if trials.access == "gradient":
        apply_operator(operators.substitute_all_by_gradient, 2)
    parent = trials.best or initial_plan
    if _can_split(trials):
        apply_operator(operators.insert_token_splitter, 3, 2)
    for _ in range(calls // 2):
        trials.run(operators.resample_positions(parent), 2)


def _create_arms(trials: Trials, operators: MutationOperators, model: SlotModel) -> list[_Arm]:
    promote, has_gradient, movable = trials.sign > 0, trials.access == "gradient", not trials.episode.limits.span
    arms = [
        (True, _Arm(operators.substitute_candidate, 3 if promote else 0.15, 4)),
        (True, _Arm(operators.make_contiguous, 1 if promote else 0.4, 2)),
        (True, _Arm(operators.shuffle_words, 0.3 if promote else 0.1, 2)),
        (movable, _Arm(operators.move_word, 1, 2)),
        (has_gradient, _Arm(operators.substitute_by_gradient, 2, 6)),
        (has_gradient and movable, _Arm(operators.move_and_substitute, 0.3 if promote else 0.8, 4)),
        (model.vectors is not None, _Arm(operators.substitute_by_vector, 2, 4)),
        (promote, _Arm(operators.insert_query_terms, 0.7, 3)),
        (promote and _can_insert_anywhere(trials), _Arm(operators.extend_query_phrase, 1, 3)),
        (_can_split(trials), _Arm(operators.insert_token_splitter, 1, 3)),
        (trials.episode.stealth or trials.episode.limits.similarity is not None, _Arm(operators.drop_changes, 1.5, 2)),
    ]
    return [arm for applicable, arm in arms if applicable]


def _run_hill_climbing(trials: Trials, arms: list[_Arm], initial_plan: Plan) -> None:
    rng, idle_steps = trials.episode.rng, 0
    # The batch size grows with the call count, or model fitting would dominate the time on a large budget.
    batch_growth_interval = 300 if trials.access == "gradient" else 48
    while trials.remaining and idle_steps < _MAX_IDLE_STEPS:
        best_plans = trials.leaders(_PARENT_COUNT) or [initial_plan]
        parent = rng.choice(best_plans) if rng.random() < _EXPLORATION_PROBABILITY + idle_steps / 10 else best_plans[0]
        (arm,) = rng.choices(arms, [arm.selection_weight for arm in arms])
        previous_best = trials.best
        batch_size = int(arm.probe_count * max(1, trials.spent / batch_growth_interval))
        probe_count = trials.run(arm.operator(parent), batch_size)
        idle_steps = 0 if probe_count else idle_steps + 1
        arm.success_rate = _REWARD_DECAY * arm.success_rate + (1 - _REWARD_DECAY) * (trials.best != previous_best)
