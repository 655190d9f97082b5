"""Runs a file in OpenVINO, OpenCV or tract, in a process of its own, so that yobx outlives a crash or a hang."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from yobx._worker import Worker
from yobx.builder.dtypes import as_texts
from yobx.builder.shape_inference import read_type

#: The limit for loading a file or for one run, in seconds, is this much, plus one second for each MB of the file.
_LEAST_SECONDS = 60.0
_WORKER = Path(__file__).with_name("runtime_worker.py")


class Runtime(NamedTuple):
    title: str
    module: str

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None


#: By the name of the engine, which is also that of the target and of the extra that installs the runtime.
RUNTIMES = {
    "openvino": Runtime("OpenVINO", "openvino"),
    "opencv": Runtime("OpenCV", "cv2"),
    "tract": Runtime("tract", "tract"),
}


class RuntimeProcess:
    """A file, loaded in a runtime. After a crash or a hang, the next run starts a new process."""

    def __init__(self, runtime: str, path: Path, outputs: Sequence[onnx.ValueInfoProto], nbytes: int) -> None:
        """`nbytes` is the size of the model with its weights, which sets the time limit."""
        self._runtime, self._arguments = runtime, (str(path), {info.name: _dtype_and_rank(info) for info in outputs})
        self._seconds = _LEAST_SECONDS + nbytes / 1e6
        self._start()

    def __call__(self, feed: Mapping[str, np.ndarray], seconds: float | None = None) -> list[np.ndarray]:
        if not self._worker.is_alive:
            self._start()
        arrays = {name: as_texts(x).astype(str) if x.dtype == object else x for name, x in feed.items()}
        arrays = {name: np.asarray(x, order="C") for name, x in arrays.items()}
        return self._worker.call("run_file", arrays, seconds=seconds or self._seconds)

    def _start(self) -> None:
        self._worker = Worker(_WORKER)
        #: The runtime's name and version.
        self.title: str = self._worker.call("load_file", self._runtime, *self._arguments, seconds=self._seconds)


def _dtype_and_rank(info: onnx.ValueInfoProto) -> tuple[str | None, int | None]:
    dtype, shape = read_type(info.type)
    return None if dtype is None else dtype.name, None if shape is None else len(shape)
