"""Checks the feeds that a user gives, and runs the source on them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from yobx._errors import ArgumentError
from yobx._text import format_shape
from yobx._timeouts import AdaptiveTimeout
from yobx.builder.dtypes import as_array, dtype_name
from yobx.frontend.capabilities import current_state, input_structure
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, SourceError
from yobx.frontend.signature import Port
from yobx.parity.report import Report


def given_samples(
    source: RunnableModel, file_inputs: list[Port], feeds: Sequence[Any], report: Report, timeout: AdaptiveTimeout
) -> Iterator[Sample]:
    """Yields a sample for each feed that the source accepts, on the state that the previous feed left.

    `file_inputs` are in the source's order.
    """
    if not isinstance(feeds, list | tuple) or not all(isinstance(feed, list | tuple | Mapping) for feed in feeds):
        raise ArgumentError("feeds is a list of input lists, such as [[x]] for one run of a model with one input")
    if not feeds:
        report.problems.append("feeds is empty, so nothing was compared")
    ports, state = source.signature.inputs, current_state(source)
    for number, feed in enumerate(feeds):
        arguments = _in_order(feed, ports, file_inputs, number) if isinstance(feed, Mapping) else feed
        items = input_structure(source).flatten(arguments)
        if len(items) != len(ports):
            raise ArgumentError(f"feed {number} has {len(items)} of the inputs {[port.name for port in ports]}")
        arrays = [_as_input(item, port, number) for item, port in zip(items, ports, strict=True)]
        try:
            with timeout.timing():
                sample = Sample(arrays, state, source.run(arrays, state))
        except SourceError as error:
            report.problems.append(f"the source rejects feed {number}: {error}")
        else:
            state = sample.next_state
            yield sample


def _in_order(
    feed: Mapping[str, Any], source_inputs: Sequence[Port], file_inputs: list[Port], number: int
) -> list[Any]:
    """Turns a feed by name into a list. Further entries are ignored.

    The names may be the source's, the file's, or those that `numpy.savez` gives. A single entry may have any name.
    """
    plain = {str(name).removesuffix(":0"): name for name in feed}
    namings = [[port.name.removesuffix(":0") for port in ports] for ports in (source_inputs, file_inputs)]
    namings.append([f"arr_{index}" for index in range(len(feed))])
    namings.append(list(plain) if len(feed) == 1 else [])
    for names in namings:
        if len(names) == len(source_inputs) and plain.keys() >= set(names):
            return [feed[plain[name]] for name in names]
    raise ArgumentError(f"feed {number} has {list(feed)}, and the inputs are {[port.name for port in source_inputs]}")


def _as_input(item: Any, port: Port, number: int) -> np.ndarray:
    """Converts an item of feed `number` to an array, and checks it against the input's dtype and shape."""
    try:
        array = as_array(item, port.dtype)
    except (ValueError, TypeError):
        raise ArgumentError(f"feed {number}: the values for {port.name!r} are not {dtype_name(port.dtype)}") from None
    shape = array.shape if port.shape is None else port.shape
    if len(shape) != array.ndim or any(isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True)):
        raise ArgumentError(f"feed {number}: {port.name!r} is {format_shape(shape)}, not {format_shape(array.shape)}")
    return array
