"""Verifies a source against the conversion of another function, which stands for a right or a wrong file."""

import onnx
import tensorflow as tf

import yobx


def spec(*shape, dtype=tf.float32, name=None):
    return tf.TensorSpec(shape, dtype, name)


def against(source, other, inputs=None, **options):
    shapes = {"dynamic_shapes": options.get("dynamic_shapes")}
    return yobx.verify(source, yobx.to_onnx(other, inputs, **shapes).proto, inputs, **({"locate": False} | options))


def assert_tells_apart(source, wrong, inputs=None, **options):
    """The source's own file passes, and that of `wrong` fails by its values. Returns the report that passed."""
    passed, failed = against(source, source, inputs, **options), against(source, wrong, inputs, **options)
    assert passed.ok, str(passed)
    assert not all(output.ok for output in failed.outputs), str(failed)
    return passed


def written(text, opset=18):
    """A file from another converter."""
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}')
