"""Converts a traced graph to ONNX nodes, by calling the converters in `yobx.tensorflow.ops`.

Start at `walk`. `scope` and `bindings` define what a converter finds in its `sts` argument.
"""
