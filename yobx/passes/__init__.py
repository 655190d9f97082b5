"""Rewrites from ONNX to ONNX. A pass reads only the graph, so it serves every source framework.

Start at `pass_list`, which lists all passes in their order. The passes in `fusion`, `cleanup` and `layout` make a file
faster, and those in `opset` fit it to the requested opset. `analysis` holds the graph queries that passes share.

Most passes are a rule for `editor.sweep`: a function that takes a node, and returns the values that replace its
results, or None to keep the node.
"""
