"""The inputs that a user gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from yobx._errors import ArgumentError
from yobx._text import format_shape
from yobx._timing import Patience
from yobx.builder.dtypes import as_array, dtype_name
from yobx.parity.reference import Port, Reference, Sample, SourceError
from yobx.parity.report import Report


def given_samples(
    reference: Reference, theirs: list[Port], feeds: Sequence[Any], report: Report, patience: Patience
) -> Iterator[Sample]:
    """`theirs` are the file's inputs, in the source's order."""
    if not isinstance(feeds, list | tuple) or not all(isinstance(feed, list | tuple | Mapping) for feed in feeds):
        raise ArgumentError("feeds is a list of input lists, such as [[x]] for one run of a model with one input")
    if not feeds:
        report.problems.append("feeds is empty, so nothing was compared")
    ports, state = reference.inputs, reference.current_state()
    for number, feed in enumerate(feeds):
        items = reference.flatten(_in_order(feed, ports, theirs, number) if isinstance(feed, Mapping) else feed)
        if len(items) != len(ports):
            raise ArgumentError(f"feed {number} has {len(items)} of the inputs {[port.name for port in ports]}")
        arrays = [_as_input(item, port, number) for item, port in zip(items, ports, strict=True)]
        try:
            with patience.watching():
                sample = Sample(arrays, state, reference.run(arrays, state))
        except SourceError as error:
            report.problems.append(f"the source rejects feed {number}: {error}")
        else:
            state = sample.next_state
            yield sample


def _in_order(feed: Mapping[str, Any], ours: list[Port], theirs: list[Port], number: int) -> list[Any]:
    """By the source's names, the file's, or those that `numpy.savez` gives. Further entries are ignored."""
    plain = {str(name).removesuffix(":0"): name for name in feed}
    own = [[port.name.removesuffix(":0") for port in ports] for ports in (ours, theirs)]
    for names in (*own, [f"arr_{index}" for index in range(len(feed))], list(plain) if len(feed) == 1 else []):
        if len(names) == len(ours) and plain.keys() >= set(names):
            return [feed[plain[name]] for name in names]
    raise ArgumentError(f"feed {number} has {list(feed)}, and the inputs are {[port.name for port in ours]}")


def _as_input(item: Any, port: Port, number: int) -> np.ndarray:
    try:
        array = as_array(item, port.dtype)
    except (ValueError, TypeError):
        raise ArgumentError(f"feed {number}: the values for {port.name!r} are not {dtype_name(port.dtype)}") from None
    shape = array.shape if port.shape is None else port.shape
    if len(shape) != array.ndim or any(isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True)):
        raise ArgumentError(f"feed {number}: {port.name!r} is {format_shape(shape)}, not {format_shape(array.shape)}")
    return array
