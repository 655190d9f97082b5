"""The `flat_products` pass gives a MatMul back the axes that were flattened for it, as for each Dense of Keras.

    Reshape(MatMul(Reshape(x, [-1, k]), w), [*Shape(x)[:-1], n])    becomes   MatMul(x, w)

Without `allowzero`, as tf2onnx writes it, nothing is known of the last Reshape's sizes, since a 0 would copy another
one. So the nodes after it are inferred again, which lets `selection` see through them.
"""

from __future__ import annotations

from collections.abc import Sequence

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.symbols import Sizes
from yobx.passes.copying import Copier, Copies, propagate


def unflatten_products(g: GraphBuilder) -> None:
    editor.sweep_by_kind({"Reshape": _rule}, g)
    editor.remove_dead_nodes(g)
    if any(_has_unknown_sizes(*each) for each in editor.walk(g)):
        propagate(g, _Unflattening(), _has_unknown_sizes, keeps_symbols=False)


def unflattened_product(g: GraphBuilder, flat: str, shape: Sizes | None) -> str | None:
    """Adds `MatMul(x, w)` if `flat` is that product on the flattened rows of x, and `shape` restores the axes of x."""
    factors = _factors(g, editor.sole_producer(g, flat, "MatMul"), shape)
    return factors and g.op.MatMul(*factors)


def _factors(g: GraphBuilder, product: Node | None, shape: Sizes | None) -> tuple[str, str] | None:
    flattening = editor.producer(g, product.operands[0], "Reshape") if product else None
    if product is None or flattening is None:
        return None
    x, weights = flattening.operands[0], product.operands[1]
    x_shape, flat_shape, w_shape = (g.get_shape(name) or () for name in (x, flattening.results[0], weights))
    if len(w_shape) != 2 or not isinstance(w_shape[0], int) or not w_shape[0]:
        return None
    keeps_rows = x_shape[-1:] == flat_shape[-1:] == w_shape[:1]
    return (x, weights) if keeps_rows and shape == (*x_shape[:-1], w_shape[1]) else None


def _rule(g: GraphBuilder, reshape: Node) -> str | None:
    return unflattened_product(g, reshape.operands[0], editor.fact(g, reshape.results[0]).shape)


def _has_unknown_sizes(g: GraphBuilder, node: Node) -> bool:
    """Whether a node restores a product's axes, which only its shape operand shows."""
    product = editor.sole_producer(g, node.operands[0], "MatMul") if node.kind == "Reshape" else None
    return product is not None and _factors(g, product, editor.fact(g, node.operands[1]).elements()) is not None


class _Unflattening(Copier):
    def rewrite(self, g: GraphBuilder, node: Node, operands: list[str], copies: Copies) -> Sequence[str]:
        if node.kind == "Reshape" and len(editor.consumers(g, node.operands[0])) == 1:
            product = editor.producer(g, operands[0], "MatMul")
            if factors := _factors(g, product, editor.fact(g, operands[1]).elements()):
                return [g.op.MatMul(*factors)]
        return super().rewrite(g, node, operands, copies)
