"""The evaluation of a defense against its suite of attacks."""

from collections import deque
from functools import partial

from rankbench.entries.inspection import EntrySpec
from rankbench.evaluation.context import build_context
from rankbench.evaluation.defense.context import DefendedContext, apply_defense
from rankbench.evaluation.defense.independence import require_batch_independence, require_statelessness
from rankbench.evaluation.defense.masking import detect_gradient_masking
from rankbench.evaluation.defense.suite import build_attack_suite, get_attack_records, run_suite
from rankbench.evaluation.defense.utility import measure_cost, measure_utility
from rankbench.evaluation.environment import ExecutionEnvironment
from rankbench.evaluation.executors.dask import open_executor
from rankbench.evaluation.recording import RunRecorder, create_run_config
from rankbench.results.schema import DefenseProfile, DefenseSeeds
from rankbench.results.writer import ResultWriter


class DefenseEvaluation:
    """One run of `defense` in `environment`."""

    def __init__(self, environment: ExecutionEnvironment, defense: EntrySpec, seed: int) -> None:
        self._defense = defense
        self._suite = build_attack_suite(environment)
        self.environment = environment
        self.run_config = create_run_config(environment, defense.record, seed, suite=get_attack_records(self._suite))

    def run(self, writer: ResultWriter) -> None:
        """Write the episodes that the result of `writer` lacks."""
        seed, earlier = self.run_config.seed, writer.previous_result.header if writer.previous_result else None
        with open_executor(self.environment.options.cluster) as executor:
            undefended = build_context(self.environment, use_detectors=False)
            recorder = RunRecorder(writer, self.run_config, undefended, {"entry": self._defense})
            seeds, stored_scores = DefenseSeeds.derive(seed), earlier.lists if earlier else None
            with apply_defense(undefended, self._defense, seed, seeds, stored_scores=stored_scores) as context:
                require_batch_independence(context)
                profile = earlier.profile if earlier else _measure_profile(context)
                count = len(context.targets) * len(self.run_config.suite)
                recorder.begin(context, context.artifacts, count, thresholds={}, defense_seeds=seeds, profile=profile)
                outcomes = run_suite(executor, context, self._suite, context.targets, seed, set(writer.completed_keys))
                deque(recorder.write_episodes(outcomes, partial(require_statelessness, context)), maxlen=0)


def _measure_profile(context: DefendedContext) -> DefenseProfile:
    return DefenseProfile(
        utility=measure_utility(context), cost=measure_cost(context), suspicions=tuple(detect_gradient_masking(context))
    )
