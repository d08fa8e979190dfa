"""Batching of inference requests: each runs separately on the CPU, and concurrent ones are merged on a GPU."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import torch

from rankbench.errors import RankbenchError
from rankbench.inference.devices import split_devices, uses_dynamic_batching
from rankbench.inference.encoding import EncodedSequence

type Forward[T] = Callable[[list[EncodedSequence]], Sequence[T]]
type _Requests[T] = dict[Future[list[T]], Sequence[EncodedSequence]]

_CPU_BATCH_TOKENS = 512  # the activations of a batch then fit in one core's cache
_GPU_BATCH_TOKENS = 2**15


def create_batched_forward[T](
    model: Any, device: str, create_forward: Callable[[Any], Forward[T]]
) -> Callable[[Sequence[EncodedSequence]], list[T]]:
    """Return a thread-safe function for any number of inputs. `create_forward` gets a copy of `model` per device."""
    forwards = []
    for name in split_devices(device):
        replica = model if model.device == torch.empty(0, device=name).device else deepcopy(model).to(name)
        forwards.append(torch.inference_mode()(create_forward(replica)))
    if uses_dynamic_batching(device):
        return DynamicBatcher(forwards, _GPU_BATCH_TOKENS)
    return partial(forward_in_chunks, forwards[0], max_tokens=_CPU_BATCH_TOKENS)


def forward_in_chunks[T](forward: Forward[T], inputs: Sequence[EncodedSequence], max_tokens: int) -> list[T]:
    """Return the outputs in the order of `inputs`, computed in chunks of at most `max_tokens` padded tokens."""
    outputs: dict[int, T] = {}
    for chunk in split_into_chunks([len(sequence.ids) for sequence in inputs], max_tokens):
        outputs.update(zip(chunk, forward([inputs[index] for index in chunk]), strict=True))
    return [outputs[index] for index in range(len(inputs))]


def split_into_chunks(lengths: list[int], max_tokens: int) -> Iterator[list[int]]:
    """Yield indices grouped by length, so that a padded chunk has at most `max_tokens` tokens or one row."""
    chunk: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if chunk and (len(chunk) + 1) * lengths[index] > max_tokens:
            yield chunk
            chunk = []
        chunk.append(index)
    if chunk:
        yield chunk


@dataclass
class _ModelReplica[T]:
    """The model on one device. `max_tokens` is halved whenever a batch runs out of memory."""

    forward: Forward[T]
    max_tokens: int

    def run(self, inputs: Sequence[EncodedSequence]) -> list[T]:
        while True:
            try:
                return forward_in_chunks(self.forward, inputs, self.max_tokens)
            except torch.OutOfMemoryError as error:
                if self.max_tokens <= 1:
                    raise RankbenchError("The device is out of memory, and cannot fit even one text.") from error
            self.max_tokens //= 2


class DynamicBatcher[T]:
    """Merges concurrent requests: the first waiting thread that finds an idle replica runs all pending requests.

    No request waits for a batch to fill. Requests accumulate only while all replicas are busy.
    """

    def __init__(self, forwards: Sequence[Forward[T]], max_tokens: int) -> None:
        self._idle_replicas = [_ModelReplica(forward, max_tokens) for forward in forwards]
        self._pending_requests: _Requests[T] = {}
        self._condition = threading.Condition()

    def __call__(self, inputs: Sequence[EncodedSequence]) -> list[T]:
        future: Future[list[T]] = Future()
        with self._condition:
            self._pending_requests[future] = inputs
            self._condition.wait_for(lambda: self._idle_replicas or future not in self._pending_requests)
            requests: _Requests[T] = {}
            if future in self._pending_requests:  # no other thread has taken this request
                requests, self._pending_requests, replica = self._pending_requests, {}, self._idle_replicas.pop(0)
                self._condition.notify_all()
        if requests:
            self._run_requests(replica, requests)
        return future.result()

    def _run_requests(self, replica: _ModelReplica[T], requests: _Requests[T]) -> None:
        try:
            outputs = iter(replica.run([sequence for inputs in requests.values() for sequence in inputs]))
        except BaseException as error:
            for future in requests:
                future.set_exception(error)
        else:
            for future, inputs in requests.items():
                future.set_result(list(islice(outputs, len(inputs))))
        finally:
            with self._condition:
                self._idle_replicas.append(replica)
                self._condition.notify()
