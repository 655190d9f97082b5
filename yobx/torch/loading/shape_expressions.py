"""Tells whether the text of a shape expression is arithmetic. SymPy evaluates such a text as Python."""

from __future__ import annotations

import ast
import re

_SYMBOL = r"(s|u|zf|zuf)\d{1,6}"
_CHARACTERS = re.compile(r"[\w ().,'=+*/<>!%&|~-]*", re.ASCII)
_POWERS = frozenset({"Pow", "PowByNatural", "FloatPow", "LShift", "RShift", "RoundDecimal"})
_FUNCTIONS = _POWERS | {
    *("Abs", "Add", "And", "Eq", "Equality", "ExprCondPair", "Ge", "GreaterThan", "Gt", "Integer", "Le", "LessThan"),
    *("Lt", "Max", "Min", "Mul", "Ne", "Not", "Or", "Piecewise", "Rational", "StrictGreaterThan", "StrictLessThan"),
    *("Unequality", "ceiling", "floor", "sqrt", "CeilDiv", "CeilToInt", "CleanDiv", "FloatTrueDiv", "FloorDiv"),
    *("FloorToInt", "Identity", "IntTrueDiv", "IsNonOverlappingAndDenseIndicator", "Mod", "ModularIndexing"),
    *("PythonMod", "RoundToInt", "ToFloat", "TruncToFloat", "TruncToInt", "Where"),
    *(f"BitwiseFn_bitwise_{name}" for name in ("and", "or", "xor")),
    *(f"OpaqueUnaryFn_{name}" for name in ("sqrt", "exp", "log", "log2", "asin", "acos", "atan", "asinh")),
    *(f"OpaqueUnaryFn_{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")),
}
#: The functions whose first argument is a string, and the pattern for that string. SymPy would evaluate a
#: string anywhere else.
_LITERALS = {"Symbol": _SYMBOL, "Float": r"-?[\d.]{1,40}(e[-+]?\d{1,3})?"}
_OPERATORS = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Tuple, ast.Load, ast.cmpop, ast.unaryop),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.BitAnd, ast.BitOr),
)
#: Beyond these limits, a short text could ask for a number that fills the memory.
_LARGEST_EXPONENT, _MOST_NESTED_POWERS = 64, 2


def is_symbol(text: str) -> bool:
    return bool(re.fullmatch(_SYMBOL, text))


def is_arithmetic(text: str) -> bool:
    try:
        return bool(_CHARACTERS.fullmatch(text)) and _is_allowed(ast.parse(text, mode="eval").body, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def _is_allowed(tree: ast.AST, powers: int) -> bool:
    """Whether the syntax tree is only arithmetic. `powers` is the number of powers that enclose it."""
    match tree:
        case ast.Constant(value):
            return isinstance(value, int | float) and abs(value) < 2**128
        case ast.Name(name):
            return is_symbol(name) or name in ("oo", "int_oo", "true", "false")
        case ast.BinOp(base, ast.Pow(), exponent):
            return _is_modest_power(base, exponent, powers)
        case ast.Call(ast.Name(name), [ast.Constant(str(text))], keywords) if name in _LITERALS:
            return bool(re.fullmatch(_LITERALS[name], text)) and all(k.arg and _is_small(k.value) for k in keywords)
        case ast.Call(ast.Name(name), [base, exponent], []) if name in _POWERS:
            return _is_modest_power(base, exponent, powers)
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS - _POWERS:
            return all(_is_allowed(argument, powers) for argument in arguments)
    return isinstance(tree, _OPERATORS) and all(_is_allowed(child, powers) for child in ast.iter_child_nodes(tree))


def _is_modest_power(base: ast.AST, exponent: ast.AST, powers: int) -> bool:
    """Whether a power is arithmetic, and too small to fill the memory."""
    if powers == _MOST_NESTED_POWERS or not (_is_allowed(base, powers + 1) and _is_allowed(exponent, powers + 1)):
        return False
    numbers = [x.value for x in ast.walk(exponent) if isinstance(x, ast.Constant) and not is_symbol(str(x.value))]
    return len(numbers) <= 8 and all(abs(float(number)) <= _LARGEST_EXPONENT for number in numbers)  # type: ignore[arg-type]


def _is_small(tree: ast.AST) -> bool:
    """Whether a keyword's value is a flag or a small integer, as a symbol's assumption or a float's precision is."""
    return isinstance(tree, ast.Constant) and isinstance(tree.value, int) and tree.value <= 128
