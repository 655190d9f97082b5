"""An exported program with its source, which is what the result is compared with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from yobx._errors import ConversionError
from yobx._signatures import distinct_names, state_names
from yobx.builder.dtypes import DType
from yobx.parity.reference import Port, Sample, SourceError, StatePorts, perturbed
from yobx.parity.tape import Tape
from yobx.parity.values import as_offsets
from yobx.torch import borders
from yobx.torch.arguments import Arguments, Leaf
from yobx.torch.conditions import SizeSpace
from yobx.torch.exporting import export_module
from yobx.torch.graphs import all_nodes, draws, placeholders, user_inputs
from yobx.torch.guards import accepted_sizes
from yobx.torch.mutations import without_aliased_writes
from yobx.torch.recording import record
from yobx.torch.running import Tensors, as_source, graph_inputs, remembers, run_module, run_program, weights_of
from yobx.torch.scope import arguments_of, example, parameters
from yobx.torch.state import Writes
from yobx.torch.tensors import as_array, as_tensor, dtype_of, is_complex, static_shape
from yobx.torch.threads import exclusively

_TRAINING = (
    "The module is in training mode, so dropout is random and batch normalisation uses each batch's own statistics."
    " Call .eval() on it before exporting or converting."
)
_REMEMBERS = (
    "the module keeps something from call to call in a Python attribute, which a file cannot. Keep it in a buffer"
    " (register_buffer), which becomes state, or pass it in and return it."
)


class Program:
    """Implements `yobx.parity.Reference`."""

    def __init__(
        self, source: torch.nn.Module | ExportedProgram, exported: ExportedProgram, arguments: Arguments
    ) -> None:
        self.source, self.exported, self.arguments = source, exported, arguments
        self.warnings = borders.settle_axes(arguments.leaves, user_inputs(exported))
        if _is_training(source, exported):
            self.warnings.append(_TRAINING)
        #: What is converted.
        self.functional = without_aliased_writes(exported)
        self.writes = Writes(self.functional)
        self.warnings += self.writes.warnings
        sets_attributes = source is not exported and exported.graph_module.meta["sets_attributes"]
        if sets_attributes and remembers(source, arguments, self._changing):
            raise ConversionError(_REMEMBERS)
        self.inputs = borders.input_ports(arguments.leaves)
        self.examples: list[np.ndarray | None] = [
            as_array(x.value) for x in arguments.leaves if torch.is_tensor(x.value)
        ]
        taken = [port.name for port in self.inputs]
        self.output_names = distinct_names(borders.output_names(self.functional, self.writes.outputs), taken)
        names = state_names(list(self.writes.state), taken + self.output_names)
        self.state = [
            StatePorts(Port(name, x.dtype, x.shape), output)
            for (name, output), x in zip(names, self.current_state(), strict=True)
        ]
        self.space = SizeSpace(arguments.leaves, self.inputs)
        #: The condition on sizes that the source itself checks.
        self.accepted_sizes = accepted_sizes(exported, self.space) if source is exported else sympy.true
        #: The one that the file checks. The first conversion works it out.
        self.valid_sizes: Any = None

    def declared_ranges(self, trace: ExportedProgram) -> dict[Any, ValueRanges[Any]]:
        """For the trace's symbol of each dynamic axis, the sizes that the user allowed."""
        pairs = zip(self.arguments.leaves, user_inputs(trace), strict=True)
        sizes = [(like.shape[i], axis) for leaf, like in pairs for i, axis in leaf.axes.items()]
        axes = {size.node.expr: axis for size, axis in sizes if not isinstance(size, int)}
        if self.source is self.exported:
            return {size: bounds for size, bounds in self.exported.range_constraints.items() if size in axes}
        return {size: ValueRanges(a.scale * a.low + a.offset, int_oo) for size, a in axes.items()}

    @exclusively()
    def current_state(self) -> list[np.ndarray]:
        weights = weights_of(self.source)
        return [as_array(weights[name]) for name in self.writes.state]

    def flatten(self, feed: Any) -> list[Any]:
        items = list(feed)
        if len(items) != len(self.inputs) or any(
            isinstance(x, Mapping) or any(map(np.ndim, _within(x))) for x in items
        ):
            items = tree_leaves(items)
            if len(items) == len(self.arguments.leaves):
                items = [x for x, leaf in zip(items, self.arguments.leaves, strict=True) if torch.is_tensor(leaf.value)]
        return [as_array(torch.as_tensor(x)) if torch.is_tensor(x) or np.iscomplexobj(x) else x for x in items]

    def make_valid(self, feed: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
        """Values that are drawn from an example repeat, and PyTorch leaves open how `topk` orders equal ones."""
        pairs = zip(feed, self.examples, strict=True)
        return [as_offsets(x) if _are_offsets(example) else perturbed(x, 1e-3, rng) for x, example in pairs]

    def run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None = None
    ) -> list[np.ndarray]:
        return self._run(feed, state, seconds, {})

    @exclusively()
    def run_perturbed(self, sample: Sample, epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
        own = weights_of(self.source)
        weights = {
            name: as_tensor(perturbed(as_array(x), epsilon, rng), x) for name, x in own.items() if x.is_floating_point()
        }
        feed, state = ([perturbed(x, epsilon, rng) for x in arrays] for arrays in (sample.feed, sample.state))
        return self._run(feed, state, None, weights)

    @exclusively()
    def _run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None, copies: Tensors
    ) -> list[np.ndarray]:
        values, starts = self._bound(feed, state)
        with as_source(seconds):
            return [*map(as_array, self.call(values, starts | {k: x for k, x in copies.items() if k not in starts}))]

    @exclusively()
    def record(self, sample: Sample) -> Tape:
        values, starts = self._bound(sample.feed, sample.state)
        if isinstance(self.source, torch.nn.Module) and not all(map(_fits, values, user_inputs(self.exported))):
            # The module takes sizes that its trace does not.
            leaves = [Leaf(leaf.name, x) for leaf, x in zip(self.arguments.leaves, values, strict=True)]
            arguments = Arguments(leaves, self.arguments.spec)
            return Program(self.source, export_module(self.source, arguments), arguments).record(sample)
        own, program = weights_of(self.source), self.functional
        copies = {name: own[name].detach().clone() for name in self._changing} | starts
        varies = [spec.kind.name == "USER_INPUT" or spec.target in starts for spec, _ in placeholders(program)]
        with as_source():
            inputs = graph_inputs(program, self._as_traced(values), copies)
            return record(program.graph_module, inputs, varies, self.writes.results)

    def _bound(self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray]) -> tuple[list[Any], Tensors]:
        """The leaves of the arguments, and the buffers that are state."""
        given, own = iter(feed), weights_of(self.source)
        values = [
            as_tensor(next(given), x.value) if torch.is_tensor(x.value) else x.value for x in self.arguments.leaves
        ]
        self._check_sizes(values)
        return values, {name: as_tensor(x, own[name]) for name, x in zip(self.writes.state, state, strict=True)}

    def _as_traced(self, values: Sequence[Any]) -> list[Any]:
        pairs = zip(values, user_inputs(self.exported), strict=True)
        return [x.item() if isinstance(like, torch.SymInt) else x for x, like in pairs]

    def call(
        self, values: Sequence[Any], copies: Tensors, replaced: Mapping[Node, GraphModule] | None = None
    ) -> list[Any]:
        """The source's results and next state; with `replaced`, those of the graph that is converted."""
        own = weights_of(self.source)
        copies = copies | {name: own[name].detach().clone() for name in self._changing if name not in copies}
        values = self._as_traced(values)
        if replaced is not None:
            results = run_program(self.functional, values, copies, replaced)
        elif isinstance(self.source, ExportedProgram):
            results = run_program(self.source, values, copies)
        else:
            results = run_module(self.source, self.arguments, values, copies)
        return [*results, *(copies[name] for name in self.writes.state)]

    def _check_sizes(self, values: Sequence[Any]) -> None:
        """Sizes that the user ruled out count as rejected."""
        seen: dict[Any, int] = {}
        for leaf, value in zip(self.arguments.leaves, values, strict=True):
            for index, axis in leaf.axes.items():
                size, rest = divmod(value.shape[index] - axis.offset, axis.scale)
                if rest or seen.setdefault(axis.variable, size) != size or not axis.low <= size <= (axis.high or size):
                    raise SourceError(f"axis {index} of {leaf.name!r} may not have the size {value.shape[index]}")
        if self.source is self.exported and not self.space.holds(self.accepted_sizes, seen):
            raise SourceError(f"the program needs {self.space.text(self.accepted_sizes)}")

    @cached_property
    def _changing(self) -> list[str]:
        """The tensors that a run may write to: all buffers, since the source may be in another mode by now."""
        return [*self.writes.state, *(name for name, _ in self.source.named_buffers())]

    def float_dtypes(self) -> set[DType]:
        values = [y for node in all_nodes(self.functional.graph_module) for y in tree_leaves(example(node))]
        return {dtype_of(y) for y in values if torch.is_tensor(y) and (y.is_floating_point() or is_complex(y))}

    def is_random(self) -> bool:
        return any(map(draws, all_nodes(self.functional.graph_module)))

    def may_run_forever(self) -> bool:
        return any(node.target is torch.ops.higher_order.while_loop for node in all_nodes(self.functional.graph_module))


def _fits(value: Any, like: Any) -> bool:
    return all(size in (None, value.shape[axis]) for axis, size in enumerate(static_shape(like)))


def _is_training(source: torch.nn.Module | ExportedProgram, exported: ExportedProgram) -> bool:
    """A program shows its mode only in the arguments of its dropouts and normalisations."""
    if isinstance(source, torch.nn.Module) and not hasattr(source, "range_constraints"):  # No program's `module()`.
        return any(layer.training for layer in source.modules())
    for node in all_nodes(exported.graph_module):
        if isinstance(node.target, torch._ops.OpOverload):
            given = {name: x for (_, name, _), x in zip(parameters(node.target), arguments_of(node), strict=True)}
            if (given.get("train") and given.get("p", given.get("dropout"))) or (
                given.get("training") and given.get("running_mean")
            ):
                return True
    return False


def _are_offsets(x: np.ndarray | None) -> bool:
    """Whether an example is a vector of integers that rise from 0, as where each bag starts."""
    return (
        x is not None
        and x.dtype.kind == "i"
        and x.ndim == 1
        and x.size > 1
        and x[0] == 0 < x[-1]
        and min(np.diff(x)) >= 0
    )


def _within(item: Any) -> list[Any]:
    """The leaves of a list, as NumPy can measure them. One input may be written as lists of numbers."""
    return (
        [np.empty(x.shape, bool) if torch.is_tensor(x) else x for x in tree_leaves(item)]
        if isinstance(item, list | tuple)
        else []
    )
