"""The walk: runs one converter for each op of a source, checks each result, and gathers every refusal on the way."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from yobx._errors import ArgumentError, ConversionError
from yobx._text import brief, format_shape
from yobx.builder.dtypes import DType, dtype_name
from yobx.builder.protocol import Dim
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.provenance import Origin, provenance
from yobx.frontend.refusal_log import RefusalLog

#: The `sts` argument of a converter. It maps each name in the source's graph to an ONNX value, or to a binding such as
#: a variable. A front end may subclass it to give its built-in converters more.
Scope: TypeAlias = dict[str, Any]

Op = TypeVar("Op")
_Scope = TypeVar("_Scope", bound=Scope)
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Blocked:
    """Stands for a refused op's result that has no ONNX type. The walk skips the ops that read it."""


class Walk(ABC, Generic[Op, _Scope]):
    """A subclass tells the walk how to read its framework's ops, and how to convert one.

    A refused op does not end the walk. Its results get placeholders, so that `finish` can name every such op at once.
    """

    def __init__(self) -> None:
        self.refusals = RefusalLog()

    @abstractmethod
    def origin_of(self, sts: _Scope, op: Op) -> Origin:
        """Returns the op's type and its place in the model."""

    @abstractmethod
    def operands_of(self, sts: _Scope, op: Op) -> Iterable[Any]:
        """Returns the entries of `sts` that the op's converter needs."""

    @abstractmethod
    def result_names(self, op: Op) -> Iterable[str]:
        """Returns the keys of the op's results in `sts`."""

    @abstractmethod
    def apply(self, g: Builder, sts: _Scope, op: Op, origin: Origin) -> list[Any]:
        """Runs the op's converter, and returns an entry for each result. It raises `ConversionError` to refuse."""

    @abstractmethod
    def placeholders_for(self, g: Builder, op: Op) -> list[Any]:
        """Returns a `placeholder` or `Blocked` for each result of a refused op."""

    def advice(self, refused_types: Sequence[str]) -> str:
        """Returns the text that follows the list of refusals, and tells the user what to do."""
        return ""

    def convert_all(self, g: Builder, sts: _Scope, ops: Iterable[Op]) -> None:
        """Converts ops, which come in the order in which they run, and enters their results in `sts`."""
        for op in ops:
            sts.update(zip(self.result_names(op), self.convert(g, sts, op), strict=True))

    def convert(self, g: Builder, sts: _Scope, op: Op) -> list[Any]:
        """Converts one op. The nodes that its converter adds carry the op's origin, and any error refuses the op."""
        if not any(isinstance(operand, Blocked) for operand in self.operands_of(sts, op)):
            origin = self.origin_of(sts, op)
            try:
                with provenance(g).originating_from(origin):
                    return self.apply(g, sts, op, origin)
            except ConversionError as error:
                self.refusals.refuse(origin, brief(error))
            except Exception as error:
                self.refusals.refuse(origin, f"its converter raised {type(error).__name__}: {brief(error)}", error)
        return self.placeholders_for(g, op)

    def finish(self, g: Builder) -> None:
        """Raises `UnsupportedOpsError` if any op was refused. Otherwise it warns of the ops that were dropped."""
        self.refusals.raise_if_any(self.advice)
        for warning in self.refusals.warnings():
            g.warn(warning)


def call_converter(g: Builder, converter: Callable[..., Any], sts: Scope, op: Any, path: str, count: int) -> list[Any]:
    """Calls `converter(g, sts, outputs, op)` with `count` proposed names, and returns its results as a list."""
    returned = converter(g, sts, [g.unique_name(f"{path}:{index}") for index in range(count)], op)
    if returned is None:
        return []
    return list(returned) if isinstance(returned, list | tuple) else [returned]


def check_count(results: Sequence[Any], expected: int) -> None:
    if len(results) != expected:
        raise ConversionError(f"its converter gave {len(results)} results, and the op has {expected}")


def check_value(g: Builder, value: str, dtype: DType, expected: Sequence[Dim] | None, framework: str) -> None:
    """Compares a converter's result with what the framework inferred, which catches most faults at their own op.

    The value then takes over the sizes that only the framework knows.
    """
    shape = g.get_shape(value)
    if shape is not None and expected is not None:
        differ = (isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(shape, expected, strict=True))
        if len(shape) != len(expected) or any(differ):
            given = format_shape(size if isinstance(size, int) else None for size in shape)
            raise ConversionError(f"its converter gave shape {given} where {framework} has {format_shape(expected)}")
    g.annotate(value, dtype=dtype, shape=expected)
    if g.get_type(value) != dtype:
        names = f"{dtype_name(g.get_type(value))} where {framework} has {dtype_name(dtype)}"
        raise ConversionError(f"its converter gave dtype {names}")


def placeholder(g: Builder, dtype: DType, shape: Sequence[Dim] | None) -> str:
    """Makes a value that takes the place of a refused op's result, so that the later ops can be tried too."""
    return g.make_tensor_input(g.unique_name("refused"), dtype, shape)


def registering(table: dict[str, Any], op_types: Iterable[str]) -> Callable[[_Function], _Function]:
    """Makes a decorator that enters a function in a table of converters, under each of these op types."""

    def register(function: _Function) -> _Function:
        table.update(dict.fromkeys(op_types, function))
        return function

    return register


def registering_for_user(
    table: dict[str, Any], op_types: Sequence[str], example: str = "MyOp"
) -> Callable[[_Function], _Function]:
    """Works as `registering` does, but first checks the user's op types. The error message shows the `example`."""
    if not op_types or not all(isinstance(op_type, str) for op_type in op_types):
        raise ArgumentError(f'converter takes the op types that it handles, as in @converter("{example}")')
    return registering(table, op_types)


def advice_to_register(op_type: str, frontend: str, op_argument: str, first_operand: str) -> str:
    """Returns a converter for users to paste. The last two arguments are code in the front end's own terms."""
    return f"""
To add a converter, register it as below, or pass it as extra_converters={{{op_type!r}: convert}}.
For a command, put it in a file and name that with --import.

    @yobx.{frontend}.converter({op_type!r})
    def convert(g, sts, outputs, {op_argument}):
        x = sts[{first_operand}.name]
        return g.op.Relu(x)  # in its place, the ONNX nodes that compute the op
"""
