"""Traces a module with `torch.export`, and runs the module or its trace to get the expected results.

Start at `exporter`, which makes the trace, and at `traced_program`, which pairs the trace with its source.
"""
