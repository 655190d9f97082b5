"""Copies nodes onto new operands, so that the builder infers and folds them again with what is known of those.

`editor.sweep` redirects the readers of a replaced value and leaves their types as they are. That is not enough where a
rewrite makes a value constant or its shape static, since everything downstream may then fold. Start at `propagate`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from yobx._errors import ArgumentError
from yobx.builder import editor
from yobx.builder.axes import reshape
from yobx.builder.certain_shapes import without_symbols
from yobx.builder.facts import Node, Unknown
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.index_evaluators import LIST_EVALUATORS
from yobx.builder.liveness import nodes_of
from yobx.builder.protocol import SMALL_CONSTANT_SIZE, Shape
from yobx.builder.symbols import is_anonymous
from yobx.passes.analysis.constant_nodes import has_evaluator, results_of

#: Maps the values of the original nodes to their copies. A value that is missing stands for itself.
Copies = dict[str, str]
#: What adding a node raises if its operands, now that more is known of them, do not fit. Such a node may be in a branch
#: that never runs, so this is no reason to refuse the model.
MISFITS = (ArgumentError, IndexError, ValueError)


class Copier:
    """Copies nodes with their subgraphs, origins, given names and marks. See `is_decided` for those that it folds."""

    def copy(self, g: GraphBuilder, node: Node, copies: Copies) -> None:
        """Adds a copy of `node` to `g`, and records its results in `copies`."""
        operands = [copies.get(name, name) for name in node.operands]
        with g.originating_from(node.origin), g.marking(node.marks):
            results = self.rewrite(g, node, operands, copies)
        for old, new in zip(node.results, results, strict=True):
            _keep_stated_type(g, old, new)
            copies[old] = new

    def rewrite(self, g: GraphBuilder, node: Node, operands: list[str], copies: Copies) -> Sequence[str]:
        """Adds what the node computes from `operands`. A subclass overrides this to write some nodes differently."""
        if node.kind == "If" and (condition := g.get_constant(operands[0])) is not None:
            return self.inline(g, node.settings["then_branch" if condition else "else_branch"], [], copies)
        if _folds_to_list(g, node, operands):
            with suppress(Unknown):
                return [g.constant(y) for y in results_of(g, node, [g.get_constant(name) for name in operands])]
        if node.kind == "Reshape" and node.settings.get("allowzero"):
            return [reshape(g, *operands)]  # A shape that has become constant may no longer need, or allow, that.
        bodies: dict[str, Any] = {
            key: self._copy_body(g, node, body, operands, copies)
            for key, body in node.settings.items()
            if isinstance(body, GraphBuilder)
        }
        return editor.repeat_node(g, node, operands, **bodies)

    def inline(self, g: GraphBuilder, body: GraphBuilder, arguments: Sequence[str], copies: Copies) -> list[str]:
        """Copies the nodes of `body` into `g`, with `arguments` for its inputs. Returns the copies of its outputs."""
        for name, argument in zip(editor.inputs(body), arguments, strict=True):
            copies[name] = argument
            if (rank := g.get_rank(name)) is not None and g.get_rank(argument) is None:
                g.annotate(argument, dtype=editor.fact(g, name).dtype, shape=[None] * rank)
        for node in nodes_of(body):
            if not editor.is_output(node):
                self.copy(g, node, copies)
        return [copies.get(name, name) for name in editor.outputs(body)]

    def _copy_body(
        self, g: GraphBuilder, node: Node, body: GraphBuilder, operands: list[str], copies: Copies
    ) -> GraphBuilder:
        copy, inputs = g.make_subgraph(), []
        for position, name in enumerate(editor.inputs(body)):
            fact = editor.fact(g, name)
            shape = without_symbols(fact.shape)
            if node.kind == "Loop" and position >= 2:
                shape = _carried_shape(*map(g.get_shape, (name, node.operands[position], operands[position])))
            inputs.append(copy.make_tensor_input(g.unique_name(name), fact.dtype, shape))
        for result in self.inline(copy, body, inputs, copies):
            copy.make_tensor_output(result)
        return copy


def propagate(
    main: GraphBuilder, copier: Copier, is_start: Callable[[GraphBuilder, Node], bool], keeps_symbols: bool = True
) -> None:
    """Replaces each node for which `is_start` holds by its copy, and then each node that reads a changed value.

    A node of the main graph is copied as a whole if that is true of any node in its subgraphs. Without `keeps_symbols`,
    a copy's sizes are those that are inferred for it, even where both they and the original's have no name.
    """
    copies: Copies = {}
    changed: set[str] = set()
    replaced: list[str] = []

    def visit(g: GraphBuilder, node: Node) -> None:
        if g is not main or not any(is_start(g, n) or not changed.isdisjoint(n.operands) for n in _with_inner(node)):
            return
        try:
            copier.copy(g, node, copies)
        except MISFITS:
            return
        replaced.extend(node.results)
        for name in node.results if keeps_symbols else ():
            _keep_symbols(g, name, copies[name])
        changed.update(name for name in node.results if _known_of(g, name) != _known_of(g, copies[name]))

    editor.sweep(main, visit)
    # This comes last, because copying a Loop compares its operands with their originals.
    for name in replaced:
        editor.replace_value(main, name, copies[name])


def is_decided(g: GraphBuilder, node: Node) -> bool:
    """Whether constant operands let a `Copier` do without the node, although the builder has kept it."""
    if node.kind == "If":
        return editor.fact(g, node.operands[0]).is_constant
    return _folds_to_list(g, node, node.operands)


def _folds_to_list(g: GraphBuilder, node: Node, operands: Sequence[str]) -> bool:
    if node.kind not in LIST_EVALUATORS or not has_evaluator(g, node):
        return False
    arrays = (editor.fact(g, name).array for name in operands)
    return all(array is not None and array.size <= SMALL_CONSTANT_SIZE for array in arrays)


def _with_inner(node: Node) -> Iterator[Node]:
    yield node
    for body in node.bodies:
        yield from (inner for _, inner in editor.walk(body))


def _known_of(g: GraphBuilder, name: str) -> tuple[Any, ...]:
    fact = editor.fact(g, name)
    return fact.shape, fact.symbolic, fact.array is None, fact.deferred is None


def _keep_stated_type(g: GraphBuilder, old: str, new: str) -> None:
    """Gives a copy the dtype, the rank and the static sizes of its original, which a converter may have stated."""
    fact, rank = editor.fact(g, old), g.get_rank(new)
    has_same_rank = fact.shape is not None and rank in (None, len(fact.shape))
    # A symbol that was made in a Loop's body stands for another size in each copy of the body.
    g.annotate(new, dtype=fact.dtype, shape=without_symbols(fact.shape) if has_same_rank else None)


def _keep_symbols(g: GraphBuilder, old: str, new: str) -> None:
    """Gives a new value the symbols of the one that it replaces, by which other values know that they have its sizes.

    A number, or the name of an input's axis, says more and so stays.
    """
    before, after = editor.fact(g, old).shape, editor.fact(g, new)
    is_new = editor.producer(g, new) is not None and not after.value.uses()
    if is_new and before and after.shape and len(before) == len(after.shape):
        after.shape = tuple(a if is_anonymous(b) else b for a, b in zip(before, after.shape, strict=True))


def _carried_shape(inner: Shape | None, initial: Shape | None, new_initial: Shape | None) -> Shape | None:
    """Returns the shape of a carried value in a copy of the body. A size that the Loop keeps is the initial value's."""
    if inner is None or initial is None or new_initial is None or not len(inner) == len(initial) == len(new_initial):
        return without_symbols(inner)
    sizes = zip(inner, initial, new_initial, strict=True)
    return tuple(size if isinstance(size, int) else new if size == old else None for size, old, new in sizes)
