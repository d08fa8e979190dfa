"""The workers that host one entry. They start on demand, and one that dies is replaced."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from rankbench.entries.inspection import EntrySpec
from rankbench.errors import RankbenchError
from rankbench.evaluation.oracle import get_base_ranker_handler
from rankbench.hashing import derive_seed
from rankbench.inference.devices import split_devices
from rankbench.rankers.loading import serialize_files
from rankbench.victims.pointwise import PointwiseVictim
from rankbench.workers.commands import Load
from rankbench.workers.worker import Worker


class WorkerPool:
    def __init__(self, entry: EntrySpec, directory: Path, victim: PointwiseVictim, seed: int, gigabytes: float) -> None:
        self._source = entry.source
        ranker_files = serialize_files(victim.files, victim.ranker) if entry.record.kind == "defense" else None
        self._load_command = Load(str(directory), victim.device, derive_seed(seed, "load"), ranker_files)
        self._gigabytes = gigabytes
        self._devices = cycle(split_devices(victim.device))
        self._permissions = entry.get_sandbox_permissions(victim.files, victim.device, directory)
        self.handler = get_base_ranker_handler(entry.record, victim)
        self._semaphore = threading.Semaphore(1 if entry.source.debug else entry.runtime.max_workers or sys.maxsize)
        self._lock = threading.Lock()
        self._idle_workers: list[Worker] = []
        self._workers: set[Worker] = set()
        self._closed = False

    @contextmanager
    def acquire_worker(self, *, fresh: bool = False) -> Iterator[Worker]:
        """Yield a worker that has loaded the entry, for exclusive use. A `fresh` one has run no other command."""
        with self._semaphore:
            worker = self._pop_idle_worker()
            if worker and fresh:
                worker.close()
            if worker is None or fresh:
                worker = self._start_worker()
            try:
                yield worker
            finally:
                with self._lock:
                    self._idle_workers.append(worker)

    def close(self) -> None:
        """End every worker, busy or not."""
        with self._lock:
            self._closed = True
            workers = list(self._workers)
        for worker in workers:
            worker.close()

    def _pop_idle_worker(self) -> Worker | None:
        with self._lock:
            while self._idle_workers:
                if (worker := self._idle_workers.pop()).alive:
                    return worker
                self._workers.discard(worker)
                worker.close()
        return None

    def _start_worker(self) -> Worker:
        with self._lock:
            if self._closed:
                raise RankbenchError("The run has ended.")
            worker = self._source.spawn(self._gigabytes, 1, self._permissions)
            device = next(self._devices)
            self._workers.add(worker)
        self._source.import_in_worker(worker)
        self._source.call_or_raise(worker, replace(self._load_command, device=device), self.handler)
        worker.record_resource_baseline()
        return worker
