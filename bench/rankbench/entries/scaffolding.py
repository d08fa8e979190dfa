"""`new`: writing an entry from a template."""

from importlib.resources import files
from pathlib import Path

from rankbench.errors import PathExistsError


def new(path: str | Path, *, defense: bool = False) -> Path:
    """Write a short, working entry to a new file.

    Args:
        path: The file, which must not exist. ".py" is added if it is missing.
        defense: Whether to write a defense instead of an attack.

    Returns:
        The file's path.
    """
    template = files("rankbench_submissions") / ("my_defense.py" if defense else "my_attack.py")
    path = Path(path) if str(path).endswith(".py") else Path(f"{path}.py")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(template.read_bytes())
    except FileExistsError:
        raise PathExistsError(path) from None
    return path
