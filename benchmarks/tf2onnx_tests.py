"""Runs the models of tf2onnx's own tests through `yobx.tf2onnx`, with static and with unknown sizes.

    python -m benchmarks.tf2onnx_tests [PART_OF_A_NAME ...]

It downloads the source release of the installed tf2onnx, and replaces the method through which those tests convert.
A test counts if TensorFlow runs its models. Each keeps its tolerance, but not its checks on the nodes of the file.
"""

from __future__ import annotations

import argparse
import importlib
import os
import subprocess
import sys
import tarfile
import tempfile
import unittest
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx

from yobx import tf2onnx
from yobx._text import brief
from yobx.cli.summaries import print_table
from yobx.parity.engines.onnxruntime_sessions import open_session, run_session

_TOPICS = ("backend", "cond", "const_fold", "loops", "gru", "lstm", "stacked_lstm", "custom_rnncell", "string_ops")
#: The tests read these when they are imported.
_SETTINGS = {"TF_USE_LEGACY_KERAS": "1", "TF2ONNX_TEST_OPSET": "18"}
_Feed = dict[str, np.ndarray]
#: TensorFlow's results, and the function that converts the model.
_Case = tuple[list[np.ndarray], Callable[[], tuple[onnx.ModelProto, Any]]]


def _download_tests(folder: Path) -> Path:
    download = ["download", "--quiet", "--no-deps", "--no-binary=tf2onnx", f"tf2onnx=={version('tf2onnx')}"]
    subprocess.run([sys.executable, "-m", "pip", *download], cwd=folder, check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    return next(folder.glob("*/tests"))


def _specs(feed: _Feed, is_static: bool) -> list[Any]:
    import tensorflow as tf

    shapes = {name: np.shape(x) if is_static else [None] * np.ndim(x) for name, x in feed.items()}
    return [tf.TensorSpec(shapes[name], x.dtype, name.removesuffix(":0")) for name, x in feed.items()]


def _function_case(model: Any, feed: _Feed, is_static: bool) -> _Case:
    import tensorflow as tf

    function, specs = tf.function(model), _specs(feed, is_static)
    tensors = list(map(tf.constant, feed.values()))
    model(*tensors)  # Recurrent cells make their variables in an eager call.
    results = function.get_concrete_function(*specs)(*tensors)
    return [y.numpy() for y in tf.nest.flatten(results)], partial(tf2onnx.convert.from_function, function, specs)


def _graph_case(session: Any, model: Any, feed: _Feed, outputs: list[str], specs: list[Any]) -> _Case:
    import tensorflow.compat.v1 as v1

    model(*(v1.placeholder(spec.dtype, spec.shape, spec.name) for spec in specs))
    session.run([v1.global_variables_initializer(), v1.tables_initializer()])
    nodes = [name.partition(":")[0] for name in outputs]
    graph = v1.graph_util.convert_variables_to_constants(session, session.graph_def, nodes)
    used = [f"{node.name}:0" for node in graph.node if f"{node.name}:0" in feed]
    convert = partial(tf2onnx.convert.from_graph_def, graph, input_names=used, output_names=outputs)
    return session.run(outputs, feed), convert


def _compare(got: np.ndarray, want: Any, options: dict[str, Any]) -> None:
    want = np.asarray(want, object if isinstance(want, bytes) else None)
    if want.dtype == object:
        assert got.shape == want.shape and [x.encode() for x in got.flat] == list(want.flat), "other strings"
        return
    if want.dtype.kind == "c":
        want = np.stack([want.real, want.imag], -1)
    assert got.dtype == want.dtype, f"{got.dtype} instead of {want.dtype}"
    assert got.shape == want.shape or not options.get("check_shape", True), f"{got.shape} instead of {want.shape}"
    if limit := options.get("mtol"):
        got, want = np.clip(got, -limit, limit), np.clip(want, -limit, limit)
    if options.get("check_value", True):
        np.testing.assert_allclose(got, want, options.get("rtol", 1e-7), options.get("atol", 1e-5))


def _faults(case: _Case, feed: _Feed, options: dict[str, Any]) -> list[str]:
    expected, convert = case
    try:
        proto = convert()[0]
        given = {name.removesuffix(":0"): np.asarray(x) for name, x in feed.items()}
        inputs = {port.name: given[port.name.removesuffix(":0")] for port in proto.graph.input}
        for got, want in zip(run_session(open_session(proto.SerializeToString()), inputs), expected, strict=True):
            _compare(got, want, options)
    except Exception as error:
        return [f"{type(error).__name__}: {brief(error, 160)}"]
    return []


class _Tally:
    def __init__(self) -> None:
        #: The faults of each test that counts, with static sizes (True) and with unknown ones (False).
        self.faults: dict[bool, dict[str, list[str]]] = {True: {}, False: {}}

    def run_case(self, test: Any, model: Any, feed: _Feed, _: Any, outputs: list[str], **options: Any) -> None:
        import tensorflow.compat.v1 as v1

        has_placeholders = options.get("premade_placeholders", False)
        for is_static in (True,) if has_placeholders else (True, False):
            with suppress(Exception):  # TensorFlow itself fails, so the case does not count.
                if options.get("as_session"):
                    with v1.Graph().as_default(), v1.Session() as session:
                        specs = [] if has_placeholders else _specs(feed, is_static)
                        faults = _faults(_graph_case(session, model, feed, outputs, specs), feed, options)
                else:
                    faults = _faults(_function_case(model, feed, is_static), feed, options)
                self.faults[is_static].setdefault(test.id(), []).extend(faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    loader, tally = unittest.TestLoader(), _Tally()
    loader.testNamePatterns = [f"*{name}*" for name in parser.parse_args().names] or None
    os.environ.update(_SETTINGS)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        sys.path.insert(0, str(_download_tests(Path(folder))))
        sys.argv[1:] = []  # The tests parse it too.
        base = importlib.import_module("backend_test_base").Tf2OnnxBackendTestBase
        with patch.object(base, "run_test_case", lambda *args, **options: tally.run_case(*args, **options)):
            loader.loadTestsFromNames(f"test_{topic}" for topic in _TOPICS).run(unittest.TestResult())
    rows = []
    for is_static, tests in tally.faults.items():
        sizes, failed = "static" if is_static else "unknown", {name: x for name, x in tests.items() if x}
        for name, faults in failed.items():
            print(f"{name}, {sizes} sizes: {faults[0]}")
        rows.append([sizes, str(len(tests)), str(len(tests) - len(failed))])
    print_table(["Sizes", "Tests", "Right"], rows)


if __name__ == "__main__":
    main()
