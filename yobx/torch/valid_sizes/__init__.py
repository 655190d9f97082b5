"""Finds the input sizes at which a trace computes what its source does. Start at `assumptions`.

`trials` runs both at other sizes, `paths` traces the other ranks that a `squeeze` can give, and `size_checks` writes
the resulting condition into the ONNX graph.
"""
