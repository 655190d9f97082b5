"""Checks a stored graph before TensorFlow loads it, since loading runs some of its ops.

Start at `graph_audit`, which applies the rules in `allowed_ops`. `resource_limits` bounds a file's depth and size.
"""
