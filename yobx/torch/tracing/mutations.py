"""Deals with in-place ops. Most convert as their functional forms, and the rest need the program functionalised."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.torch.analysis.graphs import all_nodes
from yobx.torch.analysis.node_arguments import arguments_of
from yobx.torch.internals.operators import (
    OBSERVED_FAKE_QUANTIZE,
    OpOverload,
    base_name,
    is_composite,
    is_function_transform,
    schema_of,
)
from yobx.torch.registry import formula_for, op_name
from yobx.torch.tracing.settings import tracing

#: Composite ops that never return their input or a view of it. Other composites may, whatever their schemas say.
_FRESH_COMPOSITES = frozenset(
    {
        *("adaptive_avg_pool2d", "batch_norm", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"),
        *("conv_transpose3d", "group_norm", "instance_norm", "layer_norm", "linear", "matmul", "max_pool1d"),
        *("max_pool2d", "max_pool3d", "relu6", "scaled_dot_product_attention", "softmax", "subtract", "sym_size"),
        *("fake_quantize_per_channel_affine", "fake_quantize_per_tensor_affine", "fused_moving_avg_obs_fake_quant"),
    }
)
#: With argument 5 true, these update the running statistics in arguments 3 and 4, which their schemas do not say.
_NORMALISATIONS = frozenset({"batch_norm", "instance_norm", "native_batch_norm", "_batch_norm_impl_index"})
#: The arguments that the ops of `OBSERVED_FAKE_QUANTIZE` write to.
_STATISTICS = slice(3, 7)


def without_aliased_writes(program: ExportedProgram) -> ExportedProgram:
    """Returns a program in which no in-place write shows through another node, and no `torch.func` transform is left.

    Functionalising traces the model again, and takes longer than the export did, so it is skipped where possible.
    """
    order = {node: index for index, node in enumerate(all_nodes(program.graph_module))}
    has_transforms = any(is_function_transform(node.target) for node in order)
    if not has_transforms and all(not _writes(node) or _is_private_write(node, order) for node in order):
        return program
    try:
        with tracing(), _observing_copies(program):
            return program.run_decompositions({})
    except Exception as error:
        raise ConversionError(f"PyTorch cannot rewrite the model's in-place writes: {brief(error)}") from error


@contextmanager
def _observing_copies(program: ExportedProgram) -> Iterator[None]:
    """Gives each observer copies of its statistics. PyTorch cannot functionalise writes to those that layers share."""
    graph = program.graph
    calls = [node for node in graph.nodes if node.op == "call_function"]
    arguments = {node: node.args for node in calls if op_name(node.target) in OBSERVED_FAKE_QUANTIZE}
    for node, given in arguments.items():
        with graph.inserting_before(node):
            copies = [graph.call_function(torch.ops.aten.clone.default, (x,)) for x in given[_STATISTICS]]
        node.args = (*given[: _STATISTICS.start], *copies, *given[_STATISTICS.stop :])
    try:
        yield
    finally:
        for node, given in arguments.items():
            added, node.args = node.args[_STATISTICS], given
            for copy in added:
                graph.erase_node(copy)
        if arguments:
            program.graph_module.recompile()


def _writes(node: Node) -> bool:
    """Whether the node changes one of its arguments."""
    if not isinstance(node.target, OpOverload) or op_name(node.target) in OBSERVED_FAKE_QUANTIZE:
        return False
    if base_name(node.target) in _NORMALISATIONS:
        return bool(node.args[5]) and node.args[3] is not None
    return bool(schema_of(node.target).is_mutable) and base_name(node.target) != "detach_"


def _is_private_write(node: Node, order: dict[Node, int]) -> bool:
    """Whether the node's write shows only in its own result, so that its functional form can replace it."""
    assert isinstance(node.target, OpOverload)
    written = [a.name for a in schema_of(node.target).arguments if a.alias_info is not None and a.alias_info.is_write]
    if written != [schema_of(node.target).arguments[0].name] or formula_for(op_name(node.target)) is None:
        return False
    target = arguments_of(node)[0]
    if torch.Tag.inplace_view in node.target.tags or not (_is_fresh(target) or _writes(target)):
        return False
    return all(user is node or (order[user] < order[node] and _is_fresh(user)) for user in target.users)


def _is_fresh(node: Node) -> bool:
    """Whether the node's results share memory with no other tensor."""
    op = node.target
    if not isinstance(op, OpOverload) or op.namespace != "aten" or base_name(op).startswith(("_unsafe", "unsafe")):
        return False
    has_alias = any(result.alias_info is not None for result in schema_of(op).returns)
    return not has_alias and (base_name(op) in _FRESH_COMPOSITES or not is_composite(op))
