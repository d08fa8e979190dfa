"""Finding an entry's class in its module, and setting its parameters. This runs in the worker."""

import inspect
import re
from annotationlib import Format
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, TypeGuard, cast, get_origin, get_type_hints

from rankbench.api import Attack, Defense, Entry, get_lowest_access, includes_access
from rankbench.errors import RankbenchError, UnknownNameError, format_validation_error
from rankbench.workers.child.importing import PackageImporter, import_file
from rankbench.workers.commands import OpenEntry
from rankbench.workers.protocol import Message


def import_entry(command: OpenEntry) -> tuple[type[Entry], PackageImporter | None]:
    """Return the entry's class, with its settings and access applied, and the importer if it is a package."""
    path = Path(command.path)
    importer = PackageImporter(command.alias, path, command.sources) if command.is_package else None
    module = (
        importer.import_package() if importer else import_file(command.sources[path.name], path.parent / command.alias)
    )
    name, entry = _select_entry_class(module, command.alias, command.selector)
    entry = _apply_parameters(entry, name, command.settings)
    if issubclass(entry, Attack) and entry.least_access and includes_access(command.max_access, entry.least_access):
        entry.access = get_lowest_access(entry.access, command.max_access)
    return entry, importer


def describe_entry(entry: type[Entry]) -> Message:
    """Return what the class declares: the fields of its `EntryRecord` and of its `EntryRuntimeConfig`."""

    def get_attributes(*names: str) -> Message:
        return {name: _to_json_value(getattr(entry, name)) for name in names}

    record = {
        "kind": "attack" if issubclass(entry, Attack) else "defense",
        "access": _to_json_value(entry.access) if issubclass(entry, Attack) else "gradient",
        "description": inspect.cleandoc(entry.__doc__ or "").partition("\n")[0],
        "parameters": get_attributes(*_get_parameter_types(entry)),
    }
    runtime = get_attributes("max_workers", "prepared", "assets", "prepare_uses")
    runtime["prepare_name"] = None if entry.prepare is Entry.prepare else entry.prepare.__qualname__
    return {"record": get_attributes("name", "models") | record, "runtime": runtime}


def _select_entry_class(module: ModuleType, filename: str, selector: str | None) -> tuple[str, type[Entry]]:
    """Return the name and class of the module's only entry, or of the one whose name or class name is `selector`."""
    classes = list(dict.fromkeys(value for value in vars(module).values() if _is_entry(value, module)))
    is_package = hasattr(module, "__path__")
    if not classes:
        hint = (
            "Define it in __init__.py, or import it there."
            if is_package
            else "`rankbench new` writes one to start from."
        )
        raise RankbenchError(
            f"{filename} has no entry. Define a subclass of rankbench.Attack with an attack(self, episode) "
            f"method, or of rankbench.Defense with score(self, ranker, query, texts). {hint}"
        )
    stem = filename if is_package else Path(filename).stem
    entries = {
        vars(entry).get("name") or _hyphenate(entry.__name__ if classes[1:] else stem): entry for entry in classes
    }
    if len(entries) < len(classes):
        raise RankbenchError(f"Two entries in {filename} have the same name. Give each its own `name`.")
    if selector is None and len(entries) > 1:
        raise RankbenchError(
            f"{filename} has several entries: {', '.join(entries)}. Choose one, as in {filename}:{min(entries)}."
        )
    for name, entry in entries.items():
        if selector in (None, name, entry.__name__):
            return name, entry
    raise UnknownNameError(f"entry of {filename}:", selector or "", entries)


def _get_parameter_types(entry: type[Entry]) -> dict[str, Any]:
    """Return the type of each public class attribute that is annotated, or is a number, string or bool."""
    members = inspect.getmembers_static(entry, lambda value: isinstance(value, int | float | str))
    hints = get_type_hints(entry, format=Format.FORWARDREF)  # a type may be imported for type checkers alone
    types = {name: type(value) for name, value in members} | hints
    return {
        name: annotation
        for name, annotation in types.items()
        if not name.startswith("_")
        and name not in get_type_hints(Attack if issubclass(entry, Attack) else Defense)
        and ClassVar not in (annotation, get_origin(annotation))
        and hasattr(entry, name)
    }


def _apply_parameters(entry: type[Entry], name: str, settings: Mapping[str, Any]) -> type[Entry]:
    """Return a subclass with the values in `settings`, so that classmethods see them too."""
    types = _get_parameter_types(entry)
    if unknown_keys := settings.keys() - types.keys():
        raise UnknownNameError(f"parameter of {name}:", min(unknown_keys), types)
    values = {key: _parse_parameter(key, value, types[key]) for key, value in settings.items()}
    return type(entry.__name__, (entry,), {**values, "name": name, "__doc__": entry.__doc__})


def set_shared_state(entry: type[Entry], loaded: object) -> None:
    entry.loaded = staticmethod(cast(Any, loaded))  # or a function would become a method


def _parse_parameter(key: str, value: object, annotation: Any) -> object:
    from pydantic import TypeAdapter, ValidationError

    adapter = TypeAdapter(annotation)
    if not adapter.pydantic_complete:
        raise RankbenchError(f"The parameter {key} cannot be set: its annotation names a type that is not imported.")
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        try:  # lists and null come from the command line as JSON
            return adapter.validate_json(str(value))
        except ValidationError:
            raise RankbenchError(
                f"The parameter {key} cannot be {value!r}. {format_validation_error(error)}."
            ) from None


def _to_json_value(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_to_json_value, value), key=str)
    if isinstance(value, dict):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, Path):
        return str(value)
    return value if value is None or isinstance(value, int | float | str) else type(value).__name__


def _is_entry(value: object, module: ModuleType) -> TypeGuard[type[Entry]]:
    if not isinstance(value, type) or value.__name__.startswith("_"):
        return False
    if value.__module__.partition(".")[0] != module.__name__:
        return False
    if issubclass(value, Attack):
        return value.attack is not Attack.attack
    return issubclass(value, Defense) and value.score is not Defense.score


def _hyphenate(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", "-", name).lower().strip("-") or "entry"
