"""Importing an entry from the source text that the harness hashed, even if its files have changed since."""

import builtins
import linecache
import site
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_DEFAULT_MODULE_NAME = "rankbench_entry"

_lock = threading.RLock()
_active_importers: dict[str, PackageImporter] = {}


def import_file(source: str, path: Path) -> ModuleType:
    """Return the module of a one-file entry."""
    module = sys.modules[_DEFAULT_MODULE_NAME] = ModuleType(_DEFAULT_MODULE_NAME)
    module.__file__ = str(path)
    exec(_compile_source(source, str(path)), vars(module))
    return module


class PackageImporter:
    """A meta path finder for one package, whose `sources` are keyed by their paths relative to `directory`.

    One process may hold several packages of the same name. `sys.modules` has the modules of the active one, and an
    import statement in a package first activates that package.
    """

    def __init__(self, name: str, directory: Path, sources: Mapping[str, str]) -> None:
        self._name = name if name.isidentifier() and not _is_library(name) else f"{_DEFAULT_MODULE_NAME}_package"
        self._directory = directory
        self._sources = sources
        self._inactive_modules: dict[str, ModuleType] = {}
        self._builtins = vars(builtins) | {"__import__": self._run_import_statement}

    def import_package(self) -> ModuleType:
        with _lock:
            self.activate()
            return import_module(self._name)

    def activate(self) -> None:
        """Make the package's name refer to this package."""
        with _lock:
            if (previous := _active_importers.get(self._name)) is self:
                return
            modules = {name: sys.modules.pop(name) for name in list(sys.modules) if self._owns(name)}
            if previous:
                previous._inactive_modules = modules
                sys.meta_path.remove(previous)
            sys.modules.update(self._inactive_modules)
            sys.meta_path.insert(0, self)
            _active_importers[self._name] = self

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not self._owns(name):
            return None
        stem = "/".join(name.split(".")[1:])
        for relative_path in (f"{stem}/__init__.py".lstrip("/"), f"{stem}.py"):
            if relative_path in self._sources:
                filename = str(self._directory / relative_path)
                loader = _SnapshotLoader(name, filename, self._sources[relative_path], self._builtins)
                return spec_from_file_location(name, filename, loader=loader)
        if any(relative_path.startswith(f"{stem}/") for relative_path in self._sources):
            namespace = ModuleSpec(name, None, is_package=True)
            namespace.submodule_search_locations = [str(self._directory / stem)]
            return namespace
        spec = PathFinder.find_spec(name, path)
        if spec and (spec.loader is None or isinstance(spec.loader, ExtensionFileLoader)):  # data, or compiled code
            return spec
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)  # or the next finder would run unhashed code

    def _owns(self, module_name: str) -> bool:
        return module_name.partition(".")[0] == self._name

    def _run_import_statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        if not (level or self._owns(name)):
            return builtins.__import__(name, globals, locals, fromlist, level)
        with _lock:
            self.activate()
            return builtins.__import__(name, globals, locals, fromlist, level)


class _SnapshotLoader(SourceFileLoader):
    """Loads a module from `source`, and neither reads nor writes bytecode."""

    def __init__(self, name: str, path: str, source: str, module_builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._source = source
        self._builtins = module_builtins

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        exec(_compile_source(self._source, self.path), vars(module))


def _compile_source(source: str, filename: str) -> CodeType:
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)  # for tracebacks
    return compile(source, filename, "exec", dont_inherit=True)


def _is_library(name: str) -> bool:
    """Return whether `name` is a module that this process needs, which an entry must not replace."""
    filename = getattr(sys.modules.get(name), "__file__", None) or ""
    is_installed = name not in _active_importers and filename.startswith(tuple(site.getsitepackages()))
    return is_installed or name in sys.stdlib_module_names or name == "rankbench"
