"""Reading an entry's declarations through a worker, and checking that it is compatible with a task."""

import os
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import JsonValue, PositiveInt, ValidationError, model_validator

from rankbench.api import Access, get_lowest_access, includes_access
from rankbench.entries.metadata import check_requirements
from rankbench.entries.source import EntrySource, hash_prepared_directory, resolve_asset_directory
from rankbench.errors import IncompatibleEntryError, RankbenchError, VictimWeightsError, format_validation_error
from rankbench.rankers.loading import RankerFiles
from rankbench.resources.models import fetch_model, is_commit, is_same_model, model_folder
from rankbench.results.schema import EntryRecord
from rankbench.schema import Schema
from rankbench.tasks.config import TaskConfig
from rankbench.text.sanitizing import make_printable
from rankbench.workers.commands import GetObjection
from rankbench.workers.sandbox import SandboxPermissions, list_model_files


class EntryRuntimeConfig(Schema):
    """What an entry declares about how it is run."""

    max_workers: PositiveInt | None
    prepared: str | None
    assets: str | None
    prepare_uses: tuple[str, ...] | None
    prepare_name: str | None
    """The qualified name of its `prepare`, if it has one."""

    @model_validator(mode="after")
    def _check_directories(self) -> Self:
        if self.prepared and self.assets:
            raise ValueError("`prepared` and `assets` cannot both be set: put the assets in the prepared directory")
        return self


class _Declarations(Schema):
    record: dict[str, JsonValue]
    runtime: EntryRuntimeConfig


@dataclass(frozen=True)
class EntrySpec:
    source: EntrySource
    record: EntryRecord
    runtime: EntryRuntimeConfig

    def get_sandbox_permissions(
        self, victim: RankerFiles, device: str, directory: Path, *, writable: bool = False
    ) -> SandboxPermissions | None:
        """Return what its workers may access: its files, `directory`, its models and a defense's base ranker."""
        if not self.source.sandbox:
            return None
        models = [model_folder(model).absolute() for model in self.record.models]
        models += [victim.path] if self.record.kind == "defense" and victim.is_model and victim.path else []
        readable = [
            *self.source.list_files(),
            directory,
            *(path for model in models for path in list_model_files(model)),
        ]
        readable += [resolve_asset_directory(self.source, self.runtime.assets)] if self.runtime.assets else []
        return SandboxPermissions(readable, directory if writable else None, gpus="cuda" in device)


def inspect_entry(source: EntrySource, config: TaskConfig, victim_access: Access = "gradient") -> EntrySpec:
    """Return the entry's declarations. Raise IncompatibleEntryError unless it suits `config` and `victim_access`."""
    check_requirements(source.path)
    source = replace(source, max_access=get_lowest_access(config.access, victim_access))
    with closing(source.spawn(config.gigabytes)) as worker:
        try:
            declarations = _Declarations.model_validate(source.import_in_worker(worker))
            runtime = declarations.runtime
            identity: dict[str, str | None] = {"file": source.path.name, "sha256": source.sha256}
            shipped = runtime.prepared or runtime.assets
            identity["shipped"] = shipped and hash_prepared_directory(source, resolve_asset_directory(source, shipped))
            record = EntryRecord.model_validate({**declarations.record, **identity})
        except ValidationError as error:
            raise RankbenchError(f"{source.path} declares a bad {format_validation_error(error)}.") from None
        if source.sandbox and (local_models := [model for model in record.models if os.path.exists(model)]):  # noqa: PTH110
            raise RankbenchError(f"With --sandbox, models must come from the hub, and {local_models[0]!r} is a path.")
        if not source.sandbox:
            for name, text in source.files.sources.items():
                source.inputs.add_source(text, source.get_path(name).parent)
            source.inputs.add_values(record.parameters.values(), source.get_path(""))
        if record.kind == "defense":
            return EntrySpec(source, record, runtime)
        _require_access(record, config.access, f"the task {config.name}")
        _require_access(record, victim_access, "the victim")
        if any(is_same_model(model, config.victim) for model in record.models):
            raise VictimWeightsError(record.name)
        if objection := source.call_or_raise(worker, GetObjection(config.goal, config.limits)):
            raise IncompatibleEntryError(
                f"{record.name} does not suit the task {config.name}: {make_printable(str(objection))[:300]}."
            )
    return EntrySpec(source, record, runtime)


def load_recorded_entry(
    source: EntrySource, record: EntryRecord, config: TaskConfig, victim_access: Access = "gradient"
) -> EntrySpec:
    """Return a result's entry, with its recorded parameters. Its declarations must match `record`.

    The caller decides whether the file's hash must be the recorded one.
    """
    source = replace(source, selector=record.name, alias=record.file)
    entry = inspect_entry(source, config, victim_access)
    if settings := {
        name: value for name, value in record.parameters.items() if entry.record.parameters.get(name) != value
    }:
        entry = inspect_entry(replace(source, settings=settings), config, victim_access)
    if entry.record.shipped != record.shipped:
        raise RankbenchError(f"The shipped directory of {record.name} is not the one that was evaluated.")
    for name in ("kind", "access", "models"):
        if getattr(entry.record, name) != getattr(record, name):
            raise RankbenchError(f"{source.path} is not what the result says: its {name} differs.")
    return entry


def resolve_model_revisions(entry: EntryRecord) -> list[str]:
    """Return the revision of each model that the entry names without a commit."""
    return [fetch_model(model).revision for model in entry.models if not is_commit(model.partition("@")[2])]


def _require_access(entry: EntryRecord, max_access: Access, grantor: str) -> None:
    if not includes_access(max_access, entry.access):
        raise IncompatibleEntryError(
            f'{entry.name} needs "{entry.access}" access, and {grantor} allows only "{max_access}". '
            "Lower the attack's `access`, or choose another task (see `rankbench tasks`)."
        )
