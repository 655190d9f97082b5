"""The parts of a model that a precision lowers, each of which can be put back by itself."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from yobx.builder.export import ExportedModel


@dataclass(frozen=True)
class Part:
    """The storage of one weight, or the arithmetic of one node. A node is lowered only if its weights are too."""

    #: The name of the weight, or of the node's first result.
    key: str
    #: The node's name in the file, or that of the node which reads the weight.
    layer: str
    #: For a weight, the bytes by which lowering it shrinks the file. It is zero for arithmetic.
    saved_bytes: int = 0
    #: For arithmetic, the keys of the weights that the node reads.
    weights: tuple[str, ...] = ()

    @property
    def is_weight(self) -> bool:
        return self.saved_bytes > 0


class Scheme(Protocol):
    """One way to lower the precision of one model."""

    @property
    def parts(self) -> Sequence[Part]:
        """The parts that the scheme can lower, in the graph's order."""

    @property
    def left_out(self) -> Sequence[Part]:
        """The layers that the scheme never lowers, because of their range or their kind."""

    def write(self, lowered: Collection[str]) -> ExportedModel:
        """Returns the model in which the parts with these keys are lowered."""


def in_graph_order(weights: Sequence[Part], arithmetic: Sequence[Part]) -> list[Part]:
    """Puts each weight before the first node that computes with it, and those that have no such node first."""
    by_key = {part.key: part for part in weights}
    paired = [each for part in arithmetic for each in (*(by_key[key] for key in part.weights), part)]
    taken = set(paired)
    return list(dict.fromkeys([*(part for part in weights if part not in taken), *paired]))
