"""Finds the input sizes at which a trace computes what its source does. Start at `assumptions`.

`paths` traces the other ranks that a `squeeze` can give.
`trials` runs both at other sizes, `trace_comparison` compares two traces, and `size_checks` writes the resulting
condition into the ONNX graph.
"""
