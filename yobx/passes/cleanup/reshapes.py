"""The `reshapes` pass merges Reshapes and makes their shapes constant, so that no nodes have to compute those shapes.

    Reshape(x, Concat(Shape(x)[0], 12, 64))           becomes   Reshape(x, [0, 12, 64])
    Transpose that moves only axes of size 1          becomes   Reshape
    Reshape(Reshape(x, a), b), where b is complete    becomes   Reshape(x, b)
    Reshape(MatMul(Reshape(x, [-1, k]), w))           becomes   MatMul(x, w)

A computed shape becomes constant wherever 0 ("as in the input") or -1 can stand for its dynamic sizes.
"""

from __future__ import annotations

from collections.abc import Sequence

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.symbols import Size, Sizes
from yobx.passes.cleanup.flat_products import unflattened_product

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")


def simplify_reshapes(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def moves_only_unit_axes(shape: Sequence[Size | None], perm: Sequence[int]) -> bool:
    """Whether transposing `shape` by `perm` moves only axes of size 1, and so leaves the elements in their order."""
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def _rule(g: GraphBuilder, node: Node) -> str | None:
    if node.kind not in (*_RESHAPES, "Transpose"):
        return None
    x, result = editor.fact(g, node.operands[0]), editor.fact(g, node.results[0])
    if x.shape is None or result.shape is None or x.is_constant or result.symbolic is not None:
        return None
    if node.kind == "Transpose":
        perm = node.settings.get("perm", range(len(x.shape))[::-1])
        if not moves_only_unit_axes(x.shape, perm):
            return None
    if (product := unflattened_product(g, x.name, result.shape)) is not None:
        return product
    earlier = editor.producer(g, x.name, *_RESHAPES)
    if earlier is not None:
        source = editor.fact(g, earlier.operands[0])
        if source.shape == result.shape:
            return source.name
        if source.shape is not None and (target := _constant_target(source.shape, result.shape)) is not None:
            return g.op.Reshape(source.name, target)
    is_computed = node.kind == "Reshape" and not editor.fact(g, node.operands[1]).is_constant
    # Before opset 14, `allowzero` takes a dozen nodes, and some converters set it on every Reshape.
    if node.kind == "Transpose" or is_computed or node.settings.get("allowzero"):
        target = _constant_target(x.shape, result.shape)
        return None if target is None else g.op.Reshape(x.name, target)
    return None


def _constant_target(before: Sizes, after: Sizes) -> list[int] | None:
    """Returns a constant shape operand that reshapes `before` to `after`, or None if 0 and -1 cannot express it."""
    symbolic = [axis for axis, size in enumerate(after) if isinstance(size, str)]
    if 0 in after:
        return None
    if all(before[axis : axis + 1] == after[axis : axis + 1] for axis in symbolic):
        return [size if isinstance(size, int) else 0 for size in after]
    # -1 cannot stand beside a copied size: if the copied size is 0, the -1 is ambiguous.
    return [size if isinstance(size, int) else -1 for size in after] if len(symbolic) == 1 else None
