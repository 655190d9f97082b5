"""Keeps apart the dynamic axes that JAX can trace only as one size, such as the batches of two inputs.

On TensorFlow each has a name of its own, and one of size 1 may be broadcast. The file does the same by expanding its
inputs, if trials show that the model computes just that. Otherwise the axes share one name.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce

import numpy as np

from yobx.builder.dtypes import is_float
from yobx.frontend import Port, SourceModel
from yobx.frontend.capabilities import current_state, traits
from yobx.frontend.runs import SourceError
from yobx.keras.flat_call import likely_sizes
from yobx.lowering.terms import Term, maximum
from yobx.parity.comparison import Tolerance, compare


def separable_ties(ports: Sequence[Port], traced: SourceModel) -> dict[str, str]:
    """Maps each axis of `ports` that the traced model ties to others to its name there, unless the ties must stay."""
    pairs = zip(ports, traced.signature.inputs, strict=True)
    names = {a: b for own, port in pairs for a, b in zip(own.shape or (), port.shape or (), strict=False)}
    shared = {b for a, b in names.items() if a != b and isinstance(b, str)}
    ties = {str(a): str(b) for a, b in names.items() if b in shared}
    return ties if ties and _only_broadcasts(ports, traced, ties) else {}


def expanded(inputs: Sequence[Term], ports: Sequence[Port], ties: Mapping[str, str]) -> list[Term]:
    """Gives the tied axes one size. The run fails unless each has that size, or 1."""
    found: dict[str, list[Term]] = {}
    for x, port in zip(inputs, ports, strict=True):
        for axis, name in enumerate(port.shape or ()):
            if isinstance(name, str) and name in ties:
                found.setdefault(ties[name], []).append(x.size(axis))
    common = {name: reduce(maximum, found[shared]) for name, shared in ties.items()}

    def expand(x: Term, shape: Sequence[object]) -> Term:
        sizes = [common.get(str(name), size) for name, size in zip(shape, x.sizes, strict=True)]
        return x.expand(*sizes).reshape(*sizes)  # The Reshape tells the builder that the sizes are now equal.

    shapes = (port.shape or () for port in ports)
    return [x if ties.keys().isdisjoint(shape) else expand(x, shape) for x, shape in zip(inputs, shapes, strict=True)]


def _only_broadcasts(ports: Sequence[Port], traced: SourceModel, ties: Mapping[str, str]) -> bool:
    """Whether the model, where some tied axes have size 1, either fails or computes as if they were expanded."""
    rng, state, allowed = (
        np.random.default_rng(0),
        current_state(traced),
        Tolerance(precisions=traits(traced).float_dtypes),
    )

    def shapes_at(sizes: Mapping[str, int]) -> list[list[int]]:
        return [[sizes[n] if isinstance(n, str) else n or 0 for n in port.shape or ()] for port in ports]

    def drawn(sizes: Mapping[str, int]) -> list[np.ndarray]:
        pairs = zip(shapes_at(sizes), traced.signature.inputs, strict=True)
        return [(rng.random(n) if is_float(x.dtype) else rng.integers(0, 2, n)).astype(x.dtype) for n, x in pairs]

    def agrees(sizes: Mapping[str, int], ones: set[str]) -> bool:
        feed = drawn({name: 1 if name in ones else size for name, size in sizes.items()})
        try:
            expected = traced.run(feed, state)
        except SourceError:
            return True
        results = traced.run([*map(np.broadcast_to, feed, shapes_at(sizes))], state)
        pairs = zip(results, expected, strict=True)
        return all(compare(a, b, 10 * allowed.allowed_overall(b)).problem is None for a, b in pairs)

    for sizes in likely_sizes(ports):
        with suppress(SourceError):
            traced.run(drawn(sizes), state)
            return all(agrees(sizes, ones) for ones in _choices_of_ones(ties))
    return False


def _choices_of_ones(ties: Mapping[str, str]) -> Iterator[set[str]]:
    """Yields each tied axis alone, and all the others that it is tied to."""
    for name, shared in ties.items():
        yield {name}
        if len(others := {other for other in ties if ties[other] == shared and other != name}) > 1:
            yield others
