"""What a converter is given: the values of the graph so far, and the node to convert."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch.fx import GraphModule, Node

from yobx.builder.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend.walk import Scope
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.terms import Term
from yobx.torch.analysis.node_arguments import arguments_of, inferred_value
from yobx.torch.analysis.tensors import dtype_of, numpy_dtype
from yobx.torch.internals.operators import promoted_dtype


class Parts(NamedTuple):
    """The ONNX names of a complex value's real and imaginary parts."""

    real: str
    imag: str


class GraphScope(Scope):
    """The `sts` of one graph.

    It maps a node's name to an entry: an ONNX name, `Parts`, the graph of a body, a Python value, or a list of entries.
    """

    def __init__(
        self,
        convert_body: Callable[[Builder, GraphModule, Sequence[Any]], list[Any]],
        declared_ranges: Mapping[Any, Any],
        is_main: bool,
    ) -> None:
        super().__init__()
        #: Converts the body of a branch or a loop. It takes an entry for each input, and returns one for each result.
        self.convert_body = convert_body
        #: The range that the user declared for each symbol of a size.
        self.declared_ranges = declared_ranges
        #: Whether this is the model's own graph, and not a body or a decomposition.
        self.is_main = is_main


@dataclass(frozen=True)
class OpContext:
    """The first argument of a built-in converter, named `at`. It gives access to the node and to inferred types."""

    g: Builder
    sts: GraphScope
    node: Node
    #: Whether the converter computes float16 and bfloat16 in float32.
    widens: bool

    @property
    def result(self) -> Any:
        """The fake tensor or the number that PyTorch inferred for the node's first result."""
        results = inferred_value(self.node)
        return results[0] if isinstance(results, list | tuple) else results

    @property
    def dtype(self) -> DType:
        """The dtype to compute in: that of the first result, widened if the converter `widens`."""
        return self._compute_dtype(dtype_of(self.result))

    def inferred_argument(self, position: int) -> Any:
        """Returns what PyTorch inferred for an argument. `position` counts the converter's arguments after `at`."""
        return inferred_value(arguments_of(self.node)[position])

    def common_dtype(self, *positions: int) -> DType:
        """Returns the dtype that PyTorch promotes these arguments to, widened if the converter `widens`."""
        given = [self.inferred_argument(position) for position in positions]
        return self._compute_dtype(numpy_dtype(promoted_dtype(*given)))

    def term(self, value: Any, dtype: Any = None) -> Term:
        """Casts a term or a number to `dtype`, by default `self.dtype`. An integer that does not fit wraps around."""
        dtype = self.dtype if dtype is None else dtype
        if isinstance(value, Term):
            return value.cast(dtype)
        if value is None:  # NumPy would make NaN of it.
            raise TypeError("an argument that is None has no value")
        with np.errstate(all="ignore"):
            return Term(self.g, self.g.constant(np.asarray(value).astype(dtype)))

    def size(self, value: Any) -> Term:
        """Casts a term or a number to int64."""
        return self.term(value, np.int64)

    def operand(self, argument: Any) -> Any:
        """Returns an argument of the node as the converter gets it, with a term in place of each node in it."""
        if isinstance(argument, list | tuple):
            return [*map(self.operand, argument)]
        if not isinstance(argument, Node):
            return argument
        return self._as_terms(self.sts[argument.name])

    def _as_terms(self, entry: Any) -> Any:
        if isinstance(entry, Parts):
            return Complex(*map(self._as_terms, entry))
        if isinstance(entry, str):
            term = Term(self.g, entry)
            return term.cast(self._compute_dtype(self.g.get_type(entry))) if self.widens else term
        return [*map(self._as_terms, entry)] if isinstance(entry, list) else entry

    def _compute_dtype(self, dtype: DType) -> DType:
        return widened(dtype) if self.widens else dtype


def widened(dtype: DType) -> DType:
    """Returns the dtype that PyTorch's kernels compute in for tensors of this one."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype
