"""How deep a file may nest, and how far it may expand. A few bytes can stand for more than any machine holds."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.tensorflow.nesting import all_operations

DEEPEST = 50
MOST_OPS = 1_000_000
#: In bytes, beyond those that the file stores.
MOST_GROWTH = 2 << 30
_GENERATORS = re.compile(r"Fill|BroadcastTo|Tile|Range|LinSpace|Empty|ScatterNd|.*Random.*|.*TruncatedNormal")


def check_depth(depth: int, what: str) -> None:
    if depth > DEEPEST:
        raise ConversionError(f"the model nests {what} more than {DEEPEST} deep, which is yobx's limit")


def check_growth(size: int, what: str) -> None:
    if size > MOST_GROWTH:
        raise ConversionError(
            f"{what} would expand by {size / 2**30:,.1f} GiB beyond what the file stores, and yobx's limit is"
            f" {MOST_GROWTH >> 30} GiB"
        )


def callees(nodes: Iterable[Any], functions: Mapping[str, Any]) -> Iterator[str]:
    """The functions that these nodes call, once for each call."""
    for node in nodes:
        yield from filter(functions.__contains__, (node.op, *held_functions(node)))


def held_functions(holder: Any) -> Iterator[str]:
    """The functions that a node's attributes name. Such a name can have attributes in turn."""
    for _, attribute in sorted(holder.attr.items()):
        for function in (attribute.func, *attribute.list.func):
            if function.name:
                yield function.name
                yield from held_functions(function)


def reachable_functions(names: Iterable[str], functions: Mapping[str, Any]) -> dict[str, Any]:
    """Those of these names, and all that they call."""
    found, waiting = dict[str, Any](), list(names)
    for name in waiting:
        if name not in found:
            found[name] = functions[name]
            waiting += callees(functions[name].node_def, functions)
    return found


def check_graph(nodes: Iterable[Any], functions: Mapping[str, Any]) -> None:
    bodies = {name: function.node_def for name, function in functions.items()} | {"": list(nodes)}
    calls = {name: [callee for callee in callees(body, functions) if callee] for name, body in bodies.items()}
    depths, counts = dict[str, int](), dict[str, int]()
    try:
        order = list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        raise ConversionError(f"the function {error.args[1][0]!r} calls itself, which ONNX cannot") from None
    for name in order:
        depths[name] = max((depths[callee] + 1 for callee in calls[name]), default=0)
        check_depth(depths[name], "functions")
        counts[name] = len(bodies[name]) + sum(counts[callee] for callee in calls[name])
        if name and counts[name] > MOST_OPS:
            raise ConversionError(f"the function {name!r} expands to more than {MOST_OPS:,} ops, which is yobx's limit")
    for body in bodies.values():
        total = 0
        for node in body:
            total += sum(_growth(value.tensor) for value in node.attr.values() if value.HasField("tensor"))
            check_growth(total, f"the constants up to {node.name!r}")


def _growth(tensor: Any) -> int:
    """TensorFlow repeats the last value that a tensor lists until the shape is full."""
    listed = [values for field, values in tensor.ListFields() if field.name.endswith(("_val", "_content"))]
    missing = math.prod(dim.size for dim in tensor.tensor_shape.dim) - sum(map(len, listed))
    width = 32 + len(tensor.string_val[-1]) if tensor.string_val else tf.as_dtype(tensor.dtype).size
    return 0 if listed and isinstance(listed[0], bytes) else max(missing, 0) * max(width, 1)


def check_generated(graph: tf.Graph) -> None:
    """For tensors that ops make out of nothing but a shape."""
    for op in all_operations(graph):
        if _GENERATORS.fullmatch(op.type) and op.outputs:
            check_growth((op.outputs[0].shape.num_elements() or 0) * op.outputs[0].dtype.size, f"the op {op.name!r}")
