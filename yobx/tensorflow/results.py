"""Compares what a converter gave with what TensorFlow inferred, which catches most faults at the op that has them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx._walking import check_value
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.provenance import Mark, provenance
from yobx.tensorflow.bindings import Binding, Blocked, is_plain, stored_type
from yobx.tensorflow.registry import Converter
from yobx.tensorflow.scope import Scope


def checked_results(g: Builder, sts: Scope, op: tf.Operation, returned: Any, custom: Converter | None) -> list[Any]:
    """One entry for each output of the op. Values take over TensorFlow's sizes. `custom` is the user's converter."""
    tensors, doubted, path = op.outputs, sts.shared.misinferred, sts.path(op)
    results = list(returned) if isinstance(returned, list | tuple) else [] if returned is None else [returned]
    if len(results) > len(tensors):
        raise ConversionError(f"its converter gave {len(results)} results, and the op has {len(tensors)}")
    results += [None] * (len(tensors) - len(results))
    if has_doubtful_shapes(sts, op):
        doubted.update(_names(results))
    for index, (tensor, result) in enumerate(zip(tensors, results, strict=True)):
        if isinstance(result, Binding):
            result.check(g, tensor)
        elif isinstance(result, str):
            dtype, sizes = stored_type(tensor.dtype, None if result in doubted else _sizes(tensor))
            check_value(g, result, dtype, sizes, "TensorFlow")
            if tensor.name in sts.plan.needed:
                provenance(g).mark(result, Mark(sts.place.key(op, index), path, custom))
        elif tensor.name in sts.plan.needed:
            raise ConversionError(f"its converter gave no value name for output {index}")
    return results


def has_doubtful_shapes(sts: Scope, op: tf.Operation) -> bool:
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


def stand_in(g: Builder, tensor: tf.Tensor) -> Any:
    """Takes the place of a refused op's result, so that the walk can go on and report the later ops too."""
    if not is_plain(tensor.dtype.real_dtype):
        return Blocked()
    return g.make_tensor_input(g.unique_name("refused"), *stored_type(tensor.dtype, _sizes(tensor)))


def _sizes(tensor: tf.Tensor) -> list[int | None] | None:
    shape = tensor.shape
    return None if shape.rank is None else shape.as_list()
