"""Lowerings: ops that ONNX lacks, written in terms of ONNX operators, for any front end to use.

A lowering knows no framework's data structures, and writes plain ONNX by the specification. Where several forms are
valid, it may choose the form that runtimes handle well, and its docstring then says so. Workarounds for one runtime
belong in `yobx.targets`.

Start at `terms`, whose `Term` lets a lowering read as its formula. `iteration` adds loops and branches over terms.
Some modules, such as `arithmetic` and `control_flow`, work on a builder `g` and value names instead. `terms.call`
applies their functions to terms.
"""
