"""Links nodes and values to the source ops that they came from. Front ends use this, and converters need not."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

from yobx.builder.protocol import GraphBuilderProtocol


@dataclass(frozen=True)
class Origin:
    """The source op that a node was converted from."""

    op_type: str
    #: The op's name in the source model. Its nodes are named after it.
    path: str
    #: Returns the "file:line" of the op in the user's code. It is a function because stack traces are slow to read.
    line: Callable[[], str | None] = lambda: None


class ProbePoint(NamedTuple):
    """Identifies a result of a source op, so that a diagnosis can compare it with the converted value."""

    #: The key of this result in a recording of the source's run.
    key: Hashable
    path: str
    #: The user's converter for the op, or None if the op was converted by a built-in one.
    converter: Callable[..., Any] | None = None
    #: If the result is complex and is held as two real values, the index of the probed one.
    part: int | None = None


class Provenance(Protocol):
    """The methods that a front end needs from a builder, in addition to those that converters use."""

    def originating_from(self, origin: Origin | None) -> AbstractContextManager[None]:
        """Attributes the nodes that are added inside the block to a source op."""

    def probe(self, value: str, point: ProbePoint) -> None:
        """Records that `value` should equal the source's result at `point`. It does nothing while probing is off."""


def provenance(g: GraphBuilderProtocol) -> Provenance:
    """Returns the builder itself, typed as `Provenance`."""
    return cast(Provenance, g)
