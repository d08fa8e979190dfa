"""Lazy loading of resources that threads share."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, overload


class locked_cached_property[T](cached_property[T]):
    """A `cached_property` that is computed once even if several threads access it concurrently."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        super().__init__(compute)
        self._lock = threading.RLock()

    @overload
    def __get__(self, instance: None, owner: type[Any] | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type[Any] | None = None) -> T: ...

    def __get__(self, instance: object, owner: type[Any] | None = None) -> Self | T:
        with self._lock:
            return super().__get__(instance, owner)
