"""The interface between converters and a graph builder. A value is referred to by its ONNX name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

#: The opset that every converter writes. The `opset` pass then rewrites the graph for the requested opset.
CONVERTER_OPSET = 20
#: A constant with more elements than this counts as a weight. The builder never copies or hashes a weight, and defers
#: folds on it until the file is written.
SMALL_CONSTANT_SIZE = 4096

#: A size: a number, a symbol (equal symbols are equal sizes), or None where nothing is known.
Dim: TypeAlias = int | str | None
Shape: TypeAlias = tuple[Dim, ...]


class OpFactory(Protocol):
    """`g.op.Add(x, 1)` is short for `g.make_node("Add", [x, 1])`."""

    def __getattr__(self, op_type: str) -> Callable[..., Any]: ...


@runtime_checkable
class GraphBuilderProtocol(Protocol):
    """The minimal builder, which adds inputs, outputs, initializers and nodes."""

    def make_tensor_input(self, name: str, dtype: Any, shape: Sequence[Dim] | None) -> str:
        """Adds an input. `dtype` is a NumPy dtype or an ONNX element type."""

    def make_tensor_output(self, value: str, *, name: str | None = None) -> str:
        """Makes `value` the next output, called `name` if one is given."""

    def make_initializer(self, name: str, value: Any) -> str:
        """Adds a weight without copying it. Returns its name, which gets a suffix if `name` is taken."""

    def make_node(
        self,
        op_type: str,
        inputs: Sequence[Any],
        outputs: int | Sequence[str] | None = None,
        *,
        domain: str = "",
        name: str | None = None,
        **attributes: Any,
    ) -> Any:
        """Adds a node and returns the name of its result, or a tuple of names for several.

        An input is a name, None for one that is left out, or a Python or NumPy value, which becomes a constant of
        the type that the operator needs there. `outputs` gives the number of results or their names.
        """

    def unique_name(self, prefix: str) -> str:
        """Reserves a name that no other value has."""


@runtime_checkable
class GraphBuilderExtendedProtocol(GraphBuilderProtocol, Protocol):
    """A builder that also has `g.op`, constants, subgraphs and warnings, and that knows the types of its values."""

    @property
    def op(self) -> OpFactory: ...

    def constant(self, value: Any, dtype: Any = None) -> str:
        """Returns the name of a constant. Without `dtype`, Python's int is int64 and its float is float32."""

    def get_type(self, value: str) -> np.dtype[Any]:
        """Returns the NumPy dtype, which is `object` for strings."""

    def get_rank(self, value: str) -> int | None: ...

    def get_shape(self, value: str) -> Shape | None:
        """Returns the sizes, or None if even the rank is unknown."""

    def get_constant(self, value: str) -> np.ndarray | None:
        """Returns the contents if they are known at conversion time, and None otherwise. Do not write to the array."""

    def annotate(self, value: str, *, dtype: Any = None, shape: Sequence[Dim] | None = None) -> None:
        """Fills in a dtype or sizes that the builder could not infer."""

    def make_subgraph(self) -> GraphBuilderExtendedProtocol:
        """Returns a builder for the body of an If, Loop or Scan, to be passed as that node's attribute.

        The body can read this graph's values.
        """

    def warn(self, message: str) -> None:
        """Records a way in which the converted model differs from the source."""
