"""The base class of attacks and defenses."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from rankbench.api.setup import Setup


class Entry:
    """An attack or a defense. An annotated class attribute that is not a `ClassVar` is a parameter for `--set`."""

    name: ClassVar[str]
    """The name in results. It defaults to the file's name, or to the class's if the file has several entries."""
    models: ClassVar[Sequence[str]] = ()
    """The pretrained models that the entry loads, each as `name` or `name@revision`."""
    max_workers: ClassVar[int | None] = None
    """The maximum number of worker processes that run the entry concurrently."""
    prepared: ClassVar[str | None] = None
    """A directory, relative to the entry's file, that replaces the output of `prepare`. Results record its hash."""
    assets: ClassVar[str | None] = None
    """An alternative to `prepared`: a directory that the entry reads directly. Results record its hash."""
    prepare_uses: ClassVar[Sequence[str] | None] = None
    """The parameters that `prepare` reads, including "goal", "limits" and "thresholds" if it reads them.

    Entries of one file that have equal values for these share the output of `prepare`.
    """
    loaded: ClassVar[Any] = None
    """The return value of `load`."""

    def prepare(self, setup: Setup) -> None:
        """Train on `setup.pool` and write the output to `setup.folder`. This runs once, before the episodes."""

    @classmethod
    def load(cls, folder: Path, device: str) -> Any:
        """Return the state that all episodes of one worker share, which they read as `self.loaded`.

        Args:
            folder: The read-only output directory of `prepare`.
            device: The torch device to load models on.
        """
        return None
