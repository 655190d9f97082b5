"""Keeps apart the dynamic axes that JAX can trace only as one size, such as the batches of two inputs.

On TensorFlow each has a name of its own, and one of size 1 may be broadcast. The file does the same by expanding that
input, where a trial shows that the model computes just that. On any other sizes that differ, the file fails.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce

import numpy as np

from yobx._text import printable
from yobx.builder.dtypes import is_float
from yobx.frontend import Port, SourceModel
from yobx.frontend.capabilities import traits
from yobx.frontend.runs import SourceError
from yobx.keras.flat_call import likely_sizes
from yobx.lowering.checks import require
from yobx.lowering.terms import Term, call
from yobx.parity.comparison import Tolerance, compare


class TiedAxes:
    """`ports` are the arguments of a `FlatCall`, and `traced` is its trace, in which tied axes have one name."""

    def __init__(self, ports: Sequence[Port], traced: SourceModel) -> None:
        self._shapes, self._traced = [port.shape or () for port in ports], traced
        pairs = zip(self._shapes, traced.signature.inputs, strict=True)
        names = {a: b for own, port in pairs for a, b in zip(own, port.shape or (), strict=False) if isinstance(b, str)}
        groups = {str(axis): tuple(str(x) for x in names if names[x] == name) for axis, name in names.items()}
        #: For each tied axis, all the axes that it is tied to, itself included.
        self._groups = {axis: group for axis, group in groups.items() if len(group) > 1}
        #: The axes whose size 1 the model broadcasts.
        self._broadcast: set[str] = set()
        #: The axes at whose size 1 the model runs, but computes something else than a broadcast.
        self._not_broadcast: set[str] = set()
        if self._groups:
            self._try_ones(ports)

    def __bool__(self) -> bool:
        return bool(self._groups)

    @property
    def warnings(self) -> list[str]:
        return [
            printable(f"JAX traces the axes {self._groups[axis]} as one, so the file fails if {axis!r} is the smaller.")
            for axis in sorted(self._not_broadcast)
        ]

    def expanded(self, inputs: Sequence[Term]) -> list[Term]:
        """Gives the axes of each group one size."""
        places = ((name, x, i) for x, shape in zip(inputs, self._shapes, strict=True) for i, name in enumerate(shape))
        own = {name: x.size(axis) for name, x, axis in places if name in self._groups}

        @cache
        def size_of_group(group: tuple[str, ...]) -> Term:
            """Reads the size from a shape, since the builder keeps no symbol for the result of a Max."""
            if (fixed := next((name for name in group if name not in self._broadcast), None)) is not None:
                return own[fixed]
            first, *others = (own[name] for name in group)
            return reduce(Term.expand, others, first.zeros(first)).size(0)

        common: dict[object, Term] = {axis: size_of_group(group) for axis, group in self._groups.items()}

        def expand(x: Term, shape: Sequence[object]) -> Term:
            for name in (name for name in self._groups if name in shape and name not in self._broadcast):
                if own[name] is common[name]:
                    continue
                x = call(
                    require, x, own[name].equals(common[name]), f"{' and '.join(self._groups[name])} must be equal"
                )
            sizes = [common.get(name, size) for name, size in zip(shape, x.sizes, strict=True)]
            x = x if self._broadcast.isdisjoint(shape) else x.expand(*sizes)
            return x.reshape(*sizes)  # This tells the builder that the sizes are now equal.

        pairs = zip(inputs, self._shapes, strict=True)
        return [x if common.keys().isdisjoint(shape) else expand(x, shape) for x, shape in pairs]

    def check(self, feed: Sequence[np.ndarray]) -> None:
        """Raises `SourceError` for the sizes that the warnings rule out, as if the model had rejected them."""
        sizes = {
            a: n for x, shape in zip(feed, self._shapes, strict=True) for a, n in zip(shape, x.shape, strict=False)
        }
        for axis in self._not_broadcast:
            if any(sizes.get(other, 0) > sizes.get(axis, 0) for other in self._groups[axis]):
                raise SourceError(f"the axis {axis!r} must be as large as each of {self._groups[axis]}")

    def _try_ones(self, ports: Sequence[Port]) -> None:
        """Runs the model with each tied axis at size 1, to see whether it broadcasts that axis."""
        sizes = next((sizes for sizes in likely_sizes(ports) if self._results(self._drawn(sizes)) is not None), None)
        if sizes is None:
            self._not_broadcast = set(self._groups)
            return
        allowed = Tolerance(precisions=traits(self._traced).float_dtypes).allowed_overall
        for ones in self._choices_of_ones():
            feed = self._drawn(sizes | dict.fromkeys(ones, 1))
            if (expected := self._results(feed)) is not None:
                results = self._results([*map(np.broadcast_to, feed, self._shapes_at(sizes))]) or []
                pairs = zip(results, expected, strict=False)
                agrees = results and all(compare(a, b, 10 * allowed(b)).problem is None for a, b in pairs)
                (self._broadcast if agrees else self._not_broadcast).update(ones)
        self._broadcast -= self._not_broadcast

    def _choices_of_ones(self) -> Iterator[Sequence[str]]:
        """Yields each tied axis alone, and all the others that it is tied to."""
        for axis, group in self._groups.items():
            yield [axis]
            if len(group) > 2:
                yield [other for other in group if other != axis]

    def _shapes_at(self, sizes: Mapping[str, int]) -> list[list[int]]:
        return [[sizes[size] if isinstance(size, str) else size or 0 for size in shape] for shape in self._shapes]

    def _drawn(self, sizes: Mapping[str, int]) -> list[np.ndarray]:
        rng, pairs = np.random.default_rng(0), zip(self._shapes_at(sizes), self._traced.signature.inputs, strict=True)
        return [(rng.random(n) if is_float(x.dtype) else rng.integers(0, 2, n)).astype(x.dtype) for n, x in pairs]

    def _results(self, feed: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        try:
            return self._traced.run(feed, [])
        except SourceError:
            return None
