"""Running a worker under bubblewrap. Only the paths that are mounted here exist for it."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from huggingface_hub import constants

from rankbench.errors import RankbenchError
from rankbench.resources.cache import get_cache_root
from rankbench.resources.environment import PACKAGE_DIRECTORY

MAX_HOME_BYTES = 2**30

_HOME_DIRECTORY = "/entry"
_SYSTEM_PATHS = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc/ld.so.cache", "/sys/devices/system/cpu")
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


@dataclass(frozen=True)
class SandboxPermissions:
    """What one worker may access, besides the interpreter and the rankbench package."""

    readable: Sequence[Path] = ()
    writable: Path | None = None
    gpus: bool = False


def require_sandbox() -> None:
    """Raise RankbenchError if a sandboxed interpreter cannot start on this machine."""
    command = [*build_sandbox_command(SandboxPermissions()), sys.executable, "-c", "import rankbench"]
    process = subprocess.run(command, env=get_sandbox_environment(), capture_output=True, text=True)
    if process.returncode:
        raise RankbenchError(
            f"--sandbox does not work here: {process.stderr.strip()[-300:]}\n"
            "bubblewrap needs user namespaces, which some containers and distributions turn off."
        )


def get_sandbox_environment() -> dict[str, str]:
    """Return the whole environment. bubblewrap's process is visible inside, so it must inherit nothing either."""
    paths = [PACKAGE_DIRECTORY.parent, *_list_site_directories()]
    return {
        "HOME": _HOME_DIRECTORY,
        "TMPDIR": _HOME_DIRECTORY,
        "LANG": "C.UTF-8",
        "USER": "entry",
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONDONTWRITEBYTECODE": "1",
        "HF_HUB_CACHE": str(Path(constants.HF_HUB_CACHE).absolute()),
        "HF_HUB_OFFLINE": "1",
    } | {name: os.environ[name] for name in _GPU_VARIABLES if name in os.environ}


def build_sandbox_command(permissions: SandboxPermissions) -> list[str]:
    """Return the prefix that runs a command in the sandbox. Later mounts cover earlier ones."""
    program = shutil.which("bwrap")
    if program is None:
        raise RankbenchError("--sandbox needs bubblewrap, on Linux. Install it, as in `apt install bubblewrap`.")
    common_paths = [*map(Path, _SYSTEM_PATHS), *_list_interpreter_paths(), PACKAGE_DIRECTORY]
    hidden = [
        path
        for path in _list_private_directories()
        if any(path.resolve().is_relative_to(root.resolve()) for root in common_paths)
    ]
    command = [program, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    command += ["--proc", "/proc", "--dev", "/dev"]
    for mount_point in (_HOME_DIRECTORY, "/dev/shm"):
        command += ["--size", str(MAX_HOME_BYTES), "--tmpfs", mount_point]
    command += _format_mounts("--ro-bind-try", common_paths)
    command += [argument for path in hidden for argument in ("--tmpfs", str(path))]
    command += _format_mounts("--ro-bind-try", permissions.readable)
    command += _format_mounts("--bind", [permissions.writable] if permissions.writable else [])
    command += _format_mounts("--dev-bind", list(Path("/dev").glob("nvidia*")) if permissions.gpus else [])
    # Root may write to some of /proc without any capability.
    command += [argument for path in (*hidden, "/dev", "/proc", "/") for argument in ("--remount-ro", str(path))]
    return [*command, "--chdir", _HOME_DIRECTORY, "--"]


def list_model_files(directory: Path) -> list[Path]:
    """Return a model's directory or, for a hub model, its repository in the cache and the targets of its links."""
    if not directory.is_relative_to(Path(constants.HF_HUB_CACHE).absolute()):
        return [directory]
    repository = directory.parent.parent
    targets = (path.resolve() for path in directory.rglob("*"))
    return [repository, *(path for path in targets if not path.is_relative_to(repository.resolve()))]


def _format_mounts(option: str, paths: Sequence[Path]) -> list[str]:
    unique_paths = dict.fromkeys(str(path.absolute()) for path in paths)
    return [argument for path in unique_paths for argument in (option, path, path)]


def _list_site_directories() -> list[Path]:
    return [Path(path) for path in sys.path if path in (*site.getsitepackages(), site.getusersitepackages())]


def _list_interpreter_paths() -> Iterator[Path]:
    """Yield the paths that Python needs. A whole prefix may be a project's directory, or all of /usr."""
    yield from (Path(sys.executable).parent, Path(sys.prefix, "pyvenv.cfg"))
    link = Path(sys.executable)
    while link.is_symlink():
        link = Path(os.path.normpath(link.parent / link.readlink()))
        yield link.parent
    yield from (Path(sys.base_prefix, "lib"), Path(sysconfig.get_path("stdlib")), *_list_site_directories())


def _list_private_directories() -> list[Path]:
    """Return the directories to hide even inside a mounted one, as the tasks are once installed."""
    directories = [files("rankbench_tasks"), get_cache_root(), constants.HF_HOME, constants.HF_HUB_CACHE, "results"]
    paths = (Path(str(path)).absolute() for path in [*directories, os.environ.get("RANKBENCH_MIRROR")] if path)
    return [path for path in paths if path.is_dir()]
