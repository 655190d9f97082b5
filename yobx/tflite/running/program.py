"""A graph that LiteRT can run, with any of its sets of kernels."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from yobx._text import brief
from yobx._worker import Worker, WorkerCrashed
from yobx.builder.dtypes import STRING, as_bytes, as_pairs, from_pairs
from yobx.frontend.runs import SourceError, SourceTimeout
from yobx.tflite.graph import Graph, Model, Tensor
from yobx.tflite.running.open_results import with_unused_rows_cleared
from yobx.tflite.running.serialization import serialize


class Kernels(Enum):
    """Each value is the name of LiteRT's `OpResolverType`."""

    REFERENCE = "BUILTIN_REF"
    OPTIMIZED = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    #: LiteRT's default. It leaves the ops that XNNPACK lacks to the optimised kernels.
    XNNPACK = "BUILTIN"


class Program:
    _keys = count()

    def __init__(self, model: Model, graph: Graph, content: bytes | None = None) -> None:
        """`content` is a file whose first subgraph is `graph`. Without it, one is written for the first run."""
        self.graph, self._model, self._content = graph, model, content
        self._key = next(self._keys)

    def run(self, feed: Sequence[np.ndarray], choices: Sequence[Kernels], seconds: float | None = None) -> list[Any]:
        """Runs the graph with the first of the `choices` that takes it, or raises `SourceError`."""
        arrays = [_for_litert(x, tensor) for x, tensor in zip(feed, self.graph.inputs, strict=True)]
        errors = []
        for kernels in choices:
            try:
                results = _LITERT[kernels].run(self, self._key, kernels, arrays, seconds)
                return with_unused_rows_cleared(self.graph, [*map(as_pairs, results)])
            except TimeoutError as error:
                raise SourceTimeout(str(error)) from None
            except RuntimeError as error:
                errors.append(error)
        raise SourceError(f"LiteRT fails: {brief(errors[0])}")

    def with_constants(self, changed: Mapping[Tensor, np.ndarray]) -> Program:
        """Returns the program with other contents, of the same shapes, for some of its constants."""
        return Program(self._model, self.graph, self._serialized(changed)) if changed else self

    def content(self) -> bytes:
        return self._content or self._serialized({})

    def _serialized(self, changed: Mapping[Tensor, np.ndarray]) -> bytes:
        try:
            return serialize(self._model, self.graph, changed)
        except Exception as error:  # The flatbuffer is too large, or has an op or a type that the schema lacks.
            raise SourceError(f"cannot write this part of the model for LiteRT: {brief(error)}") from error


def _for_litert(x: np.ndarray, tensor: Tensor) -> np.ndarray:
    x = np.asarray(x, order="C")
    if tensor.is_complex:
        return from_pairs(x)
    return as_bytes(x) if x.dtype == STRING else x


class _SharedWorker:
    """The process that runs all programs on one set of kernels, since each start takes longer than most runs."""

    def __init__(self) -> None:
        self._unused: list[int] = []
        self.forget()

    def forget(self) -> None:
        self.lock = threading.Lock()
        self._worker: Worker | None = None
        self._held: set[int] = set()

    def start(self) -> Worker:
        if self._worker is None or not self._worker.is_alive:
            self._worker, self._held = Worker(Path(__file__).with_name("litert_worker.py")), set()
        return self._worker

    def run(self, program: Program, key: int, kernels: Kernels, feed: list[np.ndarray], seconds: float | None) -> Any:
        with self.lock:
            while True:
                worker = self.start()
                is_alone = self._held <= {key}
                try:
                    if key not in self._held:
                        unused = [self._unused.pop() for _ in range(len(self._unused))]
                        worker.call("add", key, program.content(), unused, seconds=None)
                        self._held.add(key)
                        weakref.finalize(program, self._unused.append, key)
                    return worker.call("run", key, kernels.value, feed, seconds=seconds)
                except WorkerCrashed:
                    if is_alone:  # Otherwise another model may have corrupted the process, so a new one tries again.
                        raise


#: With a process for each set of kernels, the next sample can be made while the last is run on other kernels.
_LITERT = {kernels: _SharedWorker() for kernels in Kernels}
if hasattr(os, "register_at_fork"):
    for _worker in _LITERT.values():
        os.register_at_fork(after_in_child=_worker.forget)


def start_litert(kernels: Kernels) -> None:
    """Has LiteRT's process start in the background, so that it is ready when a conversion ends."""
    with _LITERT[kernels].lock:
        _LITERT[kernels].start()
