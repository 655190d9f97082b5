"""Passes that make the graph valid in the requested opset. Users cannot skip them.

Start at `retarget`, which changes the opset, with help from `expansions`. `conformance` then rewrites the nodes that
onnxruntime accepts although the specification does not. `refusals` reports a node that a pass cannot rewrite.
"""
