"""The `common_operators` pass: the operators that few runtimes have are written in ones that all have.

DFT(x [n, 512, 1])          becomes   MatMul(x, a constant matrix of cosines and sines)
LabelEncoder(integers)      becomes   Gather from a table, or a binary search if the keys lie far apart
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.terms import Term, minimum, node, where
from yobx.passes.opset.expansions import is_plain_dft

#: The matrix for this length takes 32 MB. A longer transform stays a DFT.
_LONGEST_TRANSFORM = 2048
#: A table may have this many entries, or this many for each key if that is more.
_SMALL_TABLE, _ENTRIES_PER_KEY = 1 << 14, 8
#: Up to this many keys, comparing with all of them takes fewer nodes than a search, and little time.
_FEW_KEYS = 256


def use_common_operators(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, source: Node) -> str | None:
    if source.kind == "DFT":
        return _transform_by_constant_matrix(g, source)
    if source.kind == "ai.onnx.ml::LabelEncoder" and {"keys_int64s", "values_int64s"} <= source.settings.keys():
        return _look_up_integers(g, source).name
    return None


def _transform_by_constant_matrix(g: GraphBuilder, dft: Node) -> str | None:
    rows = Term(g, dft.operands[0])
    length, parts = (rows.static_size(axis) for axis in (1, 2)) if is_plain_dft(g, dft) else (None, None)
    if not length or not parts or length > _LONGEST_TRANSFORM:
        return None
    turns = np.outer(np.arange(length), np.arange(length)) % length / length
    waves = np.exp(2j * np.pi * turns) / length if dft.settings.get("inverse") else np.exp(-2j * np.pi * turns)
    # The axes are the sample, its part, the frequency and its part.
    matrix = np.stack([np.stack([x.real, x.imag], -1) for x in (waves, 1j * waves)[:parts]], 1)
    flat = node("Reshape", rows, [-1, length * parts]) @ rows.constant(matrix.reshape(length * parts, 2 * length))
    return node("Reshape", flat, [-1, length, 2]).name


def _look_up_integers(g: GraphBuilder, encoder: Node) -> Term:
    x, missing = Term(g, encoder.operands[0]), encoder.settings.get("default_int64", -1)
    keys, first_places = np.unique(np.asarray(encoder.settings["keys_int64s"], np.int64), return_index=True)
    values = np.asarray(encoder.settings["values_int64s"], np.int64)[first_places]
    low, high = int(keys[0]) - 1, int(keys[-1]) + 1
    if high - low < max(_SMALL_TABLE, _ENTRIES_PER_KEY * len(keys)) and max(-low, high) < 2**31:
        table = np.full(high - low + 1, missing)
        table[keys - low] = values
        return x.constant(table).take(x.clip(low, high) - low)
    if len(keys) <= _FEW_KEYS:
        matches = node("Unsqueeze", x, [-1]).equals(keys).int64()
        return x.constant(np.append(missing, values)).take((matches * np.arange(1, len(keys) + 1)).sum(-1))
    sorted_keys, place = x.constant(keys), x.constant(0)
    for power in reversed(range((len(keys) - 1).bit_length())):
        further = minimum(place + 2**power, len(keys) - 1)
        place = where(sorted_keys.take(further) <= x, further, place)
    return where(sorted_keys.take(place).equals(x), x.constant(values).take(place), missing)
