"""Writes the cases of the TensorFlow sweep as TFLite files, with TensorFlow's own converter."""

import inspect
import tempfile

import tensorflow as tf

from tests.tensorflow.oracle import signature_of
from tests.tensorflow.sweep import test_functions as functions
from tests.tensorflow.sweep import test_layers as layers
from tests.tensorflow.sweep.calls import BATCHES, through

NAMES = sorted(
    (functions.FUNCTIONS.keys() - functions.LEFT_OUT.keys() - functions.UNTRACEABLE)
    | (layers.LAYERS.keys() - layers.LEFT_OUT.keys())
)
#: The set of quantised ops for each mode. An op that has no kernel in the set stays float.
_QUANTIZED_OPS = {
    "int8": tf.lite.OpsSet.TFLITE_BUILTINS_INT8,
    "int16": tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8,
}
MODES = ("float", *_QUANTIZED_OPS)


def written(name, mode):
    """The file and its feeds, or None. Where built-in ops cannot take a dynamic batch, the batch is fixed."""
    with tempfile.TemporaryDirectory() as folder:
        subject, how = _case(name, folder)
        for batches in (BATCHES, BATCHES[-1:])[name in functions.STATIC :]:
            feeds = how.feeds(batches)
            try:
                return _convert(how.function(subject), feeds, mode), feeds
            except Exception:  # The converter and its calibration raise errors of many types.
                continue
    return None


def _case(name, folder):
    if name in functions.FUNCTIONS:
        function, how = functions.FUNCTIONS[name]
        return function, how or functions._guess(name, function)
    layer, how = layers._built(name, folder)
    if "training" in inspect.signature(layer.call).parameters and how.apply is not layers._one_step:
        how = through(lambda layer, *args: layer(*args, training=False), *how.args)
    return layer, how


def _convert(function, feeds, mode):
    traced = tf.function(function, autograph=False).get_concrete_function(*signature_of(feeds))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
    if mode != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: feeds
        converter.target_spec.supported_ops = [_QUANTIZED_OPS[mode], tf.lite.OpsSet.TFLITE_BUILTINS]
    return converter.convert()
