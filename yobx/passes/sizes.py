"""The `sizes` pass: each size is read once, from an input if one has it, and each list of sizes is built once.

    Concat(Unsqueeze(Gather(Shape(Relu(x)), 0)), [64])    becomes   Concat(Shape(x, end=1), [64])

A Shape in the middle of a pattern would also keep other passes, and onnxruntime, from fusing it.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Mapping

from yobx.builder import editor
from yobx.builder.dtypes import INT64
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.symbols import Sizes

#: For each symbol, a value and an axis of that size.
_Homes = Mapping[str, tuple[str, int]]


def share_sizes(main: GraphBuilder) -> None:
    homes: dict[GraphBuilder, dict[str, tuple[str, int]]] = defaultdict(dict)
    built: dict[tuple[GraphBuilder, Sizes, Sizes], str] = {}

    def settle(g: GraphBuilder, value: str) -> None:
        for axis, size in enumerate(editor.fact(g, value).shape or ()):
            if isinstance(size, str):
                homes[g].setdefault(size, (value, axis))

    def rule(g: GraphBuilder, node: Node) -> str | None:
        fact = editor.fact(g, node.results[0])
        if fact.symbolic is None or fact.shape is None or len(fact.shape) > 1 or fact.dtype != INT64:
            return None
        if node.kind == "Shape":
            settle(g, node.operands[0])
        known, key = ChainMap(homes[main], homes[g]), (g, fact.shape, fact.symbolic)
        if key not in built and all(isinstance(size, int) or size in known for size in fact.symbolic):
            built[key] = _vector(g, known, fact.symbolic) if fact.shape else _scalar(g, *known[str(fact.symbolic[0])])
        return built.get(key)

    for name in editor.inputs(main):
        settle(main, name)
    editor.sweep(main, rule)


def _scalar(g: GraphBuilder, value: str, axis: int) -> str:
    return g.op.Gather(g.op.Shape(value), axis)


def _vector(g: GraphBuilder, homes: _Homes, sizes: Sizes) -> str:
    parts: list[str | list[int]] = []
    while sizes:
        if isinstance(sizes[0], int):
            count = next((i for i, size in enumerate(sizes) if isinstance(size, str)), len(sizes))
            parts.append([int(size) for size in sizes[:count]])
        else:
            value, start = homes[sizes[0]]
            own = (editor.fact(g, value).shape or ())[start:]
            count = next((i for i, size in enumerate(own) if sizes[i : i + 1] != (size,)), len(own))
            parts.append(g.op.Shape(value, start=start or None, end=start + count if count < len(own) else None))
        sizes = sizes[count:]
    return g.op.Concat(*parts, axis=0)
