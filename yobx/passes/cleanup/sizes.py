"""The `sizes` pass reads each dynamic size once and builds each list of sizes once, which saves many small nodes.

    Concat(Unsqueeze(Gather(Shape(Relu(x)), 0)), [64])    becomes   Concat(Shape(x, end=1), [64])

A size is read from a graph input if one has it. A Shape node in the middle of a pattern would keep other passes, and
onnxruntime, from fusing that pattern.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Mapping

from yobx.builder import editor
from yobx.builder.dtypes import INT64
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.symbols import Sizes

#: Maps each symbolic size to the value and the axis from which it is read.
_Sources = Mapping[str, tuple[str, int]]


def share_sizes(main: GraphBuilder) -> None:
    sources: dict[GraphBuilder, dict[str, tuple[str, int]]] = defaultdict(dict)
    #: The scalars and vectors of sizes that exist already, by their graph, shape and elements.
    built: dict[tuple[GraphBuilder, Sizes, Sizes], str] = {}

    def add_source(g: GraphBuilder, value: str) -> None:
        for axis, size in enumerate(editor.fact(g, value).shape or ()):
            if isinstance(size, str):
                sources[g].setdefault(size, (value, axis))

    def rule(g: GraphBuilder, node: Node) -> str | None:
        fact = editor.fact(g, node.results[0])
        if fact.symbolic is None or fact.shape is None or len(fact.shape) > 1 or fact.dtype != INT64:
            return None
        if node.kind == "Shape":
            add_source(g, node.operands[0])
        visible = ChainMap(sources[main], sources[g])
        key = g, fact.shape, fact.symbolic
        if key not in built and all(isinstance(size, int) or size in visible for size in fact.symbolic):
            if fact.shape:
                built[key] = _size_vector(g, visible, fact.symbolic)
            else:
                value, axis = visible[str(fact.symbolic[0])]
                built[key] = g.op.Gather(g.op.Shape(value), axis)
        return built.get(key)

    for name in editor.inputs(main):
        add_source(main, name)
    editor.sweep(main, rule)


def _size_vector(g: GraphBuilder, sources: _Sources, sizes: Sizes) -> str:
    """Builds `sizes` from few parts: a constant for each run of numbers, and a Shape for each run of a value's axes."""
    parts: list[str | list[int]] = []
    while sizes:
        if isinstance(sizes[0], int):
            count = next((i for i, size in enumerate(sizes) if isinstance(size, str)), len(sizes))
            parts.append([int(size) for size in sizes[:count]])
        else:
            value, start = sources[sizes[0]]
            available = (editor.fact(g, value).shape or ())[start:]
            count = _common_prefix_length(available, sizes)
            end = start + count if count < len(available) else None
            parts.append(g.op.Shape(value, start=start or None, end=end))
        sizes = sizes[count:]
    return g.op.Concat(*parts, axis=0)


def _common_prefix_length(a: Sizes, b: Sizes) -> int:
    shortest = min(len(a), len(b))
    return next((i for i in range(shortest) if a[i] != b[i]), shortest)
