"""A record of one run of a source or of an ONNX graph, op by op, with its loops unrolled and every value kept.

`verify` derives its inputs from a source's `Tape`, and the diagnosis compares that tape with the ONNX graph's.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import is_float
from yobx.builder.provenance import Origin
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.operand_roles import Role
from yobx.frontend.runs import SourceError

MAX_STEPS = 300_000
#: The limit for one tape. A diagnosis holds up to three tapes at once.
_MAX_BYTES = 4 << 30

#: Runs an op again, on other data.
Compute: TypeAlias = Callable[[list[Any]], Sequence[Any]]
#: Returns the roles of an op's operands. It is a function because most steps are never asked.
Roles: TypeAlias = Callable[[], Sequence[Role]]
#: For each loop around an op, the number of its iteration.
Iterations: TypeAlias = tuple[int, ...]


class TooManySteps(ConversionError):
    """A run has more steps than are worth keeping."""


class OpRejected(SourceError):
    """An op rejected its operands. The `tape` has the steps up to it, and the op as its `rejected` step."""

    def __init__(self, message: str, tape: Tape) -> None:
        super().__init__(message)
        self.tape = tape


class Grid(NamedTuple):
    """In a quantised tensor, the level `q` stands for `(q - zero_point) * step`."""

    step: float
    zero_point: int


@dataclass(eq=False, slots=True)
class Value:
    """One value of a recorded run: an input, a constant, or a result of a step."""

    #: An array, or another object if the value is not a tensor. None if its op failed.
    data: Any
    #: The step that computed the value. None for an input or a constant.
    step: Step | None = None
    #: Whether the value depends on the model's inputs.
    varies: bool = False
    #: Whether the value depends on a random op.
    is_random: bool = False
    #: The framework's own tensor or object, of which `data` is the NumPy form.
    native: Any = None
    #: Set if `data` has the levels of a quantised tensor. Two right kernels may give levels that are one step apart.
    grid: Grid | None = None
    #: Whether the value varies only with sizes. Rounding cannot change it, so no tie excuses a difference in it.
    follows_sizes: bool = False

    @property
    def is_array(self) -> bool:
        return isinstance(self.data, np.ndarray)

    @property
    def holds_floats(self) -> bool:
        return self.is_array and is_float(self.data.dtype)


@dataclass(eq=False, slots=True)
class Step:
    """One execution of one op. An op in a loop has a step for each iteration."""

    #: The index of the step in `Tape.steps`.
    number: int
    origin: Origin
    iterations: Iterations
    inputs: list[Value]
    compute: Compute
    #: Whether the op itself draws random values.
    draws: bool
    behavior: Behavior
    roles: Roles = tuple
    outputs: list[Value] = field(default_factory=list)

    @property
    def jumps(self) -> bool:
        """Whether the last bit of a float operand can move a result by a whole step, as in a cast or a comparison."""
        if any(y.follows_sizes for y in self.outputs):
            return False
        if Behavior.MEASURES in self.behavior or not any(x.holds_floats for x in self.inputs):
            return bool(self.behavior & (Behavior.TIES | Behavior.MET_EQUAL_SCORES))
        return Behavior.JUMPS in self.behavior or any(y.is_array and not y.holds_floats for y in self.outputs)

    def only_moves(self, result: Value) -> bool:
        """Whether a result of floats has just the elements of the first operand, as after Reshape or Identity."""
        if not self.inputs or not (x := self.inputs[0]).holds_floats or x.data.size != result.data.size:
            return False
        before, after = (np.sort(value.data.astype(np.float64), None) for value in (x, result))
        return np.array_equal(before, after, equal_nan=True)


@dataclass(frozen=True)
class Branch:
    """One execution of an op that runs one of `count` branches. Of two, the first is the one for true."""

    origin: Origin
    selector: Value
    taken: int
    count: int


class Tape:
    """The steps of one run, in the order in which they ran."""

    def __init__(self, behavior_of: Callable[[str], Behavior], max_steps: int = MAX_STEPS) -> None:
        """`behavior_of` says, for an op type of the graph that is recorded, how the op reacts to rounding."""
        self._behavior_of = behavior_of
        self._max_steps, self._bytes = max_steps, 0
        self.steps: list[Step] = []
        #: The model's inputs in the order of its signature, and then any other values that were fed.
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.branches: list[Branch] = []
        #: Whether a loop ended before its first iteration.
        self.has_idle_loop = False
        #: The step whose op rejected its operands, if one did. It is the last of `steps` that means anything.
        self.rejected: Step | None = None
        #: The results of a source's ops, by the key of their `ProbePoint` and their loop iterations.
        self.results: dict[tuple[Hashable, Iterations], Value] = {}
        #: The iterations of the loops that are running.
        self.iterations: Iterations = ()

    @property
    def may_take_other_paths(self) -> bool:
        """Whether another run may have ops that this one lacks."""
        return bool(self.branches) or self.has_idle_loop

    def add(
        self,
        origin: Origin,
        inputs: list[Value],
        compute: Compute,
        results: Iterable[Any],
        draws: bool = False,
        roles: Roles = tuple,
    ) -> Step:
        """Records an op that has run."""
        if len(self.steps) == self._max_steps:
            raise TooManySteps(f"the run takes more than {self._max_steps:,} steps, so give shorter feeds")
        behavior = self._behavior_of(origin.op_type)
        step = Step(len(self.steps), origin, self.iterations, inputs, compute, draws, behavior, roles)
        varies = any(x.varies for x in inputs)
        is_random = draws or any(x.is_random for x in inputs)
        reads_sizes = Behavior.MEASURES in behavior or all(x.follows_sizes for x in inputs if x.varies)
        follows_sizes = varies and reads_sizes and not is_random
        step.outputs = [Value(data, step, varies, is_random, follows_sizes=follows_sizes) for data in results]
        self._bytes += sum(value.data.nbytes for value in step.outputs if varies and value.is_array)
        if self._bytes > _MAX_BYTES:
            raise ConversionError(f"the run's values take more than {_MAX_BYTES >> 30} GiB, so give smaller feeds")
        self.steps.append(step)
        return step

    def run(self, origin: Origin, inputs: list[Value], compute: Compute, roles: Roles = tuple) -> Step:
        """Runs an op on the data of `inputs`, and records it."""
        return self.add(origin, inputs, compute, compute([value.data for value in inputs]), roles=roles)

    def add_control_flow_result(self, origin: Origin, value: Value, conditions: Sequence[Value]) -> Value:
        """Records that a loop or a branch returns `value`, and returns the new value for that result.

        The `conditions` count as inputs of the step, since a wrong condition can cause a wrong result.
        """
        (result,) = self.run(origin, [value, *conditions], lambda data: data[:1]).outputs
        result.native = value.native
        return result

    def treat_as_deterministic(self) -> None:
        """Clears the marks of randomness, so that a graph without random ops has no difference excused as random."""
        for step in self.steps:
            step.draws = False
            for value in step.outputs:
                value.is_random = False

    def discard(self) -> None:
        """Empties the tape. Steps and values refer to each other, so their memory would otherwise be freed late."""
        for step in self.steps:
            step.outputs = []
        self.steps, self.inputs, self.outputs, self.branches, self.results = [], [], [], [], {}

    def store_result(self, key: Hashable, value: Value) -> None:
        """Stores an op's result for the current iteration, under the key of its `ProbePoint`."""
        self.results[key, self.iterations] = value

    @contextmanager
    def iteration(self, number: int) -> Iterator[None]:
        """Marks the steps that the block records as belonging to this iteration of a loop."""
        self.iterations += (number,)
        try:
            yield
        finally:
            self.iterations = self.iterations[:-1]


def steps_leading_to(values: Iterable[Value], known: Collection[Value] = ()) -> list[Step]:
    """Returns, in order, the steps that compute `values`, going back no further than the `known` values."""
    found: set[Step] = set()
    pending = [value.step for value in values]
    while pending:
        if (step := pending.pop()) is not None and step not in found:
            found.add(step)
            pending += (value.step for value in step.inputs if value not in known)
    return sorted(found, key=lambda step: step.number)


def operands_of(steps: Collection[Step]) -> list[Value]:
    """Returns the values that these steps read but do not compute."""
    inside = set(steps)
    return list(dict.fromkeys(value for step in steps for value in step.inputs if value.step not in inside))


def replay(steps: Iterable[Step], changed: Mapping[Value, Any]) -> dict[Value, Any]:
    """Runs again the steps that depend on the `changed` values. Returns the new data, including that of `changed`."""
    data = dict(changed)
    for step in steps:
        if any(value in data for value in step.inputs):
            results = step.compute([data.get(value, value.data) for value in step.inputs])
            data.update(zip(step.outputs, results, strict=False))
    return data
