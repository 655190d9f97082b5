"""Finds the sizes at which a function takes a path that its export lacks.

JAX answers `size == 1` with False for a symbolic size, and `if size % 2:` with True, and records neither. So yobx notes
each such test in the user's code. At a size where the answer is the other one, it runs the function and its export,
and refuses the function if they differ.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any

import jax
import numpy as np

from yobx._errors import ConversionError
from yobx._text import format_shape, printable
from yobx.builder.dtypes import is_float
from yobx.stablehlo.internals import evaluated, variables_in
from yobx.stablehlo.tracing.arrays import for_file, for_jax, port_for
from yobx.stablehlo.tracing.programs import Program

#: These packages compare sizes only to validate them, or to choose between equivalent computations.
_LIBRARIES = {"flax", "jax", "jaxlib", "keras", "numpy", "opt_einsum", "yobx", *sys.stdlib_module_names}
_MAX_SIZE, _MAX_ELEMENTS, _MAX_TRIALS = 1 << 16, 1 << 24, 32
_Shapes = Sequence[Sequence[Any]]


class SizeTests:
    """The `==`, `!=` and `%` that the user's code has applied to symbolic sizes during a trace."""

    def __init__(self) -> None:
        #: Maps the text of each test to its operator, its operands and the user's line.
        self._tests: dict[str, tuple[str, Any, Any, str]] = {}
        self._is_listening = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        self._is_listening = True
        try:
            yield
        finally:
            self._is_listening = False

    def report(self, operator: str, left: Any, right: Any, caller: FrameType) -> None:
        if self._is_listening and caller.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            line = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
            self._tests.setdefault(f"{left} {operator} {right}", (operator, left, right, line))

    def check(
        self, program: Program, shapes: _Shapes, start: Mapping[str, int], trace: Callable[[_Shapes], Any]
    ) -> None:
        """Raises if the function and its export differ at a size where one of the tests has the other answer.

        `shapes` are the inputs' symbolic shapes, and `start` has a typical value for their variables.
        """
        start = {name: start.get(name, 2) for shape in shapes for size in shape for name in variables_in(size)}
        for fixed, line in islice(self._trials(shapes, start, trace), _MAX_TRIALS):
            trial = [tuple(evaluated(size, start | fixed) for size in shape) for shape in shapes]
            if sum(np.prod(shape) for shape in trial) <= _MAX_ELEMENTS and _differs(program, trial):
                inputs = zip(program.arguments.inputs, trial, strict=True)
                where = ", ".join(f"{x.name}{format_shape(shape)}" for x, shape in inputs)
                raise ConversionError(
                    printable(f"the function tests a dynamic size ({line}), and takes another path on {where}")
                    + ", which jax.export leaves out. Leave that axis static, or choose with jax.lax.cond or jnp.where"
                )

    def _trials(
        self, shapes: _Shapes, start: dict[str, int], trace: Callable[[_Shapes], Any]
    ) -> Iterator[tuple[dict[str, int], str]]:
        """Yields values for some variables, with the line of the test that they answer the other way.

        Such an answer may lead to a further test, as in `h == w == 14`. So the function is traced again there.
        """
        pending, seen = deque([(dict[str, int](), self._tests)]), []
        while pending:
            earlier, tests = pending.popleft()
            for operator, left, right, line in tests.values():
                for values in _solutions(left % right if "mod" in operator else left - right, start | earlier):
                    if (fixed := earlier | values) in seen:
                        continue
                    seen.append(fixed)
                    yield fixed, line
                    if len(fixed) < len(start):
                        self._tests = {}
                        with suppress(Exception), self.listening():  # The function may raise anything.
                            trace([[_with_values(size, fixed) for size in shape] for shape in shapes])
                        pending.append((fixed, self._tests))


def _with_values(size: Any, values: Mapping[str, int]) -> Any:
    return evaluated(size, values) if variables_in(size) <= values.keys() else size


def _solutions(size: Any, start: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Yields for each variable a value at which the size is 0, while the others are as in `start`."""
    for name in sorted(variables_in(size)):
        nearest_first = sorted(range(1, _MAX_SIZE), key=lambda value: abs(value - start[name]))
        with suppress(StopIteration):
            yield next({name: n} for n in nearest_first if not evaluated(size, {**start, name: n}))


def _differs(program: Program, shapes: Sequence[tuple[int, ...]]) -> bool:
    """Whether the function and its export give different results on random inputs of these shapes."""
    rng, inputs = np.random.default_rng(0), []
    for x, shape in zip(program.arguments.inputs, shapes, strict=True):
        port = port_for(x.name, x.dtype, shape)
        sizes = [int(size or 0) for size in port.shape or ()]
        drawn = rng.uniform(0.1, 1, sizes) if is_float(port.dtype) else rng.integers(0, 2, sizes)
        inputs.append(for_jax(np.asarray(drawn, port.dtype), x))
    try:
        expected, _ = program.run(inputs, {}, lambda weight: weight)
        results = jax.jit(program.exported.call)(*program.weights.values(), *inputs)
    except Exception:  # The function or the export's constraints rule these sizes out.
        return False
    if len(expected) != len(program.output_names):
        return True
    pairs = zip(map(for_file, results), map(for_file, expected), strict=False)
    return not all(_are_close(got, want) for got, want in pairs)


def _are_close(got: np.ndarray, want: np.ndarray) -> bool:
    if (got.shape, got.dtype) != (want.shape, want.dtype) or not is_float(want.dtype):
        return got.dtype == want.dtype and np.array_equal(got, want)
    tolerance, want = 100 * float(jax.numpy.finfo(want.dtype).eps), want.astype(np.float64)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return bool(np.allclose(got.astype(np.float64), want, tolerance, tolerance * scale, equal_nan=True))
