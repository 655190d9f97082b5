"""The concrete function of a source. yobx converts it, and runs it to compare the result with."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from yobx._text import brief
from yobx._timeouts import interrupting_after, stopping_after
from yobx.builder.dtypes import as_pairs
from yobx.builder.protocol import Shape
from yobx.frontend.capabilities import LIKELY_RANKS, Traits
from yobx.frontend.fixed_draws import FixedDraws
from yobx.frontend.port_names import distinct_names
from yobx.frontend.runs import Sample, SourceError, SourceTimeout, perturbed
from yobx.frontend.signature import Signature
from yobx.frontend.tape import Tape
from yobx.tensorflow.analysis.input_shapes import possible_shapes
from yobx.tensorflow.analysis.loop_analysis import LoopAnalysis
from yobx.tensorflow.analysis.nested_functions import LOOPS, Aliases, all_operations
from yobx.tensorflow.analysis.op_paths import Place
from yobx.tensorflow.analysis.seeds import SPLIT_AMONG_THREADS, on_one_thread
from yobx.tensorflow.analysis.xla_modules import XLA_CALL, module_of
from yobx.tensorflow.internals import CancellationManager, anonymous_name, call_flat
from yobx.tensorflow.registry import RANDOM
from yobx.tensorflow.tracing.arguments import flatten_feed, tensors_in
from yobx.tensorflow.tracing.channels_first import is_channels_first
from yobx.tensorflow.tracing.composite_tensors import as_tensor, with_valid_composites
from yobx.tensorflow.tracing.prepared_graph import PreparedGraph
from yobx.tensorflow.tracing.recorder import record
from yobx.tensorflow.tracing.session_captures import with_eager_captures
from yobx.tensorflow.tracing.sources import Source
from yobx.tensorflow.tracing.state import GENERATOR_STATES, AssignedVariable, Assignments
from yobx.tensorflow.tracing.tracer import names_of_outputs, trace
from yobx.tensorflow.translation.bindings import is_plain, numpy_dtype, read_variable, stored_array, stored_type

#: Where sizes may run away, no op may be asked for more elements than this, and this multiple of an input's.
_MAX_ELEMENTS, _MAX_GROWTH = 2**16, 16


class TracedFunction:
    """A `RunnableModel` with all capabilities that `verify` can use."""

    def __init__(self, source: Source, arguments: list[Any]) -> None:
        self.source, self.arguments = source, arguments
        self._leaves = tf.nest.flatten(arguments)
        tensors = tensors_in(self._leaves)
        inputs = [tensor.port() for tensor in tensors]
        self.examples = [tensor.example for tensor in tensors]
        self.function = with_eager_captures(trace(source, arguments, tensors))
        self._prepared = PreparedGraph(self.function.graph)
        self.place = Place(source.numbered_layers())
        input_names = [port.name for port in inputs]
        output_names = distinct_names(names_of_outputs(source, self.function), input_names)
        self.assignments = Assignments(self.function, [*input_names, *output_names])
        self.signature = Signature(inputs, output_names, list(self.assignments.state.values()))
        #: These are set only in the copies that `with_fixed_draws` and `with_seed` return.
        self.fixed_draws: FixedDraws | None = None
        self.seed: int | None = None

    def with_fixed_draws(self, draws: FixedDraws) -> TracedFunction:
        variant = copy(self)
        variant.fixed_draws = draws
        return variant

    def with_seed(self, seed: int) -> TracedFunction:
        variant = copy(self)
        variant.seed = seed
        return variant

    def flatten(self, feed: Any) -> list[Any]:
        return flatten_feed(self.source, self._leaves, feed)

    def make_valid(self, feed: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
        specs = [
            spec for spec in tf.nest.flatten(self.function.structured_input_signature) if isinstance(spec, tf.TypeSpec)
        ]
        return with_valid_composites(specs, feed, rng)

    @property
    def inputs_without_rank(self) -> dict[int, str]:
        """The names of the inputs that have no shape, by position."""
        return {position: port.name for position, port in enumerate(self.signature.inputs) if port.shape is None}

    @property
    def has_axes_to_place(self) -> bool:
        """Whether `dynamic_shapes` names axes of an input that has no shape."""
        return any(tensor.axes for tensor in tensors_in(self._leaves))

    def likely_shapes(self) -> Iterator[list[Shape]]:
        tensors = tensors_in(self._leaves)
        for shapes in possible_shapes(self.function.graph, list(self.inputs_without_rank), LIKELY_RANKS):
            yield [stored_type(x.dtype, shapes.get(position))[1] or () for position, x in enumerate(tensors)]

    def current_state(self) -> list[np.ndarray]:
        return [variable.value() for variable in self.assignments.state]

    def run_perturbed(self, sample: Sample, epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
        weights: dict[int, Any] = {}
        for variable in self.function.graph.variables:
            if variable.dtype.is_floating:
                value = stored_array(read_variable(variable.handle, variable.dtype))
                weights[id(variable.handle)] = _BareVariable(perturbed(value, epsilon, rng))
        feed, state = ([perturbed(x, epsilon, rng) for x in arrays] for arrays in (sample.feed, sample.state))
        return self._run(feed, state, None, weights)

    def run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None = None
    ) -> list[np.ndarray]:
        # Only a run op by op can be stopped in time.
        if seconds is not None and (self._sizes_may_run_away or self._has_open_loop_in_xla):
            with _as_source_errors(), interrupting_after(seconds):
                self._record(feed, state, {})
        if self.source.original is None or self.assignments.state or self._needs_one_thread or self._runs_op_by_op:
            return self._run(feed, state, seconds, {})
        arrays = [as_tensor(x, tensor.dtype).numpy() for x, tensor in zip(feed, self.function.inputs, strict=False)]
        with _as_source_errors():
            results = self.source.original(arrays, seconds)
        return [as_pairs(np.asarray(y, object if isinstance(y, bytes) else None)) for y in results]

    def _run(
        self,
        feed: Sequence[np.ndarray],
        state: Sequence[np.ndarray],
        seconds: float | None,
        copies: dict[int, tf.Variable],
    ) -> list[np.ndarray]:
        if self._runs_op_by_op:
            with _as_source_errors(), interrupting_after(seconds):
                return [value.data for value in self._record(feed, state, copies).outputs]
        arguments, captures = self._bind(feed, state, copies)

        def call() -> tuple[tf.Tensor, ...]:
            results = tf.nest.flatten(call_flat(self.function, arguments, captures), expand_composites=True)
            return tuple(y for y in results if y is not None)

        tensors = list(_call(partial(on_one_thread, call) if self._needs_one_thread else call, seconds))
        tensors += [copies[id(variable.handle)] for variable in self.assignments.state]
        return [as_pairs(np.asarray(y.numpy(), object if y.dtype == tf.string else None)) for y in tensors]

    def record(self, sample: Sample) -> Tape:
        with _as_source_errors():
            return self._record(sample.feed, sample.state, {})

    def _record(self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], copies: dict[int, tf.Variable]) -> Tape:
        arguments, captures = self._bind(feed, state, copies)
        variables = {variable.position: copies[id(variable.handle)] for variable in self.assignments.state}
        are_set = self.fixed_draws is not None and self.fixed_draws.as_converted
        reseeded = [] if are_set else [variable.position for variable in self.assignments.reseeded]
        limit = max([_MAX_ELEMENTS, *(_MAX_GROWTH * x.size for x in feed)]) if self._sizes_may_run_away else math.inf
        return record(self._prepared, self.place, arguments, captures, variables, reseeded, self.fixed_draws, limit)

    def _bind(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], copies: dict[int, tf.Variable]
    ) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Returns the arguments and the captures for one call.

        Each variable that the function assigns to is replaced with a copy, so that the user's variable keeps its value.
        `copies` maps the id of a handle to its replacement, and this method adds to it.
        """
        given = dict(zip(self.assignments.state, state, strict=True))
        for variable in self.assignments.all:
            start = given[variable] if variable in given else self._start_of(variable)
            copies[id(variable.handle)] = tf.Variable(start, dtype=variable.spec.dtype, shape=tf.TensorShape(None))
        captures = [copies[id(x)].handle if id(x) in copies else x for x in self.function.captured_inputs]
        return [as_tensor(x, tensor.dtype) for x, tensor in zip(feed, self.function.inputs, strict=False)], captures

    def _start_of(self, variable: AssignedVariable) -> Any:
        """Returns the value at which a run starts a variable that is not state."""
        if variable in self.assignments.reseeded:
            own = variable.value()
            if self.fixed_draws is not None:
                return np.full_like(own, self.fixed_draws.quantile * GENERATOR_STATES)
            if self.seed is not None:
                rng = np.random.default_rng([self.seed, variable.position])
                return rng.integers(GENERATOR_STATES, size=own.shape).astype(own.dtype)
        return variable.read()

    def traits(self) -> Traits:
        dtypes = {tensor.dtype.real_dtype for op in all_operations(self.function.graph) for tensor in op.outputs}
        floats = frozenset(numpy_dtype(dtype) for dtype in dtypes if dtype.is_floating and is_plain(dtype))
        return Traits(
            floats.union(*(inner.float_dtypes for inner in self._traits_of_modules)),
            is_random=bool(self.assignments.reseeded) or not RANDOM.isdisjoint(self.op_types),
            may_run_forever=bool(self._open_loops) or self._has_open_loop_in_xla,
            quantizes=any(op_type.startswith(("Dequantize", "FakeQuant", "Quantize")) for op_type in self.op_types),
        )

    @cached_property
    def _traits_of_modules(self) -> list[Traits]:
        return [module_of(op).traits for op in all_operations(self.function.graph) if op.type == XLA_CALL]

    @property
    def _has_open_loop_in_xla(self) -> bool:
        return any(inner.may_run_forever for inner in self._traits_of_modules)

    @cached_property
    def op_types(self) -> set[str]:
        return {op.type for op in all_operations(self.function.graph)}

    @cached_property
    def _open_loops(self) -> list[LoopAnalysis]:
        """The loops that only their data ends."""
        aliases = Aliases()
        loops = (LoopAnalysis(op, aliases) for op in all_operations(self.function.graph) if op.type in LOOPS)
        return [loop for loop in loops if not loop.counts_up]

    @cached_property
    def _sizes_may_run_away(self) -> bool:
        """Whether such a loop may compute sizes from floats, as an image pyramid does. It can fill memory quickly."""
        casts = (op for loop in self._open_loops for op in all_operations(loop.body) if op.type == "Cast")
        return any(op.inputs[0].dtype.is_floating and op.outputs[0].dtype.is_integer for op in casts)

    @property
    def _runs_op_by_op(self) -> bool:
        """Whether some op needs a stand-in, so that TensorFlow cannot run the graph as a whole."""
        return self.fixed_draws is not None or self._has_channels_first_ops

    @cached_property
    def _has_channels_first_ops(self) -> bool:
        return any(map(is_channels_first, all_operations(self.function.graph)))

    @property
    def _needs_one_thread(self) -> bool:
        return not SPLIT_AMONG_THREADS.isdisjoint(self.op_types)


class _BareVariable:
    """A variable that is only a handle, which is far quicker to make than a `tf.Variable`."""

    def __init__(self, value: np.ndarray) -> None:
        tensor = tf.constant(value)
        self.handle = tf.raw_ops.VarHandleOp(dtype=tensor.dtype, shape=tensor.shape, shared_name=anonymous_name())
        tf.raw_ops.AssignVariableOp(resource=self.handle, value=tensor)


def _call(function: Callable[[], Any], seconds: float | None) -> Any:
    """Calls a function of TensorFlow ops, and cancels it after `seconds`."""
    manager = CancellationManager()
    with _as_source_errors(), stopping_after(seconds, manager.start_cancel):
        return manager.get_cancelable_function(function)()


@contextmanager
def _as_source_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise SourceTimeout(str(error)) from None
    except tf.errors.OpError as error:
        lines = [line for line in error.message.splitlines() if line.strip() and "[[" not in line]
        raise SourceError(brief(lines[-1] if lines else type(error).__name__)) from error
