"""Running the harness's commands on one entry, inside a worker."""

import threading
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from rankbench.api import Attack, Defense, Entry, Ranker
from rankbench.errors import AccessDenied, BudgetExhausted, OracleError, RankbenchError
from rankbench.hashing import derive_seed
from rankbench.workers import commands
from rankbench.workers.child import discovery
from rankbench.workers.child.defended_ranker import DefendedRanker, ForwardPassCounter
from rankbench.workers.child.file_tracking import FileTracker
from rankbench.workers.child.importing import PackageImporter
from rankbench.workers.child.proxies import RemoteEpisode, RemoteOracle, RemoteRanker, RemoteSetup, ResourceCache
from rankbench.workers.child.seeding import seed_global_generators
from rankbench.workers.protocol import Message

_PACKAGE_HINT = (
    "A one-file entry cannot import the modules beside it. Make it a package: put the files in a directory, import "
    "the entry's class in its __init__.py, write imports as `from . import helper`, and evaluate the directory."
)
_ORACLE_ERRORS = {error_type.__name__: error_type for error_type in OracleError.__subclasses__()}


class CommandDispatcher:
    """`exchange_messages` sends a request to the harness, and returns the reply."""

    _entry: type[Entry]
    _base_ranker: Ranker

    def __init__(self, exchange_messages: Callable[[Message], Message]) -> None:
        self._exchange_messages = exchange_messages
        self._lock = threading.Lock()  # an entry may send requests from several threads
        self._resources = ResourceCache(self._send_request)
        self._command_count = 0
        self._counter = ForwardPassCounter()
        self._tracker: FileTracker | None = None
        self._importer: PackageImporter | None = None
        self._siblings: Sequence[str] = ()

    def handle(self, message: Message) -> Message:
        """Run the command in `message`, and return its report."""
        if self._importer:
            self._importer.activate()
        try:
            report = {"result": self._run_command(commands.parse_command(message))}
        except BdbQuit:
            raise KeyboardInterrupt from None  # quitting the debugger ends the run
        except (Exception, SystemExit) as error:
            report = {"failure": _describe_failure(error, self._siblings)}
        finally:
            with self._lock:
                self._command_count += 1
        return report | {"inputs": self._tracker.drain_accesses()} if self._tracker else report

    def _run_command(self, command: commands.Command) -> object:
        match command:
            case commands.ScoreTexts(query, texts, seed):
                earlier_count = self._counter.pair_count
                return self._create_defense(seed).score(query, texts), self._counter.pair_count - earlier_count
            case commands.ComputeGradient(query, text, seed):
                gradient = self._create_defense(seed).gradient(query, text)
                return gradient.score, list(gradient.ids), list(gradient.spans), np.asarray(gradient.vectors)
            case commands.GetEmbeddings():
                model = self._create_defense(0).model()
                return list(model.tokens), np.asarray(model.embeddings)
            case commands.RunAttack():
                return self._run_attack(command)
            case commands.GetObjection(goal, limits):
                objection = self._create_attack().objection(goal, limits)
                return str(objection) if objection else None
            case commands.OpenEntry():
                return self._open_entry(command)
            case commands.Prepare():
                self._prepare_entry(command)
            case commands.Load():
                self._load_entry(command)
            case commands.TrackInputs(ignored_paths):
                self._tracker = FileTracker(ignored_paths)
        return None

    def _open_entry(self, command: commands.OpenEntry) -> Message:
        seed_global_generators(0)
        self._siblings = command.siblings
        self._entry, self._importer = discovery.import_entry(command)
        return discovery.describe_entry(self._entry)

    def _prepare_entry(self, command: commands.Prepare) -> None:
        seed_global_generators(command.seed)
        setup = RemoteSetup(
            self._send_request,
            self._resources,
            command.budget,
            pool=command.pool,
            goal=command.goal,
            limits=command.limits,
            thresholds=command.thresholds,
            rng=_create_rng(command.seed),
            device=command.device,
            folder=Path(command.directory),
            language_model=command.language_model,
            _open_ranker=partial(self._open_ranker, command.ranker_files, command.device),
        )
        self._entry().prepare(setup)

    def _load_entry(self, command: commands.Load) -> None:
        if command.ranker_files:
            self._base_ranker = self._counter.wrap_ranker(self._open_ranker(command.ranker_files, command.device))
        seed_global_generators(command.seed)
        loaded = self._entry.load(Path(command.directory), command.device)
        discovery.set_shared_state(self._entry, self._counter.wrap_ranker(loaded) if command.ranker_files else loaded)

    def _run_attack(self, command: commands.RunAttack) -> str | None:
        seed_global_generators(command.seed)
        command_index = self._command_count

        def send_request(method: str, **params: object) -> Any:
            if command_index != self._command_count:
                raise RuntimeError("This episode is over, so its oracle cannot be used.")
            return self._send_request(method, **params)

        fields = {name: value for name, value in vars(command).items() if name not in ("seed", "budget")}
        oracle = RemoteOracle(send_request, self._resources, command.budget)
        episode = RemoteEpisode(send_request, self._resources, rng=_create_rng(command.seed), oracle=oracle, **fields)
        try:
            answer: object = self._create_attack().attack(episode)
        except BudgetExhausted:
            return None
        if not isinstance(answer, str):
            raise RankbenchError(f"attack() must return the edited text as a str, not {type(answer).__name__}.")
        return answer

    def _create_attack(self) -> Attack:
        assert issubclass(self._entry, Attack)
        return self._entry()

    def _create_defense(self, seed: int) -> DefendedRanker:
        assert issubclass(self._entry, Defense)
        return DefendedRanker(self._entry, self._base_ranker, seed)

    def _open_ranker(self, ranker_files: Message | None, device: str) -> Ranker:
        """Return a defense's base ranker: its own copy of a model, or else a proxy for the harness's ranker."""
        if ranker_files is None:
            raise AccessDenied("Only a defense has the ranker itself. An attack asks setup.rank, score or gradient.")
        if not ranker_files["path"]:
            return RemoteRanker(self._send_request)
        from rankbench.rankers.loading import deserialize_files, open_ranker  # this imports torch

        return open_ranker(deserialize_files(ranker_files), device)

    def _send_request(self, method: str, **params: object) -> Any:
        with self._lock:
            reply = self._exchange_messages({"request": method, "params": params})
        if "error" in reply:
            raise _ORACLE_ERRORS[reply["error"]](reply["message"])
        return reply["result"]


def _create_rng(seed: int) -> Random:
    """Return a generator whose stream differs from the global generator's."""
    return Random(derive_seed(seed, "rng"))


def _describe_failure(error: BaseException, siblings: Sequence[str]) -> Message:
    """Return one line for the result file, and the traceback of the entry's frames for the terminal."""
    if isinstance(error, RankbenchError):
        return {"reason": str(error), "traceback": ""}
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if Path(frame.filename).parent != Path(__file__).parent]
    reason, text = f"{type(error).__name__}: {error}", "".join(report.format()).rstrip()
    if isinstance(error, ImportError) and (error.name in siblings or "no known parent package" in reason):
        reason, text = f"{reason}. {_PACKAGE_HINT}", f"{text}\n{_PACKAGE_HINT}"
    return {"reason": reason, "traceback": text}
