"""The walk over an exported graph. A node that has no converter is replaced by PyTorch's own decomposition."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.provenance import Origin, ProbePoint, provenance
from yobx.frontend.op_catalog import NO_CONVERTER
from yobx.frontend.walk import Walk, advice_to_register, call_converter
from yobx.lowering.checks import require_of_results
from yobx.torch.analysis.graphs import dependencies_of
from yobx.torch.analysis.node_arguments import arguments_of, inferred_value
from yobx.torch.analysis.op_paths import inner_prefix, origin_of, result_key
from yobx.torch.analysis.tensors import dtype_of, is_complex, snapshot, static_shape
from yobx.torch.internals.pytree import tree_flatten, tree_leaves, tree_unflatten
from yobx.torch.registry import BUILT_IN, COMPLEX, Converter, formula_for, op_name, user_converter
from yobx.torch.tracing.decompositions import Decompositions, decomposition_of
from yobx.torch.translation.op_limits import ASSERTIONS, PRINT, SIZE_ASSERTION, reason_against
from yobx.torch.translation.results import check_entry, entry_for, joined_pairs, placeholder_for, split_pairs
from yobx.torch.translation.scope import GraphScope, OpContext, Parts


class PyTorchWalk(Walk[Node, GraphScope]):
    """The `Walk` for FX graphs. Each node has one entry in `sts`, which is a list if the node has several results."""

    def __init__(
        self, converters: Mapping[str, Converter], declared_ranges: Mapping[Any, Any], is_program: bool
    ) -> None:
        """`converters` are the user's. `is_program` says that the user exported the graph, and gave no module."""
        super().__init__()
        self._user_converters = converters
        self._declared_ranges = declared_ranges
        self._is_program = is_program
        self.decompositions = Decompositions()
        #: The name and path of each op whose decomposition the walk is in, the outermost first.
        self._decomposing: list[tuple[str, str]] = []
        #: Whether the static sizes that PyTorch inferred hold for all inputs. See `_assumes_a_long_axis`.
        self._trusts_sizes = True
        #: The path of the branch or loop whose body the walk is in.
        self._prefix = ""
        #: How many graphs the walk is in: the main one, bodies and decompositions.
        self._depth = 0
        #: The user's converter that the current node has used, perhaps in its decomposition.
        self._user_converter_used: Converter | None = None
        #: The same for each node that is converted already.
        self._user_converter_by_node: dict[Any, Converter | None] = {}

    def convert_graph(
        self,
        g: Builder,
        module: GraphModule,
        inputs: Sequence[Any],
        wanted: Any = None,
        done: Mapping[Node, Any] | None = None,
    ) -> Any:
        """Converts the main graph, a body or a decomposition, and returns an entry of `sts` for each item of `wanted`.

        `wanted` defaults to the graph's own outputs. The other arguments are as for `convert_nodes`.
        """
        graph = module.graph
        wanted = graph.output_node().args[0] if wanted is None else wanted
        assertions = [node for node in graph.nodes if self._is_assertion(node)]
        needed = [*tree_leaves(wanted), *(node.args[0] for node in assertions)]
        entries = self.convert_nodes(g, module, inputs, needed, done or {})
        for node in graph.nodes:
            if node.op == "call_function" and node not in entries and op_name(node.target) == PRINT:
                self.refusals.drop(PRINT, origin_of(node, "").path)
        results = _entries(entries, wanted)
        for node in assertions:
            results = _with_assertion(g, results, _entries(entries, node.args[0]), origin_of(node, self._prefix).path)
        return results

    def convert_nodes(
        self, g: Builder, module: GraphModule, inputs: Sequence[Any], wanted: Sequence[Any], done: Mapping[Node, Any]
    ) -> dict[Node, Any]:
        """Returns the entries in `done`, and those of the other nodes that `wanted` depends on.

        Each input is an entry, or a `partial` that makes the entry and is called only if the input is needed.
        """
        graph, needed = module.graph, dependencies_of(wanted, done)
        sts = GraphScope(self.convert_graph, self._declared_ranges, is_main=not self._depth)
        for node, entry in zip(graph.find_nodes(op="placeholder"), inputs, strict=False):
            sts[node.name] = entry() if isinstance(entry, partial) and node in needed else entry
        sts.update({node.name: entry for node, entry in done.items()})
        self._depth += 1
        try:
            self.convert_all(g, sts, (node for node in graph.nodes if node in needed and node.op != "placeholder"))
        finally:
            self._depth -= 1
        return {node: sts[node.name] for node in (*done, *needed)}

    def _is_assertion(self, node: Node) -> bool:
        """Whether the node is an assertion that the ONNX graph must check too."""
        if node.op != "call_function" or self._decomposing:
            return False
        if op_name(node.target) != SIZE_ASSERTION:
            return op_name(node.target) in ASSERTIONS
        # A user's program may rely on this assertion to guard a branch on a size. `valid_sizes` covers a module's.
        claim = inferred_value(node.args[0])
        return self._is_program and isinstance(claim, torch.SymBool) and not free_unbacked_symbols(claim)

    def convert(self, g: Builder, sts: GraphScope, op: Node) -> list[Any]:
        if op.op == "get_attr":
            held = operator.attrgetter(str(op.target))(op.graph.owning_module)
            return [add_weight(g, op.name, held) if isinstance(held, torch.Tensor) else held]
        if self._decomposing:  # An error here refuses the op that was decomposed.
            _, outermost_path = self._decomposing[0]
            return [self._apply(g, sts, op, outermost_path)]
        return super().convert(g, sts, op)

    def origin_of(self, sts: GraphScope, op: Node) -> Origin:
        return origin_of(op, self._prefix)

    def operands_of(self, sts: GraphScope, op: Node) -> list[Any]:
        return tree_leaves([sts[x.name] for x in op.all_input_nodes])

    def result_names(self, op: Node) -> list[str]:
        return [op.name]

    def apply(self, g: Builder, sts: GraphScope, op: Node, origin: Origin) -> list[Any]:
        outer = self._prefix
        self._prefix = inner_prefix(op, outer)
        self._user_converter_used = None
        try:
            entry = self._apply(g, sts, op, origin.path)
        finally:
            self._prefix = outer
        self._probe(g, op, origin.path, entry)
        return [entry]

    def placeholders_for(self, g: Builder, op: Node) -> list[Any]:
        return [placeholder_for(g, inferred_value(op))]

    def advice(self, refused_types: Sequence[str]) -> str:
        wanted = [name for name in refused_types if user_converter(self._user_converters, name) is None]
        wanted.sort(key=lambda name: name in BUILT_IN)  # An op with no converter at all makes the best example.
        return advice_to_register(wanted[0], "torch", "node", "node.args[0]") if wanted else ""

    def _probe(self, g: Builder, node: Node, path: str, entry: Any) -> None:
        """Records the node's result, so that a diagnosis can compare it with the source's.

        Each result of an op that has several is recorded at the `getitem` that picks it, since a result that nothing
        reads may hold any value.
        """
        picked = node.args[0] if node.target is operator.getitem else node
        custom = self._user_converter_by_node.setdefault(picked, self._user_converter_used)
        for part, value in enumerate(entry) if isinstance(entry, Parts) else [(None, entry)]:
            if isinstance(value, str):
                provenance(g).probe(value, ProbePoint(result_key(node, path), path, custom, part))

    def _apply(self, g: Builder, sts: GraphScope, node: Node, path: str) -> Any:
        inferred, name = inferred_value(node), op_name(node.target)
        if node.target is operator.getitem:
            return self._pick_result(sts, node)
        if (convert := user_converter(self._user_converters, name)) is not None:
            entry = _apply_user_converter(g, sts, node, convert, path)
            self._user_converter_used = convert
        else:
            entry = self._apply_built_in(g, sts, node, name, path)
        self._trusts_sizes &= not _assumes_a_long_axis(node, name)
        check_entry(g, entry, inferred, self._trusts_sizes)
        return entry

    def _pick_result(self, sts: GraphScope, node: Node) -> Any:
        source, index = node.args
        assert isinstance(source, Node) and isinstance(index, int)
        results = sts[source.name]
        if index >= len(results) or (results[index] is None and inferred_value(node) is not None):
            raise ConversionError(f"result {index} of {op_name(source.target)} is not computed")
        return results[index]

    def _apply_built_in(self, g: Builder, sts: GraphScope, node: Node, name: str, path: str) -> Any:
        """Converts a node with its built-in converter, or else by converting PyTorch's decomposition of it."""
        values = tree_leaves([inferred_value(node), torch.fx.map_arg((node.args, node.kwargs), inferred_value)])
        for value in values:
            if isinstance(value, torch.Tensor):
                dtype_of(value)  # It raises for a dtype or a layout that is not supported.
        has_complex = any(map(is_complex, values)) and not name.startswith("higher_order")
        if (formula := formula_for(name, COMPLEX if has_complex else BUILT_IN)) is not None:
            at = OpContext(g, sts, node, formula.widens)
            return entry_for(g, formula.function(at, *map(at.operand, arguments_of(node))), inferred_value(node))
        reason = "it does not take complex values" if formula_for(name) else reason_against(name)
        decompose = decomposition_of(node.target)
        if decompose is None or name in (op for op, _ in self._decomposing) or reason_against(name) != NO_CONVERTER:
            raise ConversionError(f"it rests on {name}: {reason}" if self._decomposing else reason)
        graph = self.decompositions.graph_for(node, decompose)
        self._decomposing.append((name, path))
        try:
            return self.convert_graph(g, graph, [sts[x.name] for x in node.all_input_nodes])
        finally:
            self._decomposing.pop()


def add_weight(g: Builder, name: str, tensor: torch.Tensor) -> str | Parts:
    """Adds a snapshot of the tensor to `g` as an initializer, and returns its entry for `sts`."""
    try:
        value = g.make_initializer(name, snapshot(tensor))
    except ConversionError as error:
        raise ConversionError(f"cannot store {name!r}: {error}") from None
    return split_pairs(g, value) if tensor.is_complex() else value


def _with_assertion(g: Builder, results: Any, condition: Any, path: str) -> Any:
    """Returns the nested `results` behind a check, which fails at run time unless `condition` holds."""
    if not isinstance(condition, str):  # The condition's op was refused, or the condition is known to hold.
        return results
    leaves, nesting = tree_flatten(results)
    values = [y for y in leaves if isinstance(y, str)]
    checked = dict(zip(values, require_of_results(g, values, g.op.Cast(condition, to=BOOL), path), strict=True))
    return tree_unflatten([checked.get(y, y) if isinstance(y, str) else y for y in leaves], nesting)


def _entries(entries: Mapping[Node, Any], wanted: Any) -> Any:
    """Replaces each node in nested lists by its entry."""
    if isinstance(wanted, list | tuple):
        return [_entries(entries, item) for item in wanted]
    return entries[wanted] if isinstance(wanted, Node) else wanted


def _apply_user_converter(g: Builder, sts: GraphScope, node: Node, convert: Converter, path: str) -> Any:
    """Calls a user's converter. Such a converter sees a complex value as a real one with a last axis of 2."""
    inferred = inferred_value(node)
    pairs = {x.name: joined_pairs(g, sts[x.name]) for x in node.all_input_nodes if isinstance(sts[x.name], Parts)}
    expected = list(inferred) if isinstance(inferred, list | tuple) else [inferred]
    results = call_converter(g, convert, {**sts, **pairs} if pairs else sts, node, path, len(expected))
    if len(results) != len(expected) or results == [None]:
        raise ConversionError(f"its converter must give {len(expected)} value names")
    results = [split_pairs(g, y) if y and is_complex(like) else y for y, like in zip(results, expected, strict=True)]
    return results if isinstance(inferred, list | tuple) else results[0]


def _assumes_a_long_axis(node: Node, name: str) -> bool:
    """Whether PyTorch gave a slice of a dynamic axis a static size, which holds only where that axis is long enough."""
    if name not in ("aten.slice.Tensor", "aten.slice_copy.Tensor", "aten.diagonal.default"):
        return False
    return static_shape(inferred_value(node)).count(None) < static_shape(inferred_value(node.args[0])).count(None)
