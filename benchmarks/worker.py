"""One measurement in a process of its own: `python -m benchmarks.worker TOOL MODEL FOLDER`. Linux with glibc only."""

from __future__ import annotations

import ctypes
import gc
import json
import re
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path

import keras
import onnxruntime
import tensorflow as tf

from benchmarks.models import build
from benchmarks.subjects import Subject

PEER_OPSET = 18


def converter(tool: str) -> Callable[[Subject, Path], object]:
    """Imports the tool, so that the measurement does not."""
    if tool == "tracing":
        return lambda subject, path: tf.function(subject.call).get_concrete_function(*subject.signature)
    if tool == "yobx":
        import yobx._api
        import yobx.keras.loader

        return lambda subject, path: yobx.to_onnx(subject.source, subject.signature).save(path)
    import tf2onnx

    def from_function(subject: Subject, path: Path) -> None:
        function = tf.function(subject.call)
        tf2onnx.convert.from_function(function, subject.signature, opset=PEER_OPSET, output_path=str(path))

    return from_function if tool == "tf2onnx" else peer_from_saved_model


def peer_from_saved_model(
    subject: Subject, path: Path, signature: list[tf.TensorSpec] | None = None, opset: int = PEER_OPSET
) -> None:
    function = tf.function(subject.call, input_signature=signature or subject.signature)
    archive = keras.export.ExportArchive()
    if isinstance(subject.source, keras.Model):
        archive.track(subject.source)
    archive.add_endpoint("serve", function)
    archive.write_out(saved := str(path.with_name("saved_model")))
    sys.argv[1:] = ["--saved-model", saved, "--output", str(path), "--opset", str(opset)]
    runpy.run_module("tf2onnx.convert", run_name="__main__")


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
        written = sum(file.stat().st_size for file in path.parent.glob("model.onnx*"))
        result |= {"file_bytes": written, "loads": loads(path)}
    Path(folder, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
