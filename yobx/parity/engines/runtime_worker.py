"""Holds one model in OpenVINO, OpenCV or tract. A `Worker` calls `load_file` once, and then `run_file`."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

Feed = dict[str, np.ndarray]
#: The name of the dtype and the rank that the file declares for each output.
Outputs = dict[str, tuple[str | None, int | None]]
#: A loader takes the file's path and its outputs. It returns the runtime's name and version, and a
#: function that runs the file.
Loaded = tuple[str, Callable[[Feed], list[np.ndarray]]]


def load_in_openvino(path: str, outputs: Outputs) -> Loaded:
    # Importing OpenVINO reports to Intel through this package. Without the package, OpenVINO uses a stub.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    # By default OpenVINO computes in half precision on the CPUs that have it.
    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def run(feed: Feed) -> list[np.ndarray]:
        # OpenVINO drops an input that is not used. It may also rename one, which it would then take for zeros.
        inputs = [feed[min(port.names & feed.keys(), default=port.any_name)] for port in model.inputs]
        return list(model(inputs).to_tuple())

    return f"OpenVINO {openvino.__version__.partition('-')[0]}", run


def load_in_opencv(path: str, outputs: Outputs) -> Loaded:
    import cv2

    net, is_old = cv2.dnn.readNetFromONNX(path), cv2.getVersionMajor() < 5

    def run(feed: Feed) -> list[np.ndarray]:
        for name, x in feed.items():
            net.setInput(x.astype(np.float32) if is_old and x.dtype == bool else x, name)
        results = net.forward(list(outputs))
        return list(map(as_declared, results, outputs.values()) if is_old else results)

    def as_declared(y: np.ndarray, declared: tuple[str | None, int | None]) -> np.ndarray:
        """OpenCV 4 returns each result as float32, and a scalar or a vector as a matrix."""
        dtype, rank = declared
        if rank in (0, 1) and y.size == max(y.shape) ** rank:
            y = y.reshape([-1] * rank)
        return y.astype(dtype) if dtype and np.array_equal(y, y.astype(dtype)) else y

    return f"OpenCV {cv2.__version__}", run


def load_in_tract(path: str, outputs: Outputs) -> Loaded:
    """tract compiles a model for the sizes of its inputs, so loading only parses a file whose sizes are dynamic."""
    import tract

    parsed = tract.onnx().load(path)
    names = [parsed.input_name(index) for index in range(parsed.input_count())]

    @lru_cache(maxsize=1)
    def compiled_for(*facts: str) -> Any:
        model = tract.onnx().load(path)
        for index, fact in enumerate(facts):
            model.set_input_fact(index, fact)
        for index in range(model.output_count()):
            model.set_output_fact(index, None)
        return model.into_model().into_runnable()

    def fact_of(x: np.ndarray) -> str:
        return ",".join([*map(str, x.shape), "bool" if x.dtype == bool else f"{x.dtype.kind}{8 * x.itemsize}"])

    def run(feed: Feed) -> list[np.ndarray]:
        inputs = [feed[name] for name in names]
        return [y.to_numpy() for y in compiled_for(*map(fact_of, inputs)).run(inputs)]

    declared = [str(parsed.input_fact(index)).lower() for index in range(len(names))]
    if all(re.fullmatch(r"(\d+,)*\w+", fact) for fact in declared):
        compiled_for(*declared)
    return f"tract {tract.version()}", run


_LOADERS = {"openvino": load_in_openvino, "opencv": load_in_opencv, "tract": load_in_tract}
_run: Callable[[Feed], list[np.ndarray]]


def load_file(runtime: str, path: str, outputs: Outputs) -> str:
    """Returns the runtime's name and version."""
    global _run
    title, _run = _LOADERS[runtime](path, outputs)
    return title


def run_file(feed: Feed) -> list[np.ndarray]:
    return _run(feed)
