"""Ops that write in place. Most can pass as their functional twins; the others need the whole program rewritten."""

from __future__ import annotations

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import Node

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.torch.decomposing import is_composite
from yobx.torch.graphs import all_nodes
from yobx.torch.registry import formula_for, op_name
from yobx.torch.scope import arguments_of
from yobx.torch.tracing import tracing

#: Composite ops that never return their input or a view of it. Others may, whatever their schemas say.
_FRESH_COMPOSITES = frozenset(
    {
        *("adaptive_avg_pool2d", "batch_norm", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"),
        *("conv_transpose3d", "group_norm", "instance_norm", "layer_norm", "linear", "matmul", "max_pool1d"),
        *("max_pool2d", "max_pool3d", "relu6", "scaled_dot_product_attention", "softmax", "sym_size"),
    }
)
#: With argument 5 true, these update the running statistics in arguments 3 and 4, which their schemas do not say.
_NORMALISATIONS = frozenset({"batch_norm", "instance_norm", "native_batch_norm", "_batch_norm_impl_index"})


def without_aliased_writes(program: ExportedProgram) -> ExportedProgram:
    """Functionalising traces the model again, and takes longer than the export did."""
    order = {node: index for index, node in enumerate(all_nodes(program.graph_module))}
    has_transforms = any("_functorch" in str(getattr(node.target, "__module__", "")) for node in order)  # Such as vmap.
    if not has_transforms and all(not _writes(node) or _is_private_write(node, order) for node in order):
        return program
    try:
        with tracing():
            return program.run_decompositions({})
    except Exception as error:
        raise ConversionError(f"PyTorch cannot rewrite the model's in-place writes: {brief(error)}") from error


def _writes(node: Node) -> bool:
    if not isinstance(node.target, OpOverload):
        return False
    if node.target._opname in _NORMALISATIONS:
        return bool(node.args[5]) and node.args[3] is not None
    return bool(node.target._schema.is_mutable) and node.target._opname != "detach_"


def _is_private_write(node: Node, order: dict[Node, int]) -> bool:
    """Whether nothing but its own result can show the write."""
    assert isinstance(node.target, OpOverload)
    written = [a.name for a in node.target._schema.arguments if a.alias_info is not None and a.alias_info.is_write]
    if written != [node.target._schema.arguments[0].name] or formula_for(op_name(node.target)) is None:
        return False
    target = arguments_of(node)[0]
    if torch.Tag.inplace_view in node.target.tags or not (_is_fresh(target) or _writes(target)):
        return False
    return all(user is node or (order[user] < order[node] and _is_fresh(user)) for user in target.users)


def _is_fresh(node: Node) -> bool:
    """Whether its results share memory with nothing else."""
    op = node.target
    if not isinstance(op, OpOverload) or op.namespace != "aten" or op._opname.startswith(("_unsafe", "unsafe")):
        return False
    has_alias = any(result.alias_info is not None for result in op._schema.returns)
    return not has_alias and (op._opname in _FRESH_COMPOSITES or not is_composite(op))
