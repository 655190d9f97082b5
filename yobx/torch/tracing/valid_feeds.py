"""Adjusts the random inputs that `verify` draws, where they must fit together."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from yobx.parity.inputs.random_values import as_offsets
from yobx.torch.analysis.graphs import placeholders
from yobx.torch.analysis.node_arguments import inferred_value
from yobx.torch.registry import op_name
from yobx.torch.tracing.arguments import Arguments
from yobx.torch.tracing.caches import fitting_windows
from yobx.torch.tracing.packed_sequences import PACK
from yobx.torch.tracing.runner import REGION_OPS
from yobx.torch.tracing.size_conditions import SizeSpace
from yobx.torch.tracing.size_sums import with_sums

#: The ops that hand lengths on as they are, apart from their order.
_KEEPING_LENGTHS = (
    "aten.to.",
    "aten._to_copy.",
    "aten.sort.",
    "aten.clone.",
    "aten.detach.",
    "aten.view.",
    "aten.squeeze.",
)


def valid_feed(
    feed: Sequence[np.ndarray],
    examples: Sequence[np.ndarray | None],
    arguments: Arguments,
    space: SizeSpace,
    program: ExportedProgram,
) -> list[np.ndarray]:
    """Returns the feed with valid offsets, sums of sizes, sliding windows, lengths of packed sequences and regions."""
    feed = [as_offsets(x) if _are_offsets(example) else x for x, example in zip(feed, examples, strict=True)]
    if space.sums:
        feed = _with_sums(feed, space)
    for cache, place in arguments.caches():
        feed[place] = fitting_windows(cache, feed[place])
    nodes = [node for spec, node in placeholders(program) if spec.kind.name == "USER_INPUT"]
    inputs = [node for node, leaf in zip(nodes, arguments.leaves, strict=True) if torch.is_tensor(leaf.value)]
    for lengths, steps, is_sorted_by_model in _packed_lengths(program):
        if lengths in inputs and (longest := _size_in_feed(steps, inputs, feed)):
            x = feed[inputs.index(lengths)]
            x = np.where((x >= 1) & (x <= longest), x, np.abs(x) % longest + 1).astype(x.dtype)
            feed[inputs.index(lengths)] = x if is_sorted_by_model else np.flip(np.sort(x, axis=0), 0).copy()
    for node in program.graph.nodes:
        is_pooling = op_name(node.target).startswith(tuple(f"torchvision.{op}." for op in REGION_OPS))
        if is_pooling and node.args[1] in inputs:
            batch = _size_in_feed(inferred_value(node.args[0]).shape[0], inputs, feed)
            feed[inputs.index(node.args[1])] = _as_regions(feed[inputs.index(node.args[1])], batch or 1)
    return feed


def _as_regions(x: np.ndarray, batch: int) -> np.ndarray:
    """Makes each row an image of the batch, a low corner and a high one."""
    corners = np.sort(x[:, 1:].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    return np.concatenate([np.floor(np.abs(x[:, :1])) % batch, corners], axis=1)


def _are_offsets(x: np.ndarray | None) -> bool:
    """Whether an example is a vector of integers that rise from 0, like the offsets of `embedding_bag`."""
    return (
        x is not None
        and x.dtype.kind == "i"
        and x.ndim == 1
        and x.size > 1
        and x[0] == 0 < x[-1]
        and min(np.diff(x)) >= 0
    )


def _with_sums(feed: Sequence[np.ndarray], space: SizeSpace) -> list[np.ndarray]:
    """Cuts or repeats each axis whose size must be a sum of others."""
    sizes, fitted = with_sums(space.sums, space.sizes_of(feed)), []
    for leaf, x in zip((leaf for leaf in space.leaves if torch.is_tensor(leaf.value)), feed, strict=True):
        for index, size in enumerate(space.shape(leaf, sizes)):
            if index in leaf.axes and leaf.axes[index].variable in space.sums and x.shape[index]:
                x = x.take(range(size), index, mode="wrap")
        fitted.append(x)
    return fitted


def _packed_lengths(program: ExportedProgram) -> Iterator[tuple[Node, Any, bool]]:
    """Yields for each packed batch the source of its lengths, its padded length, and whether the model sorts it."""
    for node in program.graph.nodes:
        if node.op == "call_function" and op_name(node.target) == PACK:
            padded, lengths = node.args
            is_sorted = False
            while lengths.target is operator.getitem or op_name(lengths.target).startswith(_KEEPING_LENGTHS):
                is_sorted |= op_name(lengths.target).startswith("aten.sort.")
                lengths = lengths.args[0]
            yield lengths, inferred_value(padded).shape[0], is_sorted


def _size_in_feed(size: Any, inputs: Sequence[Node], feed: Sequence[np.ndarray]) -> int | None:
    """Returns the value that a size of the trace has for this feed, or None if it depends on data."""
    if isinstance(size, int):
        return size
    known = {
        inferred.node.expr: actual
        for node, x in zip(inputs, feed, strict=True)
        for inferred, actual in zip(getattr(inferred_value(node), "shape", ()), x.shape, strict=False)
        if not isinstance(inferred, int)
    }
    value = size.node.expr.subs(known)
    return max(int(value), 0) if value.is_Integer else None
