"""Refuses an axis that the user makes dynamic, if LiteRT runs the model at only one size of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from yobx._timeouts import FIRST_SECONDS
from yobx.builder.dtypes import STRING
from yobx.frontend import Port
from yobx.frontend.fixed_axes import cannot_vary, shape_at
from yobx.frontend.runs import SourceError, SourceTimeout
from yobx.tflite.running.program import Kernels, Program


def check_axes_vary(program: Program, inputs: Sequence[Port], state: Sequence[np.ndarray]) -> None:
    """Raises for an axis of `inputs` at whose other sizes LiteRT fails, unless it fails at the file's own too."""
    own_sizes, positions, freed = dict[str, int](), dict[str, int](), list[str]()
    for port, tensor in zip(inputs, program.graph.inputs, strict=False):
        shape, declared = port.shape or (), tensor.declared_shape
        if len(shape) != len(declared):
            return
        for axis, (name, size) in enumerate(zip(shape, tensor.shape, strict=False)):
            if isinstance(name, str):
                positions.setdefault(name, axis)
                own_sizes.setdefault(name, size)
                if declared[axis] is not None:
                    own_sizes[name] = size
                    freed.append(name)

    def failure_at(sizes: Mapping[str, int]) -> SourceError | None:
        try:
            program.run(
                [*(_ones(port, sizes) for port in inputs), *state], [Kernels.OPTIMIZED, Kernels.XNNPACK], FIRST_SECONDS
            )
        except SourceError as error:
            return error
        return None

    if not freed or failure_at(own_sizes) is not None:
        return
    stuck: dict[str, SourceError] = {}
    for name in dict.fromkeys(freed):
        failures = []
        for sizes in _other_sizes(name, own_sizes, positions):
            if (failure := failure_at(sizes)) is None or isinstance(failure, SourceTimeout):
                break
            failures.append(failure)
        else:
            stuck[name] = failures[0]
    if stuck:
        cause = f"at others, {next(iter(stuck.values()))}"
        raise cannot_vary(inputs, {name: own_sizes[name] for name in stuck}, cause)


def _ones(port: Port, sizes: Mapping[str, int]) -> np.ndarray:
    return np.full(np.array(shape_at(port, sizes), int), "a" if port.dtype == STRING else 1, port.dtype)


def _other_sizes(name: str, own: Mapping[str, int], positions: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Changes one axis: alone, and then with those that may have to follow it, such as another input's batch."""
    alike = [other for other in own if own[other] == own[name]]
    in_line = [other for other in own if positions[other] == positions[name]]
    for group in dict.fromkeys(map(tuple, ([name], [x for x in alike if x in in_line], alike, in_line, own))):
        yield {**own, **{x: max(2 * own[x], 1) for x in group}}
        yield {**own, **{x: own[x] + 1 for x in group}}
        if own[name] > 1:  # A table of positions may set a limit.
            yield {**own, **{x: max(own[x] // 2, 1) for x in group}}
