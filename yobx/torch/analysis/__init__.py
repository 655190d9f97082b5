"""Answers questions about an exported graph: its nodes, their arguments, its tensors and its state.

Start at `node_arguments`, which reads a node, and at `tensors`, which translates PyTorch's values into NumPy's.
"""
