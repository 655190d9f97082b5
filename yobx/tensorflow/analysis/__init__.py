"""Answers questions about a traced function's graph, without changing it or adding ONNX nodes.

Start at `planner`, which decides which ops to convert, and at `nested_functions`, which the others build on.
"""
