"""Answers questions about a TensorFlow graph, without changing it or adding ONNX nodes.

Start at `planner`, which decides which ops to convert, and at `nested_functions`, which the others build on.
`graph_defs` alone reads a stored graph that is not loaded yet.
"""
