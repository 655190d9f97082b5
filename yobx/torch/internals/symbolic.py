"""PyTorch's private API for symbolic sizes, their ranges and their guards."""

from __future__ import annotations

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils._sympy.functions import FloorDiv, PythonMod
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

__all__ = [
    "FloorDiv",
    "PythonMod",
    "ValueRanges",
    "assume",
    "bound_sympy",
    "disable_guards",
    "guards_of",
    "int_oo",
    "original_expression",
]

_DISABLED_GUARDS = "guards_code"


def assume(condition: bool | torch.SymBool) -> None:
    """Tells a trace that a condition on sizes holds, even one that depends on data. It raises if that is false."""
    torch._check(condition)


def original_expression(size: torch.SymInt) -> sympy.Expr:
    """Returns the size's expression as it was before tracing found its symbols equal to other sizes."""
    return size.node._expr


def guards_of(program: ExportedProgram) -> list[str]:
    """Returns the conditions that the program has on its inputs, as Python source. Disabled guards are included."""
    return program.graph_module.meta.get(_DISABLED_GUARDS, program._guards_code)


def disable_guards(program: ExportedProgram) -> None:
    """Hides the program's guards from PyTorch, which would run them as Python when it makes a module of the program."""
    program.graph_module.meta[_DISABLED_GUARDS] = guards_of(program)
    program._guards_code = []
