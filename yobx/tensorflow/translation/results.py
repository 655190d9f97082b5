"""Compares a converter's results with what TensorFlow inferred, which catches most faults at the op that has them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.provenance import ProbePoint, provenance
from yobx.frontend.walk import Blocked, check_value, placeholder
from yobx.tensorflow.registry import Converter
from yobx.tensorflow.translation.bindings import Binding, is_plain, stored_type
from yobx.tensorflow.translation.scope import FunctionScope


def checked_results(
    g: Builder, sts: FunctionScope, op: tf.Operation, results: list[Any], custom: Converter | None
) -> list[Any]:
    """Checks a converter's results, and returns one entry for each output of the op.

    Each value takes over the sizes that TensorFlow inferred. `custom` is the user's converter for the op, or None.
    """
    tensors, path = op.outputs, sts.path(op)
    doubted = sts.shared.misinferred
    if len(results) > len(tensors):
        raise ConversionError(f"its converter gave {len(results)} results, and the op has {len(tensors)}")
    results += [None] * (len(tensors) - len(results))
    if has_doubtful_shapes(sts, op):
        doubted.update(_names(results))
    for index, (tensor, result) in enumerate(zip(tensors, results, strict=True)):
        if isinstance(result, Blocked):
            continue
        if isinstance(result, Binding):
            result.check(g, tensor)
        elif isinstance(result, str):
            dtype, sizes = stored_type(tensor.dtype, None if result in doubted else _sizes(tensor))
            check_value(g, result, dtype, sizes, "TensorFlow")
            if tensor.name in sts.plan.needed:
                provenance(g).probe(result, ProbePoint(sts.place.key(op, index), path, custom))
        elif tensor.name in sts.plan.needed:
            raise ConversionError(f"its converter gave no value name for output {index}")
    return results


def has_doubtful_shapes(sts: FunctionScope, op: tf.Operation) -> bool:
    """Whether TensorFlow may have inferred wrong shapes for the op's results, here or from an earlier op."""
    doubted = sts.shared.misinferred
    inherited = doubted and not doubted.isdisjoint(_names([sts.get(x.name) for x in op.inputs]))
    return bool(inherited) or _is_misinferred(op)


def _names(entries: Sequence[Any]) -> list[str]:
    return [entry for entry in entries if isinstance(entry, str)]


def _is_misinferred(op: tf.Operation) -> bool:
    """Whether TensorFlow's shape function is known to disagree with its kernel."""
    if op.type in ("MatrixDiagV2", "MatrixDiagV3"):  # It computes with the -1 of an unknown length.
        return not op.inputs[0].shape[-1:].is_fully_defined() and (_sizes(op.outputs[0]) or [None])[-1] is not None
    return op.type in ("ExtractVolumePatches", "FractionalAvgPool", "FractionalMaxPool", "RFFTND", "IRFFTND")


def placeholder_for(g: Builder, tensor: tf.Tensor) -> str | Blocked:
    if not is_plain(tensor.dtype.real_dtype):
        return Blocked()
    return placeholder(g, *stored_type(tensor.dtype, _sizes(tensor)))


def _sizes(tensor: tf.Tensor) -> list[int | None] | None:
    shape = tensor.shape
    return None if shape.rank is None else shape.as_list()
