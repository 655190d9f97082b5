"""Turns a source into one concrete function, and runs that function for `verify`.

Start at `sources`, which describes every kind of source in one way, and at `traced_function`, which runs its trace.
"""
