"""Finds the sizes that an exported program accepts, from its ranges and its guards. Guards are parsed, never run."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

import sympy
from torch.export import ExportedProgram

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.torch.analysis.graphs import user_inputs
from yobx.torch.internals.symbolic import FloorDiv, PythonMod, guards_of
from yobx.torch.tracing.ports import keys_of, program_argument_names
from yobx.torch.tracing.size_conditions import SizeSpace

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.USub: operator.neg,
    ast.Div: operator.truediv,
    ast.FloorDiv: FloorDiv,
    ast.Mod: PythonMod,
    ast.Eq: sympy.Eq,
    ast.NotEq: sympy.Ne,
    ast.Lt: sympy.Lt,
    ast.LtE: sympy.Le,
    ast.Gt: sympy.Gt,
    ast.GtE: sympy.Ge,
    ast.And: sympy.And,
    ast.Or: sympy.Or,
    ast.Not: sympy.Not,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "max": sympy.Max,
    "min": sympy.Min,
    "torch.sym_max": sympy.Max,
    "torch.sym_min": sympy.Min,
    "abs": sympy.Abs,
    "math.floor": sympy.floor,
    "math.ceil": sympy.ceiling,
    "math.sqrt": sympy.sqrt,
    "torch._sym_sqrt": sympy.sqrt,
    **dict.fromkeys(("int", "math.trunc"), lambda x: sympy.sign(x) * sympy.floor(abs(x))),
    **dict.fromkeys(("float", "torch.sym_float"), lambda x: x),
}
_LARGEST_EXPONENT = 8


class _NotAboutSizes(Exception):
    """The guard concerns a layout in memory or a Python value, which a file's inputs do not have."""


def accepted_sizes(program: ExportedProgram, space: SizeSpace) -> Any:
    """Returns the condition that `program.module()` checks, in the symbols of `space`."""
    claims = []
    for symbol, place in space.input_axes.items():
        axis = place.axis
        if axis.low:
            claims.append(symbol >= axis.size_at(axis.low))
        if axis.high is not None:
            claims.append(symbol <= axis.size_at(axis.high))
        if abs(axis.scale) > 1:
            claims.append(sympy.Eq(PythonMod(symbol - axis.offset, abs(axis.scale)), 0))
    reader = _GuardReader(program, space)
    for guard in guards_of(program):
        if ".size()" not in guard:
            continue
        try:
            claims.append(reader.read(ast.parse(guard, mode="eval").body))
        except _NotAboutSizes:
            continue
        except (LookupError, SyntaxError, TypeError, ValueError, ZeroDivisionError, RecursionError):
            raise ConversionError(
                f"the program holds only where {brief(guard, 200)}, which yobx cannot check. Export it with a"
                " named torch.export.Dim or a fixed size for each axis."
            ) from None
    return sympy.And(*claims)


class _GuardReader:
    """Translates a guard such as `L['x'].size()[0] % 2 == 0` from a Python syntax tree into SymPy."""

    def __init__(self, program: ExportedProgram, space: SizeSpace) -> None:
        self._program = program
        self._symbols = {(place.leaf, place.dimension): symbol for symbol, place in space.input_axes.items()}

    def read(self, tree: ast.AST) -> Any:
        match tree:
            case ast.Constant(int(number) | float(number)):
                return sympy.sympify(number, strict=True)
            case ast.Subscript(ast.Call(ast.Attribute(source, "size"), []), ast.Constant(int(index))):
                leaf = self._leaf(_keys(source))
                symbol = self._symbols.get((leaf, index))
                return sympy.Integer(user_inputs(self._program)[leaf].shape[index]) if symbol is None else symbol
            case ast.Subscript() | ast.Call(ast.Attribute(_, "storage_offset")):
                raise _NotAboutSizes
            case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))) if abs(power) <= _LARGEST_EXPONENT:
                if (value := self.read(base)).is_Symbol:
                    return value**power
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self.read(left), self.read(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self.read(operand))
            case ast.BoolOp(op, operands):
                return _OPERATORS[type(op)](*map(self.read, operands))
            case ast.Compare(first, ops, rest):
                sides = [*map(self.read, [first, *rest])]
                return sympy.And(*(_OPERATORS[type(op)](*sides[i : i + 2]) for i, op in enumerate(ops)))
            case ast.Call(function, arguments, []):
                return _FUNCTIONS[ast.unparse(function)](*map(self.read, arguments))
        raise ValueError

    def _leaf(self, keys: list[Any]) -> int:
        """Returns the position among the leaves of the input that a guard calls `L[keys[0]][keys[1]]...`."""
        if keys[0] == "flat_args":
            return int(keys[1])
        positional, keywords = self._program.call_spec.in_spec.children()
        specs = [*positional.children(), *keywords.children()]
        names = [*program_argument_names(self._program)[: positional.num_children], *keywords.context]
        if keys[0] not in names:  # The input is an item of *args, which are numbered, or of **kwargs.
            keys = [f"{keys[0]}_{keys[1]}" if isinstance(keys[1], int) else keys[1], *keys[2:]]
        leaf = 0
        for key in keys:
            child = names.index(key) if key in names or isinstance(key, str) else key
            leaf += sum(spec.num_leaves for spec in specs[:child])
            names, specs = list(keys_of(specs[child])), specs[child].children()
        return leaf


def _keys(source: ast.AST) -> list[Any]:
    """Returns `['a', 0, 'b']` for the expression `L['a'][0].b`."""
    match source:
        case ast.Subscript(inner, ast.Constant(key)) | ast.Attribute(inner, key):
            return [*_keys(inner), key]
        case ast.Name("L"):
            return []
    raise ValueError
