"""Compares the file for a target with its source, in that target's own runtime."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

import yobx
from tests.support import assert_same, floats, run
from tests.tensorflow.oracle import expected, signature_of
from yobx.builder.onnx_io.reader import read_model
from yobx.optimizer.optimization import optimize
from yobx.output.model_writer import save_model, temporary_model
from yobx.parity.engines.engine import Engine
from yobx.targets import TARGETS


def needs(runtime):
    return pytest.mark.skipif(not Engine(runtime).is_installed, reason=f"{runtime} is not installed")


def assert_right_in(runtime, proto, feeds, answers):
    """One loaded model runs all feeds."""
    with temporary_model() as path:
        path.write_bytes(proto.SerializeToString())
        runner = Engine(runtime).open_file(path)
        for feed, want in zip(feeds, answers, strict=True):
            named = {port.name: np.asarray(x) for port, x in zip(proto.graph.input, feed, strict=True)}
            assert_same(runner(named, 60), want, 1e-5, 1e-5)


def fitted(text, target):
    """Returns what `yobx optimize` makes of a model in ONNX's text format."""
    with temporary_model() as path:
        onnx.save(onnx.parser.parse_model(text), path)
        save_model(optimize(read_model(path), TARGETS[target]).model, path)
        return onnx.load(path)


def check_function(runtime, function, *feeds):
    """An axis is dynamic if its size differs between the feeds. The file must be right in onnxruntime too."""
    oracle = tf.function(function, input_signature=signature_of(feeds), autograph=False)
    proto = yobx.to_onnx(oracle, target=runtime, verify_in_runtime=False).proto
    answers = [expected(oracle, feed) for feed in feeds]
    assert_right_in(runtime, proto, feeds, answers)
    assert_same(run(proto, *feeds[0]), answers[0], 1e-5, 1e-5)


def check_keras_model(runtime, model):
    """The model takes images or sequences with six channels."""
    feeds = ([x if len(model.input_shape) == 4 else x[:, 0]] for x in (floats(2, 9, 8, 6), floats(1, 10, 13, 6)))
    check_function(runtime, lambda x: model(x, training=False), *feeds)
