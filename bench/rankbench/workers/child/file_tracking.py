"""The files that an entry reads and writes, as Python's audit events report them. This runs in the worker."""

import os
import re
import site
import sys
import sysconfig
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any
from urllib.parse import urlsplit

from rankbench.resources.environment import PACKAGE_DIRECTORY
from rankbench.resources.fingerprints import LISTING_PREFIX, MODEL_PREFIX, OUTPUT, compute_fingerprint

_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SYSTEM_DIRECTORIES = ("/dev", "/etc", "/proc", "/sys")
_OUTPUT_ARGUMENT = {"os.mkdir": 0, "os.remove": 0, "os.rename": 1}
_COMMAND_ARGUMENT = {"os.system": 0, "subprocess.Popen": 1}
_EVENTS = {"open", "import", "sqlite3.connect", "tempfile.mkdtemp", "os.listdir", "os.scandir", *_OUTPUT_ARGUMENT}
_EVENTS |= _COMMAND_ARGUMENT.keys()


class FileTracker:
    """Fingerprints each file as it is first opened, so that the fingerprint is of what the entry saw."""

    def __init__(self, ignored_paths: Sequence[str]) -> None:
        """`ignored_paths` has files and directories that the run's identity covers in another way."""
        self._standard_library = _to_prefixes([sysconfig.get_path("stdlib")])
        libraries = [*site.getsitepackages(), site.getusersitepackages(), str(PACKAGE_DIRECTORY)]
        self._libraries = self._standard_library + _to_prefixes(libraries)
        self._ignored = self._libraries + _to_prefixes([*_SYSTEM_DIRECTORIES, *ignored_paths])
        self._created_directories: tuple[str, ...] = ()
        self._signatures: dict[str, object] = {}
        self._written: set[str] = set()
        self._command_words: set[str] = set()
        self._unreported: list[tuple[str, str]] = []
        self._thread_state = threading.local()
        sys.addaudithook(self._handle_event)

    def drain_accesses(self) -> list[tuple[str, str]]:
        """Return the paths and fingerprints that are new since the last call."""
        accesses, self._unreported = self._unreported, []
        return accesses

    def _handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or getattr(self._thread_state, "busy", False):
            return
        self._thread_state.busy = True  # fingerprinting opens files too
        try:
            with suppress(OSError, TypeError, ValueError):  # a descriptor or an invalid path is no file to track
                if event in _COMMAND_ARGUMENT:
                    self._track_command(arguments[_COMMAND_ARGUMENT[event]])
                else:
                    self._track_file(event, arguments)
        finally:
            self._thread_state.busy = False

    def _track_command(self, command: Any) -> None:
        """A child process may write, without an event, any file that its command names."""
        text = " ".join(map(os.fsdecode, command if isinstance(command, list | tuple) else [command]))
        words = set(re.findall(r"[\w.+-]+", text)) - self._command_words
        self._command_words |= words
        for path in [path for path in self._signatures if Path(path).name in words and Path(path).is_absolute()]:
            self._record_output(path)

    def _track_file(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _OUTPUT_ARGUMENT and arguments[-1] not in (-1, None):  # relative to a directory's descriptor
            return
        name = arguments[1 if event == "import" else _OUTPUT_ARGUMENT.get(event, 0)]
        if event == "sqlite3.connect" and (uri := urlsplit(os.fsdecode(name))).scheme == "file":
            from urllib.request import url2pathname

            name = url2pathname(uri.path)
        path = os.path.abspath(os.fsdecode("." if name is None and event != "import" else name))  # noqa: PTH100
        if (path + os.sep).startswith(self._ignored):
            return
        if event == "tempfile.mkdtemp":
            self._ignored += (path + os.sep,)
        elif "__pycache__" in path:
            if event == "open" and not arguments[2] & _WRITE_FLAGS:
                self._record_input(source_from_cache(path))
        elif event == "os.mkdir":
            self._created_directories += () if Path(path).exists() else (path + os.sep,)
        elif event in _OUTPUT_ARGUMENT or (event == "open" and arguments[2] & _WRITE_FLAGS):
            self._record_output(path)
        elif event == "sqlite3.connect":
            self._record_input(path)
            if "mode=ro" not in os.fsdecode(arguments[0]):  # SQLite writes without an event
                self._record_output(path)
        elif event in ("os.listdir", "os.scandir"):
            if not (path + os.sep).startswith(self._created_directories) and self._is_called_by_entry(sys._getframe(2)):
                self._record_input(path, LISTING_PREFIX)
        else:
            if (
                path.startswith(self._created_directories) or Path(path).name in self._command_words
            ):  # written without an event
                self._record_output(path)
            self._record_input(path)
            if Path(path).name == "config.json" and any(Path(path).parent.glob("*.safetensors")):
                self._record_input(
                    str(Path(path).parent), MODEL_PREFIX
                )  # native code reads the weights, without an event

    def _record_output(self, path: str) -> None:
        if path not in self._written:
            self._written.add(path)
            self._unreported.append((path, OUTPUT))

    def _record_input(self, path: str, prefix: str = "") -> None:
        if (path + os.sep).startswith(self._ignored):
            return
        status = Path(path).stat() if Path(path).exists() else None
        signature = status and (status.st_mtime_ns, status.st_size)
        if self._signatures.get(prefix + path, "") != signature:
            self._signatures[prefix + path] = signature
            self._unreported.append((prefix + path, compute_fingerprint(prefix + path)))

    def _is_called_by_entry(self, frame: FrameType | None) -> bool:
        """Imports and libraries list the directories of the import path, which are not the entry's data."""
        while frame:
            filename = frame.f_code.co_filename
            if "importlib" in filename:
                return False
            if not filename.startswith(("<frozen", *self._standard_library)):
                return not filename.startswith(self._libraries)
            frame = frame.f_back
        return False


def _to_prefixes(paths: list[str]) -> tuple[str, ...]:
    return tuple({str(form) + os.sep for path in map(Path, paths) for form in (path.absolute(), path.resolve())})
