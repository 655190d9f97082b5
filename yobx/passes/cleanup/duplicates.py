"""The `duplicates` pass stores equal constants once and runs equal nodes once, which saves both space and time.

Add(Mul(x, w), Mul(x, copy of w))    becomes   Add(y, y), for y = Mul(x, w)
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Hashable

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Fact
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.operands import fingerprint
from yobx.builder.protocol import SMALL_CONSTANT_SIZE

_SAMPLES = 16


def merge_duplicates(g: GraphBuilder) -> None:
    _merge_constants(g)
    editor.sweep(g, editor.refold)


def _merge_constants(g: GraphBuilder) -> None:
    facts = (editor.fact(g, name) for _, node in editor.walk(g) for name in node.operands if name)
    # A few samples tell most weights apart, so only the weights whose samples collide are hashed in full.
    sample_keys = {fact: _sample_key(fact.array) for fact in dict.fromkeys(facts) if fact.array is not None}
    counts = Counter(sample_keys.values())
    first: dict[Hashable, Fact] = {}
    for fact, key in sample_keys.items():
        if counts[key] > 1 and fact.array is not None:
            kept = first.setdefault((key, _digest(fact.array)), fact)
            if kept is not fact:
                fact.value.replace_all_uses_with(kept.value)


def _sample_key(array: np.ndarray) -> Hashable:
    return array.shape, fingerprint(array.flat[:: array.size // _SAMPLES + 1])


def _digest(array: np.ndarray) -> Hashable:
    if array.size <= SMALL_CONSTANT_SIZE or array.dtype.hasobject:
        return fingerprint(array)
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
