"""What a converter works in: the values of one graph, and the node at hand."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from torch._ops import OpOverload
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import GraphModule, Node

from yobx.builder.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from yobx.builder.lowering.complex_numbers import Complex
from yobx.builder.lowering.terms import Term
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.torch.tensors import dtype_of, numpy_dtype

#: Arguments that formulas do not get. They say nothing about values, or only what the result's dtype says too.
_LEFT_OUT = frozenset(
    {
        *("copy", "cudnn_enable", "cudnn_enabled", "device", "dtype", "generator", "half_to_float", "implicit"),
        *("layout", "memory_format", "non_blocking", "out", "out_dtype", "out_int32", "pin_memory"),
        *("scale_grad_by_freq", "sparse", "sparse_grad", "check_errors", "compute_mode", "driver"),
    }
)


class Parts(NamedTuple):
    """The names of a complex value's parts."""

    real: str
    imag: str


class Scope(dict[str, Any]):
    """For the name of each node: an ONNX name, `Parts`, a body's graph, a Python value, or a list of those."""

    def __init__(
        self, follow: Callable[[Builder, GraphModule, Sequence[Any]], list[Any]], declared: Mapping[Any, Any]
    ) -> None:
        super().__init__()
        #: The range that the user declared for each symbol of a size.
        self.declared = declared
        #: Converts a body, on inputs that are such entries. It gives one for each result.
        self.enter = follow


@cache
def parameters(op: OpOverload) -> list[tuple[int, str, Any]]:
    """The position, name and default of each argument that a formula gets."""
    return [(i, a.name, a.default_value) for i, a in enumerate(op._schema.arguments) if a.name not in _LEFT_OUT]


def arguments_of(node: Node) -> list[Any]:
    if not isinstance(node.target, OpOverload):
        return list(node.args)
    return [node.args[i] if i < len(node.args) else node.kwargs.get(name, x) for i, name, x in parameters(node.target)]


def example(argument: Any) -> Any:
    """What PyTorch inferred for a node: a tensor without data, a number, or a list. Anything else is its own."""
    return argument.meta.get("val") if isinstance(argument, Node) else argument


@dataclass(frozen=True)
class Site:
    g: Builder
    sts: Scope
    node: Node
    widens: bool

    @property
    def result(self) -> Any:
        """What PyTorch inferred for the first result."""
        results = example(self.node)
        return results[0] if isinstance(results, list | tuple) else results

    @property
    def dtype(self) -> DType:
        """The first result's, to compute in."""
        return self._working(dtype_of(self.result))

    def given(self, position: int) -> Any:
        """What PyTorch inferred for an argument."""
        return example(arguments_of(self.node)[position])

    def common_dtype(self, *positions: int) -> DType:
        """The one that PyTorch promotes these arguments to."""
        given = [self.given(position) for position in positions]
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
        return self._working(numpy_dtype(elementwise_dtypes(*given, type_promotion_kind=kind)[1]))

    def term(self, value: Any, dtype: Any = None) -> Term:
        """A term or a number in `dtype`, by default the result's. An integer that does not fit wraps."""
        dtype = self.dtype if dtype is None else dtype
        if isinstance(value, Term):
            return value.cast(dtype)
        if value is None:  # NumPy would make NaN of it.
            raise TypeError("an argument that is None has no value")
        with np.errstate(all="ignore"):
            return Term(self.g, self.g.constant(np.asarray(value).astype(dtype)))

    def size(self, value: Any) -> Term:
        return self.term(value, np.int64)

    def operand(self, argument: Any) -> Any:
        """An argument of the node, with terms for its values."""
        if isinstance(argument, list | tuple):
            return [*map(self.operand, argument)]
        if not isinstance(argument, Node):
            return argument
        return self._as_terms(self.sts[argument.name])

    def _as_terms(self, entry: Any) -> Any:
        if isinstance(entry, Parts):
            return Complex(*map(self._as_terms, entry))
        if isinstance(entry, str):
            return (
                Term(self.g, entry).cast(self._working(self.g.get_type(entry))) if self.widens else Term(self.g, entry)
            )
        return [*map(self._as_terms, entry)] if isinstance(entry, list) else entry

    def _working(self, dtype: DType) -> DType:
        return FLOAT32 if self.widens and dtype in (FLOAT16, BFLOAT16) else dtype
