"""What ties nodes and values to the source that they came from. Converters need none of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

from yobx.builder.protocol import GraphBuilderProtocol


@dataclass(frozen=True)
class Origin:
    """The source op that a node stands for."""

    op_type: str
    path: str
    #: Finds the user's "file:line". A function, since stack traces are slow to read.
    line: Callable[[], str | None] = lambda: None


class Mark(NamedTuple):
    """The result of a source op."""

    #: What the source's tape files that result under.
    key: Hashable
    path: str
    #: The user's converter, if one wrote it.
    converter: Callable[..., Any] | None = None
    #: For a complex result that is held as two values, which of them.
    part: int | None = None


class Provenance(Protocol):
    """What a walk asks of a builder beyond what converters do."""

    def originating_from(self, origin: Origin | None) -> AbstractContextManager[None]:
        """Attributes the nodes that are added inside the block to a source op."""

    def mark(self, value: str, mark: Mark) -> None:
        """Says that `value` should equal a source op's result at this point."""


def provenance(g: GraphBuilderProtocol) -> Provenance:
    return cast(Provenance, g)
