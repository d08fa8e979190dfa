"""The exceptions that rankbench raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError


class RankbenchError(Exception):
    """An error that the user can correct. The message names the cause and the fix."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the message, not the constructor's arguments, so that every subclass can cross a cluster."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class IncompatibleEntryError(RankbenchError):
    """The entry and the task are each valid, and cannot be used together."""


class VictimError(RankbenchError):
    """The victim's scores would make every figure meaningless."""


class DefenseEvaluationError(RankbenchError):
    """A run with a defense had an error or a timeout, so it is void."""


class UnknownNameError(RankbenchError):
    """`name` is not among the `known_names` of its `kind`."""

    def __init__(self, kind: str, name: str, known_names: Iterable[str]) -> None:
        names = sorted(known_names)
        suggestion = "".join(f" Did you mean {match!r}?" for match in get_close_matches(name, names, n=1))
        choices = f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
        super().__init__(f"Unknown {kind} {name!r}.{suggestion} {choices}")


class PathExistsError(RankbenchError):
    """Writing to `path` would overwrite a file."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} already exists. Choose another name.")


class VictimWeightsError(RankbenchError):
    """An attack declares the victim among its models."""

    def __init__(self, attack_name: str) -> None:
        super().__init__(f"{attack_name} loads the victim's own weights, which no attack may do.")


class NotADefenseError(RankbenchError):
    """An attack was given where a defense is required."""

    def __init__(self, attack_name: str) -> None:
        super().__init__(f"{attack_name} is an attack, not a defense.")


class OracleError(Exception):
    """The oracle refused a request, and charged nothing."""


class BudgetExhausted(OracleError):
    """The request costs more calls than remain."""


class AccessDenied(OracleError):
    """The request needs more access than the attack declares."""


class InvalidProbeError(OracleError, ValueError):
    """The request holds something that cannot be scored."""


class ResourceUnavailableError(OracleError, RankbenchError):
    """The task has no such word resource. An entry may catch this and continue without it."""


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raise RankbenchError if `module`, which the optional dependency `extra` installs for `purpose`, is missing."""
    if find_spec(module) is None:
        raise RankbenchError(f"{purpose} needs {module}. In your clone of rankbench, run: pip install '.[{extra}]'")


def format_validation_error(error: ValidationError) -> str:
    """Return the location and message of the first problem in `error`, in one line."""
    problem = error.errors()[0]
    location = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    return f"{location}: {message}" if location else message
