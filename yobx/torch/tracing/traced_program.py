"""An exported program together with its source, whose results the ONNX graph must match."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from yobx._errors import ConversionError
from yobx.frontend.capabilities import Traits
from yobx.frontend.fixed_draws import FixedDraws
from yobx.frontend.port_names import distinct_names, state_names
from yobx.frontend.runs import Sample, SourceError, perturbed
from yobx.frontend.signature import Port, Signature, StatePorts
from yobx.frontend.tape import Tape
from yobx.torch.analysis.graphs import all_nodes, may_draw_random, placeholders, user_inputs
from yobx.torch.analysis.node_arguments import arguments_of, inferred_value, parameters
from yobx.torch.analysis.state import Writes
from yobx.torch.analysis.tensors import as_array, as_tensor, dtype_of, is_complex, static_shape
from yobx.torch.internals.operators import OpOverload
from yobx.torch.internals.pytree import tree_leaves
from yobx.torch.internals.symbolic import ValueRanges, int_oo
from yobx.torch.tracing import containers, ports
from yobx.torch.tracing.arguments import Arguments, Leaf, Sizes
from yobx.torch.tracing.exporter import export_at, export_module
from yobx.torch.tracing.fixed_draws import fixing
from yobx.torch.tracing.mutations import without_aliased_writes
from yobx.torch.tracing.program_guards import accepted_sizes
from yobx.torch.tracing.recorder import record
from yobx.torch.tracing.runner import (
    Tensors,
    graph_inputs,
    has_hidden_state,
    run_module,
    run_program,
    running_source,
    weights_of,
)
from yobx.torch.tracing.size_conditions import SizeSpace
from yobx.torch.tracing.threads import pytorch_lock
from yobx.torch.tracing.valid_feeds import valid_feed

_TRAINING = (
    "The module is in training mode, so dropout is random and batch normalisation uses each batch's own statistics."
    " Call .eval() on it before exporting or converting."
)
_CACHE_NOT_RETURNED = "The model does not return its cache, so the file does not give what the model adds to it."
_HIDDEN_STATE = (
    "the module keeps something from call to call in a Python attribute, which a file cannot. Keep it in a buffer"
    " (register_buffer), which becomes state, or pass it in and return it."
)


class TracedProgram:
    """A `RunnableModel` with every capability that `verify` can use.

    `source` is the user's module, and `exported` is its trace. If the user gave an exported program, both are that
    program.
    """

    def __init__(
        self, source: torch.nn.Module | ExportedProgram, exported: ExportedProgram, arguments: Arguments
    ) -> None:
        self.source, self.exported, self.arguments = source, exported, arguments
        self.warnings = ports.reconcile_axes(arguments.leaves, user_inputs(exported))
        if _is_training(source, exported):
            self.warnings.append(_TRAINING)
        #: The graph that is converted.
        self.functional = without_aliased_writes(exported)
        self.writes = Writes(self.functional)
        self.warnings += self.writes.warnings
        sets_attributes = source is not exported and exported.graph_module.meta["sets_attributes"]
        if sets_attributes and has_hidden_state(source, arguments, self._writable_tensors):
            raise ConversionError(_HIDDEN_STATE)
        inputs = ports.input_ports(arguments.leaves)
        self.examples: list[np.ndarray | None] = [
            as_array(x.value) for x in arguments.leaves if torch.is_tensor(x.value)
        ]
        taken = [port.name for port in inputs]
        output_names = distinct_names(ports.output_names(self.functional, self.writes.outputs), taken)
        if any(self.arguments.caches()) and not any(name.startswith(containers.PRESENT) for name in output_names):
            self.warnings.append(_CACHE_NOT_RETURNED)
        names = state_names(list(self.writes.state), taken + output_names)
        state = [
            StatePorts(Port(name, x.dtype, x.shape), output)
            for (name, output), x in zip(names, self.current_state(), strict=True)
        ]
        self.signature = Signature(inputs, output_names, state)
        self.space = SizeSpace(arguments.leaves, inputs)
        self.space.find_sums(exported)
        #: The condition on sizes that the source itself checks.
        self.accepted_sizes = accepted_sizes(exported, self.space) if source is exported else sympy.true
        #: The condition on sizes that the ONNX graph checks. The first conversion works it out.
        self.valid_sizes: Any = None
        #: The sizes that depend on data, and that the trace takes to be 1. Only `traced_at` adds any.
        self.assumed_ones: frozenset[Any] = frozenset()
        #: These are set only in the copies that `with_fixed_draws` and `with_seed` return.
        self.fixed_draws: FixedDraws | None = None
        self.seed: int | None = None

    def with_fixed_draws(self, draws: FixedDraws | None) -> TracedProgram:
        variant = copy(self)
        variant.fixed_draws = draws
        return variant

    def with_seed(self, seed: int) -> TracedProgram:
        variant = copy(self)
        variant.seed = seed
        return variant

    def trace(self, sizes: Sizes, min_dynamic_size: int = 0, ones: Collection[Any] = ()) -> ExportedProgram:
        """Traces the source again. That needs no values, so it works at sizes that are too large to run."""
        if any(isinstance(like, torch.SymInt) for like in user_inputs(self.exported)):
            raise ConversionError("a program that takes a symbolic integer cannot be traced again")
        module = self.source.module(check_guards=False) if isinstance(self.source, ExportedProgram) else self.source
        values = [x.value.new_empty(self.space.shape(x, sizes)) if x.axes else x.value for x in self.arguments.leaves]
        return export_at(module, self.arguments, values, min_dynamic_size, self.assumed_ones | {*ones})

    def traced_at(self, sizes: Sizes, ones: Collection[Any]) -> TracedProgram:
        """Returns a copy that holds a trace at these sizes. It raises unless that has the same outputs and state."""
        variant = self._starting_at(sizes)
        variant.exported, variant.assumed_ones = self.trace(sizes, ones=ones), self.assumed_ones | {*ones}
        variant.functional = without_aliased_writes(variant.exported)
        variant.writes = Writes(variant.functional)
        if _interface(variant) != _interface(self):
            raise ConversionError("the model has other outputs at these sizes")
        return variant

    def starting_at_its_trace(self) -> TracedProgram:
        """Returns a copy whose trials start at the sizes of its trace, instead of those of the examples."""
        is_program = self.source is self.exported
        return self._starting_at(self.space.example if is_program else self.space.traced_sizes(self.exported))

    def _starting_at(self, sizes: Sizes) -> TracedProgram:
        variant = copy(self)
        variant.space = copy(self.space)
        variant.space.example = sizes
        return variant

    def declared_ranges(self, trace: ExportedProgram) -> dict[Any, ValueRanges[Any]]:
        """Maps the trace's symbol for each dynamic axis to the range of sizes that the user allowed."""
        pairs = zip(self.arguments.leaves, user_inputs(trace), strict=True)
        sizes = [(like.shape[i], axis) for leaf, like in pairs for i, axis in leaf.axes.items()]
        axes = {size.node.expr: axis for size, axis in sizes if not isinstance(size, int)}
        if self.source is self.exported:
            return {size: bounds for size, bounds in self.exported.range_constraints.items() if size in axes}
        return {size: ValueRanges(a.size_at(a.low), int_oo) for size, a in axes.items()}

    @pytorch_lock()
    def current_state(self) -> list[np.ndarray]:
        weights = weights_of(self.source)
        return [as_array(weights[name]) for name in self.writes.state]

    def flatten(self, feed: Any) -> list[Any]:
        items = containers.plain_arguments(list(feed)) if containers.has_objects(feed) else list(feed)
        if len(items) != len(self.signature.inputs) or any(map(_holds_several_inputs, items)):
            items = tree_leaves(items)
            if len(items) == len(self.arguments.leaves):
                items = [x for x, leaf in zip(items, self.arguments.leaves, strict=True) if torch.is_tensor(leaf.value)]
        return [as_array(torch.as_tensor(x)) if torch.is_tensor(x) or np.iscomplexobj(x) else x for x in items]

    def make_valid(self, feed: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
        return valid_feed(feed, self.examples, self.arguments, self.space, self.exported)

    def run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None = None
    ) -> list[np.ndarray]:
        return self._run(feed, state, seconds, {})

    @pytorch_lock()
    def run_perturbed(self, sample: Sample, epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
        own = weights_of(self.source)
        weights = {
            name: as_tensor(perturbed(as_array(x), epsilon, rng), x) for name, x in own.items() if x.is_floating_point()
        }
        feed, state = ([perturbed(x, epsilon, rng) for x in arrays] for arrays in (sample.feed, sample.state))
        return self._run(feed, state, None, weights)

    @pytorch_lock()
    def _run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None, copies: Tensors
    ) -> list[np.ndarray]:
        values, buffers = self._bind(feed, state)
        with running_source(seconds), fixing(self.fixed_draws):
            if self.seed is not None:
                torch.default_generator.manual_seed(self.seed)
            weights = {name: x for name, x in copies.items() if name not in buffers}
            return [*map(as_array, self.call(values, buffers | weights))]

    @pytorch_lock()
    def record(self, sample: Sample) -> Tape:
        values, buffers = self._bind(sample.feed, sample.state)
        if isinstance(self.source, torch.nn.Module) and not all(map(_fits, values, user_inputs(self.exported))):
            # The module takes sizes that its trace does not.
            leaves = [Leaf(leaf.name, x, path=leaf.path) for leaf, x in zip(self.arguments.leaves, values, strict=True)]
            arguments = replace(self.arguments, leaves=leaves)
            traced = TracedProgram(self.source, export_module(self.source, arguments), arguments)
            return traced.with_fixed_draws(self.fixed_draws).record(sample)
        own, program = weights_of(self.source), self.functional
        copies = {name: own[name].detach().clone() for name in self._writable_tensors} | buffers
        specs = [spec for spec, _ in placeholders(program)]
        of_user = [position for position, spec in enumerate(specs) if spec.kind.name == "USER_INPUT"]
        fed = [position for position, x in zip(of_user, values, strict=True) if torch.is_tensor(x)]
        fed += (position for position, spec in enumerate(specs) if spec.target in buffers)
        with running_source():
            inputs = graph_inputs(program, self._as_traced(values), copies)
            return record(program.graph_module, inputs, fed, self.writes.results, self.fixed_draws)

    def _bind(self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray]) -> tuple[list[Any], Tensors]:
        """Turns arrays into the leaves of the arguments, and into the buffers that are state."""
        given, own = iter(feed), weights_of(self.source)
        values = [
            as_tensor(next(given), x.value) if torch.is_tensor(x.value) else x.value for x in self.arguments.leaves
        ]
        self._check_sizes(values)
        return values, {name: as_tensor(x, own[name]) for name, x in zip(self.writes.state, state, strict=True)}

    def _as_traced(self, values: Sequence[Any]) -> list[Any]:
        """Turns a scalar tensor into a Python int wherever the program takes a symbolic integer."""
        pairs = zip(values, user_inputs(self.exported), strict=True)
        return [x.item() if isinstance(like, torch.SymInt) else x for x, like in pairs]

    def call(
        self, values: Sequence[Any], copies: Tensors, replaced: Mapping[Node, GraphModule] | None = None
    ) -> list[Any]:
        """Runs the source on these leaves, with `copies` for its own tensors. Returns its results, then the next state.

        With `replaced`, it runs the graph that is converted instead, as `run_program` describes.
        """
        own = weights_of(self.source)
        copies = copies | {name: own[name].detach().clone() for name in self._writable_tensors if name not in copies}
        values = self._as_traced(values)
        if replaced is not None:
            results = run_program(self.functional, values, copies, replaced)
        elif isinstance(self.source, ExportedProgram):
            results = run_program(self.source, values, copies)
        else:
            results = run_module(self.source, self.arguments, values, copies)
        return [*results, *(copies[name] for name in self.writes.state)]

    def _check_sizes(self, values: Sequence[Any]) -> None:
        """Raises `SourceError` for sizes that the user ruled out, as if the source had rejected them."""
        seen: dict[Any, int] = {}
        for leaf, value in zip(self.arguments.leaves, values, strict=True):
            for index, axis in leaf.axes.items():
                size, rest = divmod(value.shape[index] - axis.offset, axis.scale)
                if rest or seen.setdefault(axis.variable, size) != size or not axis.low <= size <= (axis.high or size):
                    raise SourceError(f"axis {index} of {leaf.name!r} may not have the size {value.shape[index]}")
        if self.source is self.exported and not self.space.holds(self.accepted_sizes, seen):
            raise SourceError(f"the program needs {self.space.text(self.accepted_sizes)}")

    @cached_property
    def _writable_tensors(self) -> list[str]:
        """The names of the tensors that a run may write to. They include all buffers, since the mode may change."""
        return [*self.writes.state, *(name for name, _ in self.source.named_buffers())]

    def traits(self) -> Traits:
        nodes = list(all_nodes(self.functional.graph_module))
        tensors = [y for node in nodes for y in tree_leaves(inferred_value(node)) if torch.is_tensor(y)]
        return Traits(
            frozenset(dtype_of(y) for y in tensors if y.is_floating_point() or is_complex(y)),
            is_random=any(map(may_draw_random, nodes)),
            may_run_forever=any(node.target is torch.ops.higher_order.while_loop for node in nodes),
            quantizes=any(word in str(node.target) for node in nodes for word in ("fake_quant", "quantize")),
        )


def _interface(program: TracedProgram) -> list[Any]:
    """Returns what the traces of one model must have in common: the nesting and dtypes of results, and the state."""
    dtypes = [y if y is None else dtype_of(inferred_value(y)) for y in program.writes.outputs]
    return [program.exported.call_spec.out_spec, dtypes, [*program.writes.state]]


def _fits(value: Any, like: Any) -> bool:
    """Whether a value has every static size that PyTorch inferred for it."""
    return all(size in (None, value.shape[axis]) for axis, size in enumerate(static_shape(like)))


def _is_training(source: torch.nn.Module | ExportedProgram, exported: ExportedProgram) -> bool:
    """Whether the source is in training mode. A program shows that only in its dropouts and normalisations."""
    comes_from_program = hasattr(source, "range_constraints")
    if isinstance(source, torch.nn.Module) and not comes_from_program:
        return any(layer.training for layer in source.modules())
    for node in all_nodes(exported.graph_module):
        if isinstance(node.target, OpOverload):
            given = {name: x for (_, name, _), x in zip(parameters(node.target), arguments_of(node), strict=True)}
            drops = given.get("train") and given.get("p", given.get("dropout"))
            updates_statistics = given.get("training") and given.get("running_mean")
            if drops or updates_statistics:
                return True
    return False


def _holds_several_inputs(item: Any) -> bool:
    """Whether an item of a feed is a container of arrays. Nested lists of numbers are one input."""
    if isinstance(item, list | tuple):
        return any(x.ndim if torch.is_tensor(x) else np.ndim(x) for x in tree_leaves(item))
    return isinstance(item, Mapping)
