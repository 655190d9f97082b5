"""Reads a .pt2 file without running code from it. Start at `pt2_files`.

`pt2_audit` and `shape_expressions` check each record before PyTorch sees it.
"""
