"""Chooses the names that nodes and values have in the file.

The builder's names have gaps and suffixes, since each dead or replaced node has used one up. Here only what is written
competes for a name.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from yobx.builder.facts import Fact, Node
from yobx.builder.schemas import REARRANGING
from yobx.builder.value_table import LITERAL_NAME, Names

_Key = TypeVar("_Key", bound=Hashable)

#: Of the nodes that one source op became, one of these gets the op's own name, and the others get suffixes.
_MAIN_KINDS = frozenset(
    """Attention AveragePool BatchNormalization Conv ConvTranspose DFT Einsum Gemm GRU InstanceNormalization
    LayerNormalization Loop LSTM MatMul MaxPool Resize RMSNormalization RNN Softmax""".split()  # noqa: SIM905
)
_AUXILIARY_KINDS = REARRANGING | {"Cast", "Concat", "Identity", "Pad", "Shape"}


def node_names(nodes: Sequence[Node]) -> dict[Node, str]:
    """Names each node after its source op, unless a converter has chosen a name."""

    def precedence(node: Node) -> tuple[bool, bool]:
        return node.kind not in _MAIN_KINDS, node.kind in _AUXILIARY_KINDS

    wanted = {
        node: node.given_name or (node.origin.path if node.origin else node.op_type)
        for node in sorted(nodes, key=precedence)
    }
    return _made_unique(wanted, taken=())


def value_names(
    facts: Iterable[Fact], producer_names: Mapping[Node, str] | None, output_names: Collection[str]
) -> dict[str, str]:
    """Maps the builder's name of each value to its name in the file, which is none of the `output_names`.

    A name that a caller chose stays. Otherwise a weight is named after its variable, and a result after its node.
    `producer_names` has the name of each node in the file. If it is None, only weights get new names.
    """
    kept, weights, others = {}, {}, {}
    for fact in facts:
        node = fact.value.producer()
        node_name = producer_names.get(node) if producer_names and isinstance(node, Node) else None
        if fact.has_generated_name and node_name is not None:
            others[fact.name] = node_name
        elif fact.has_generated_name and fact.variable is not None:
            weights[fact.name] = fact.variable.name
        elif fact.has_generated_name and producer_names is not None:
            others[fact.name] = LITERAL_NAME
        else:
            kept[fact.name] = fact.name
    return _made_unique(kept | weights | others, taken=output_names)


def _made_unique(wanted: Mapping[_Key, str], taken: Collection[str]) -> dict[_Key, str]:
    """Gives each name to the first that wants it. The others get a suffix, but never a name that another wants."""
    names, unavailable = Names(), set(taken)
    for name in (*taken, *wanted.values()):
        names.reserve(name)
    result = {}
    for key, name in wanted.items():
        result[key] = names.unique(name) if name in unavailable else name
        unavailable.add(name)
    return result
