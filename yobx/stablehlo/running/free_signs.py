"""The signs of eigenvectors and singular vectors, which JAX leaves to the last bits of LAPACK's iterations.

The file picks them by a rule, `matrices.orientations`. In a run op by op, LAPACK's vectors get their signs by the same
rule. So `verify` compares everything that follows them by value, and does not just excuse it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

import numpy as np

from yobx.stablehlo.graph import Block, Op, Tensor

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


def outputs_that_show_signs(block: Block) -> list[int]:
    if not any(ops_that_show_signs(block)):
        return []
    return [index for index, y in enumerate(block.outputs) if any(ops_that_show_signs(block.computing([y])))]


def oriented(op: Op, results: list[np.ndarray]) -> list[np.ndarray]:
    """Returns the op's results, with the signs that the file gives its vectors."""
    if not _vectors_of(op):
        return results
    if "syevd" in op.type:
        return [results[0] * _orientations(results[0]), *results[1:]]
    scratch, values, left, right, info = results
    right, count = right.swapaxes(-1, -2), values.shape[-1]
    signs = _orientations(right[..., :count])
    left, right = (_completed(y[..., :count] * signs, y.shape[-1]) for y in (left, right))
    return [scratch, values, left, right.swapaxes(-1, -2), info]


def _orientations(vectors: np.ndarray) -> np.ndarray:
    weights = 1 / np.sqrt(np.arange(vectors.shape[-2]) + 2)
    return np.where(weights @ vectors < 0, -1, 1).astype(vectors.dtype)[..., None, :]


def _completed(vectors: np.ndarray, width: int) -> np.ndarray:
    """Any orthonormal columns may follow the singular vectors. The file takes those of a QR factorisation."""
    if width == (count := vectors.shape[-1]):
        return vectors
    return np.concatenate([vectors, np.linalg.qr(np.nan_to_num(vectors), "complete")[0][..., count:]], -1)
