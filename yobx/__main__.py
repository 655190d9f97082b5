"""Runs the command as a process of its own, in which the garbage collector leaves the imported modules alone."""

import gc

from yobx._deferred_imports import deferring


def main() -> None:
    gc.disable()
    # onnx-ir needs these only for arithmetic on sizes, which yobx does itself.
    with deferring("sympy", "onnx_ir._symbolic_shapes"):
        from yobx import cli

    gc.freeze()
    gc.enable()
    try:
        cli.main()
    finally:
        gc.freeze()  # Otherwise the interpreter searches all of a framework's objects for garbage as it exits.


if __name__ == "__main__":
    main()
