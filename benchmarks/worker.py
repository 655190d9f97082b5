"""One measurement in a process of its own: `python -m benchmarks.worker TOOL MODEL FOLDER`. Linux with glibc only."""

from __future__ import annotations

import ctypes
import gc
import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import onnxruntime
import tensorflow as tf

from benchmarks.models import Subject, build


def converter(tool: str) -> Callable[[Subject, Path], object]:
    """Imports the tool, so that the measurement does not."""
    if tool == "tracing":
        return lambda subject, path: tf.function(subject.call).get_concrete_function(*subject.signature)
    if tool == "yobx":
        import yobx.tensorflow.frontend

        return lambda subject, path: yobx.to_onnx(subject.model, subject.signature).save(path)
    import tf2onnx

    def convert(subject: Subject, path: Path) -> None:
        tf2onnx.convert.from_function(tf.function(subject.call), subject.signature, opset=18, output_path=str(path))

    return convert


def memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def loads(path: Path) -> bool:
    try:
        onnxruntime.InferenceSession(str(path))
    except Exception:
        return False
    return True


def main(tool: str, name: str, folder: str) -> None:
    convert, subject, path = converter(tool), build(name), Path(folder, "model.onnx")
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or what building the model freed would absorb the conversion's memory.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = memory("VmRSS"), time.perf_counter()
    convert(subject, path)
    result = {"seconds": time.perf_counter() - start, "extra_bytes": memory("VmHWM") - before}
    if path.exists():
        result |= {"file_bytes": path.stat().st_size, "loads": loads(path)}
    Path(folder, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
