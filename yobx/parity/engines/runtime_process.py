"""Runs a file in OpenVINO, OpenCV or tract, in a process of its own, so that yobx outlives a crash or a hang."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from yobx._timeouts import stopping_after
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
        if not self._stop.alive:
            self._start()
        arrays = {name: as_texts(x).astype(str) if x.dtype == object else x for name, x in feed.items()}
        return self._ask({name: np.asarray(x, order="C") for name, x in arrays.items()}, seconds or self._seconds)

    def _start(self) -> None:
        # The worker looks for the runtime where this process would, and -P keeps the worker's folder off that path.
        search_path = os.pathsep.join(entry for entry in map(str, sys.path) if entry)
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(_WORKER), self._runtime],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={
                **os.environ,
                "PYTHONPATH": search_path,
                "RUST_BACKTRACE": "0",
            },  # tract puts backtraces in its errors.
        )
        self._stop = weakref.finalize(self, _end, self._process)
        #: The runtime's name and version.
        self.title: str = self._ask(self._arguments, self._seconds)

    def _ask(self, request: object, seconds: float) -> Any:
        process = self._process
        assert process.stdin is not None and process.stdout is not None
        try:
            with stopping_after(seconds, process.kill):
                pickle.dump(request, process.stdin)
                process.stdin.flush()
                result, message = pickle.load(process.stdout)
        except BaseException as error:
            self._stop()
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError) and not isinstance(error, TimeoutError):
                raise RuntimeError(f"it crashed, with exit status {process.returncode}") from None
            raise
        if message is not None:
            raise RuntimeError(message)
        return result


def _dtype_and_rank(info: onnx.ValueInfoProto) -> tuple[str | None, int | None]:
    dtype, shape = read_type(info.type)
    return None if dtype is None else dtype.name, None if shape is None else len(shape)


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(OSError), process:  # Leaving the block closes the pipes, and waits.
        pass
