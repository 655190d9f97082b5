"""Fixes or names the sizes of a file's inputs, as `dynamic_shapes` asks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx

from yobx._errors import ArgumentError
from yobx.builder.export import ExportedModel
from yobx.builder.shape_inference import read_type
from yobx.frontend.port_names import apply_dynamic_axes, position_of


def with_input_sizes(model: ExportedModel, dynamic_shapes: Any) -> ExportedModel:
    """`dynamic_shapes` has an entry for each input in order, or for some by name."""
    skeleton = model.copy_of_skeleton()
    graph = skeleton.graph
    stored = {tensor.name for tensor in (*graph.initializer, *model.weights)}
    inputs = [info for info in graph.input if info.name not in stored]
    if isinstance(dynamic_shapes, Mapping):
        names = [info.name for info in inputs]
        requests = [(inputs[position_of(str(name), names, "input")], sizes) for name, sizes in dynamic_shapes.items()]
    elif isinstance(dynamic_shapes, list | tuple) and len(dynamic_shapes) == len(inputs):
        requests = list(zip(inputs, dynamic_shapes, strict=True))
    else:
        raise ArgumentError(f"dynamic_shapes must be a dict by name, or have an entry for each of {len(inputs)} inputs")
    for info, request in requests:
        if request is not None:
            _resize(info, request)
    return ExportedModel(skeleton, model.weights)


def _resize(info: onnx.ValueInfoProto, request: Any) -> None:
    dtype, declared = read_type(info.type)
    if dtype is None or (declared is None and not isinstance(request, list | tuple)):
        raise ArgumentError(f"the input {info.name!r} is no tensor of a known rank, so its axes cannot be named")
    before = (None,) * len(request) if declared is None else tuple(declared)
    after = apply_dynamic_axes(info.name, before, request)
    for axis, (old, new) in enumerate(zip(before, after, strict=True)):
        if isinstance(old, int) and new != old:
            raise ArgumentError(
                f"the file fixes axis {axis} of {info.name!r} at {old}, and its nodes may rely on that:"
                " convert its source again for another size"
            )
    info.type.CopyFrom(onnx.helper.make_tensor_type_proto(info.type.tensor_type.elem_type, after))


def declare_fixed_sizes(outputs: Any, inferred: Any) -> None:
    """Gives the declared `outputs` the sizes that have become numbers in the `inferred` ones."""
    for output, known in zip(outputs, inferred, strict=True):
        for old, new in zip(output.type.tensor_type.shape.dim, known.type.tensor_type.shape.dim, strict=False):
            if new.HasField("dim_value") and not old.HasField("dim_value"):
                old.dim_value = new.dim_value
