"""Passes that remove redundant nodes, such as Casts that cancel or sizes that are read twice.

Each module is one pass. Start at `broadcasts`, which is a short and typical one.
"""
