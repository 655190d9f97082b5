"""The front end for TFLite files. `converter` registers a converter for a custom op.

Start at `loader`, which turns a file into a `TFLiteModel`, and at `graph`, which holds the file's tensors and ops.

    loading/               read and check the flatbuffer, and make one graph with explicit inputs, outputs and state
    translation/, ops/     walk that graph, with one converter for each op
    running/               run it in LiteRT, for `verify`

The package imports no TensorFlow. It imports LiteRT's schema only when it has a file to read.
"""

from yobx.tflite.registry import converter

__all__ = ["converter"]
