"""Finds the eigenvectors and singular vectors that a model uses. No file can give them with the signs that JAX does."""

from __future__ import annotations

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from yobx.stablehlo.graph import Block, Op, Tensor

REASON = "the signs of its vectors come from the steps of LAPACK's solver; its values convert, and so do pinv and lstsq"
#: JAX's functions in whose results the signs cancel.
_CANCELLING = re.compile(r"\b_?(pinv|lstsq)\)*/svd/")


def _vectors_of(op: Op) -> list[Tensor]:
    if op.attributes.get("mode") == ord("N"):
        return []
    if fnmatchcase(op.type, "lapack_[sd]syevd_ffi"):
        return op.outputs[:1]
    return op.outputs[2:4] if fnmatchcase(op.type, "lapack_[sd]ges[dv]d_ffi") else []


def ops_that_show_signs(block: Block) -> Iterator[Op]:
    ops = list(block.all_ops())
    if candidates := [op for op in ops if _vectors_of(op) and not _CANCELLING.search(op.path)]:
        read = {*block.outputs, *(x for op in ops for x in op.inputs)}
        read.update(y for op in ops for body in op.bodies for y in body.outputs)
        yield from (op for op in candidates if not read.isdisjoint(_vectors_of(op)))
