"""Walks an exported graph, one converter per node, and gathers every refusal on the way."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from yobx._catalogue import NO_CONVERTER
from yobx._errors import ConversionError
from yobx._walking import Findings
from yobx.builder.dtypes import BOOL
from yobx.builder.lowering.checks import require_of_results
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.provenance import Mark, provenance
from yobx.torch.decomposing import Decompositions, decomposition_of
from yobx.torch.graphs import needed_by
from yobx.torch.limits import ASSERTIONS, PRINT, SIZE_ASSERTION, reason_against
from yobx.torch.places import inner_prefix, origin_of, result_key
from yobx.torch.registry import BUILT_IN, COMPLEX, Converter, formula_for, op_name, user_converter
from yobx.torch.results import Blocked, check_entry, entry_for, joined_pairs, split_pairs, stand_in
from yobx.torch.scope import Parts, Scope, Site, arguments_of, example
from yobx.torch.tensors import dtype_of, is_complex, snapshot, static_shape

_WORDS = {"frontend": "torch", "argument": "node", "first_input": "node.args[0]"}


class Walk:
    def __init__(self, converters: Mapping[str, Converter], declared: Mapping[Any, Any], is_program: bool) -> None:
        self._custom, self._declared, self._is_program = converters, declared, is_program
        self._findings = Findings()
        self.decompositions = Decompositions()
        #: The ops whose decompositions the walk is in, the outermost first.
        self._inside: list[tuple[str, str]] = []
        self._trusts_sizes = True
        #: The path of the branch or loop whose body the walk is in.
        self._prefix = ""
        #: The user's converter that the node at hand has used, perhaps in its decomposition, and that of each node.
        self._custom_used: Converter | None = None
        self._customs: dict[Any, Converter | None] = {}

    def run(self, g: Builder, module: GraphModule, inputs: Sequence[Any], wanted: Sequence[Any]) -> list[Any]:
        """Converts what the `wanted` nodes need. An input is an entry of a `Scope`, or a function that gives one."""
        results = self._follow(g, module, inputs, wanted)
        self._findings.report(g, _WORDS, BUILT_IN.__contains__, lambda name: bool(user_converter(self._custom, name)))
        return results

    def _follow(self, g: Builder, module: GraphModule, inputs: Sequence[Any], wanted: Any = None) -> Any:
        wanted = module.graph.output_node().args[0] if wanted is None else wanted
        assertions = [node for node in module.graph.nodes if self._is_assertion(node)]
        needed = needed_by([*tree_leaves(wanted), *(node.args[0] for node in assertions)])
        sts, given = Scope(self._follow, self._declared), iter(inputs)
        for node in module.graph.nodes:
            if node.op == "placeholder":
                entry = next(given)
                sts[node.name] = entry() if isinstance(entry, partial) and node in needed else entry
            elif node not in needed:
                if node.op == "call_function" and op_name(node.target) == PRINT:
                    self._findings.drop(op_name(node.target), origin_of(node, "").path)
            elif node.op == "get_attr":
                held = operator.attrgetter(node.target)(module)
                sts[node.name] = add_weight(g, node.name, held) if isinstance(held, torch.Tensor) else held
            else:
                sts[node.name] = self._convert(g, sts, node)
        results = _entries(sts, wanted)
        for node in assertions:
            results = _asserting(g, results, _entries(sts, node.args[0]), origin_of(node, self._prefix).path)
        return results

    def _is_assertion(self, node: Node) -> bool:
        if node.op != "call_function" or self._inside:
            return False
        if op_name(node.target) != SIZE_ASSERTION:
            return op_name(node.target) in ASSERTIONS
        # A program may leave a branch on a size to such a check. For a module, `assumptions` deals with them.
        claim = example(node.args[0])
        return self._is_program and isinstance(claim, torch.SymBool) and not free_unbacked_symbols(claim)

    def _convert(self, g: Builder, sts: Scope, node: Node) -> Any:
        name = op_name(node.target)
        if self._inside:
            return self._apply(g, sts, node, name, self._inside[0][1])
        origin = origin_of(node, self._prefix)
        if not any(isinstance(x, Blocked) for x in tree_leaves([sts[x.name] for x in node.all_input_nodes])):
            outer, self._prefix, self._custom_used = self._prefix, inner_prefix(node, self._prefix), None
            try:
                with self._findings.converting(g, origin):
                    entry = self._apply(g, sts, node, name, origin.path)
                    self._mark(g, node, origin.path, entry)
                    return entry
            finally:
                self._prefix = outer
        return stand_in(g, example(node))

    def _mark(self, g: Builder, node: Node, path: str, entry: Any) -> None:
        """A result among several is marked where it is picked, since one that nothing reads may be anything."""
        picked = node.args[0] if node.target is operator.getitem else node
        custom = self._customs.setdefault(picked, self._custom_used)
        for part, value in enumerate(entry) if isinstance(entry, Parts) else [(None, entry)]:
            if isinstance(value, str):
                provenance(g).mark(value, Mark(result_key(node, path), path, custom, part))

    def _apply(self, g: Builder, sts: Scope, node: Node, name: str, path: str) -> Any:
        inferred = example(node)
        if node.target is operator.getitem:
            return self._item(sts, node)
        if (convert := user_converter(self._custom, name)) is not None:
            entry, self._custom_used = _apply_users(g, sts, node, convert, path), convert
        else:
            entry = self._apply_built_in(g, sts, node, name, path)
        self._trusts_sizes &= not _assumes_a_long_axis(node, name)
        check_entry(g, entry, inferred, self._trusts_sizes)
        return entry

    def _item(self, sts: Scope, node: Node) -> Any:
        source, index = node.args
        assert isinstance(source, Node) and isinstance(index, int)
        results = sts[source.name]
        if index >= len(results) or (results[index] is None and example(node) is not None):
            raise ConversionError(f"result {index} of {op_name(source.target)} is not computed")
        return results[index]

    def _apply_built_in(self, g: Builder, sts: Scope, node: Node, name: str, path: str) -> Any:
        values = tree_leaves([example(node), torch.fx.map_arg((node.args, node.kwargs), example)])
        for value in values:
            if isinstance(value, torch.Tensor):
                dtype_of(value)
        has_complex = any(map(is_complex, values)) and not name.startswith("higher_order")
        if (formula := formula_for(name, COMPLEX if has_complex else BUILT_IN)) is not None:
            at = Site(g, sts, node, formula.widens)
            return entry_for(g, formula.function(at, *map(at.operand, arguments_of(node))), example(node))
        reason = "it does not take complex values" if formula_for(name) else reason_against(name)
        decompose = decomposition_of(node.target)
        if decompose is None or name in (op for op, _ in self._inside) or reason_against(name) != NO_CONVERTER:
            raise ConversionError(f"it rests on {name}: {reason}" if self._inside else reason)
        graph = self.decompositions.graph_for(node, decompose)
        self._inside.append((name, path))
        try:
            return self._follow(g, graph, [sts[x.name] for x in node.all_input_nodes])
        finally:
            self._inside.pop()


def add_weight(g: Builder, name: str, tensor: torch.Tensor) -> str | Parts:
    try:
        value = g.make_initializer(name, snapshot(tensor))
    except ConversionError as error:
        raise ConversionError(f"cannot store {name!r}: {error}") from None
    return split_pairs(g, value) if tensor.is_complex() else value


def _asserting(g: Builder, results: Any, condition: Any, path: str) -> Any:
    """The results of a graph that fails unless `condition` holds."""
    if not isinstance(condition, str):  # It was refused, or it is known to hold.
        return results
    leaves, nesting = tree_flatten(results)
    values = [y for y in leaves if isinstance(y, str) and not isinstance(y, Blocked)]
    checked = dict(zip(values, require_of_results(g, values, g.op.Cast(condition, to=BOOL), path), strict=True))
    return tree_unflatten([checked.get(y, y) if isinstance(y, str) else y for y in leaves], nesting)


def _entries(sts: Scope, wanted: Any) -> Any:
    if isinstance(wanted, list | tuple):
        return [_entries(sts, item) for item in wanted]
    return sts[wanted.name] if isinstance(wanted, Node) else wanted


def _apply_users(g: Builder, sts: Scope, node: Node, convert: Converter, path: str) -> Any:
    """Users' converters see a complex value as one with a last axis of 2."""
    inferred, view = (
        example(node),
        dict(sts) if any(isinstance(sts[x.name], Parts) for x in node.all_input_nodes) else sts,
    )
    view.update({x.name: joined_pairs(g, sts[x.name]) for x in node.all_input_nodes if isinstance(sts[x.name], Parts)})
    several = list(inferred) if isinstance(inferred, list | tuple) else [inferred]
    returned = convert(g, view, [g.unique_name(f"{path}:{index}") for index in range(len(several))], node)
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(results) != len(several) or results == [None]:
        raise ConversionError(f"its converter must give {len(several)} value names")
    results = [split_pairs(g, y) if y and is_complex(like) else y for y, like in zip(results, several, strict=True)]
    return results if isinstance(inferred, list | tuple) else results[0]


def _assumes_a_long_axis(node: Node, name: str) -> bool:
    """Whether PyTorch gave a slice of a dynamic axis a static size, which holds only where that axis is long enough."""
    if name not in ("aten.slice.Tensor", "aten.slice_copy.Tensor", "aten.diagonal.default"):
        return False
    return static_shape(example(node)).count(None) < static_shape(example(node.args[0])).count(None)
