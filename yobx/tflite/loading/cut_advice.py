"""Finds the cut that leaves out a model's refused ops, which a refusal then offers as its remedy."""

from __future__ import annotations

from yobx.builder.dtypes import is_float
from yobx.tflite.graph import Graph, Model, Tensor
from yobx.tflite.loading.entry_points import EntryPoint, cut

#: A cut is offered only if it keeps this share of the weights. Otherwise it leaves out a part of the model itself.
_NEARLY_ALL = 0.95


def outputs_before(model: Model, entry: EntryPoint, graph: Graph, refused: set[str]) -> list[str]:
    """Returns the outputs that end `graph`, a part of `entry`, just before its ops of the `refused` types.

    The list is empty unless most ops and nearly all weights remain.
    """
    lost, border = set[Tensor](), dict[Tensor, None]()
    weights = {x for x in graph.tensors if x.constant is not None}
    for op in graph.ops:
        if any(each.type in refused for each in model.all_ops([op])) or not lost.isdisjoint(op.operands):
            border |= {x: None for x in op.operands if x not in lost and x not in weights and x not in graph.inputs}
            lost |= set(op.outputs)
        elif op.type in ("DENSIFY", "DEQUANTIZE") and weights.issuperset(op.operands):
            weights |= set(op.outputs)
    kept = [tensor for tensor in graph.outputs if tensor not in lost]
    if not border or 2 * sum(lost.isdisjoint(op.outputs) for op in graph.ops) <= len(graph.ops):
        return []
    outputs = [tensor.name for tensor in dict.fromkeys([*kept, *border])]
    remaining = cut(model, entry, None, outputs).graph
    return outputs if _weight_count(model, remaining) >= _NEARLY_ALL * _weight_count(model, graph) else []


def _weight_count(model: Model, graph: Graph) -> int:
    operands = {x for op in model.all_ops(graph.ops) for x in op.operands}
    return sum(x.constant.size for x in operands if x.constant is not None and (x.quantization or is_float(x.dtype)))
