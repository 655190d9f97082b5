"""Every use of JAX's private API. It is tested with JAX 0.10."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import jax
import numpy as np
from jax._src import source_info_util
from jax._src.export import shape_poly
from jax._src.interpreters import mlir
from jax.extend.backend import get_backend, get_compile_options

_SIZES_FILE = shape_poly.__file__


def compiled(module: Any) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    """Compiles a module for the CPU. Its arguments have static shapes, from which its other shapes follow."""
    backend = get_backend("cpu")
    device = backend.local_devices()[0]
    static = mlir.module_to_bytecode(mlir.refine_polymorphic_shapes(module))
    executable = backend.compile_and_load(static, [device], get_compile_options(1, 1))

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        with jax.enable_x64():
            return [np.asarray(y) for y in executable.execute([jax.device_put(x, device) for x in arrays])]

    return run


def frames_of(equation: Any) -> list[tuple[str, int]]:
    """Returns the file and the line of each call that led to an equation of a jaxpr, from the innermost on."""
    return [
        (frame.file_name, frame.start_line) for frame in source_info_util.user_frames(equation.source_info.traceback)
    ]


def constraints_of(size: Any) -> list[str]:
    return [constraint.debug_str for constraint in size.scope._explicit_constraints]


def variables_in(size: Any) -> set[str]:
    return size._get_vars() if jax.export.is_symbolic_dim(size) else set()


def evaluated(size: Any, variables: Mapping[str, int]) -> int:
    return int(size._evaluate(variables) if jax.export.is_symbolic_dim(size) else size)


class WatchedScope(jax.export.SymbolicScope):
    """A scope that reports each `==`, `!=` and `%` on its sizes, with the frame of the code that applies it.

    All arithmetic on a symbolic size reads its scope's rules, which is how the scope learns of it.
    """

    def __init__(
        self, constraints: Sequence[str], report: Callable[[str, Any, Any, FrameType], None], unifies_quotients: bool
    ) -> None:
        self._report, self._unifies_quotients = report, unifies_quotients
        super().__init__(constraints)

    @property
    def _normalization_rules(self) -> Any:
        frame = inspect.currentframe()
        outermost, frame = None, frame and frame.f_back
        while frame is not None and frame.f_code.co_filename == _SIZES_FILE:
            outermost, frame = frame, frame.f_back
        if outermost is not None and frame is not None:
            code = outermost.f_code
            if code.co_name in ("__eq__", "__ne__", "__mod__", "__divmod__"):
                left, right = (outermost.f_locals[name] for name in code.co_varnames[:2])
                self._report(code.co_name, left, right, frame)
        return self._rules

    @_normalization_rules.setter
    def _normalization_rules(self, rules: Any) -> None:
        self._rules = _QuotientRules(rules) if self._unifies_quotients else rules


class _QuotientRules(dict[Any, Any]):
    """A scope's rules, which also write each quotient by a number in one way.

    JAX cannot tell that `-(-n // 2)` equals `(n - 1) // 2 + 1`, so it rejects the sum of two strided convolutions. Here
    the dividend gets a positive leading coefficient, and a constant term from 0 to the divisor.
    """

    def __bool__(self) -> bool:
        return True

    def get(self, term: Any, default: Any = None) -> Any:
        factor = None if term.is_constant else term.to_factor()
        if term in self or factor is None or factor.operation != "floordiv":
            return super().get(term, default)
        dividend, divisor = factor.operands
        if not divisor._is_constant or (divisor := int(divisor)) < 1 or dividend._is_constant:
            return default
        constant = sum(coefficient for part, coefficient in dividend._sorted_terms if part.is_constant)
        if dividend._leading_term[1] < 0:
            equal = -((divisor - 1 - dividend) // divisor)
        elif whole := constant // divisor:
            equal = (dividend - whole * divisor) // divisor + whole
        else:
            return default
        return shape_poly._ensure_poly(equal, "floordiv", dividend.scope), 1
