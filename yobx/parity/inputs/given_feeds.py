"""Checks the feeds that a user gives, and runs the source on them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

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

#: One run's inputs by name, or an iterable with each run's inputs as a list, a dict or a single array.
Feeds: TypeAlias = Mapping[str, Any] | Iterable[Any]
#: What `tf.data.Dataset.cardinality` returns for a dataset that repeats forever.
_INFINITE = -1


def given_samples(
    source: RunnableModel, file_inputs: list[Port], feeds: Feeds, report: Report, timeout: AdaptiveTimeout
) -> Iterator[Sample]:
    """Yields a sample for each feed that the source accepts, on the state that the previous feed left.

    `file_inputs` are in the source's order.
    """
    ports, state, number = source.signature.inputs, current_state(source), -1
    for number, items in enumerate(feed_items(source, file_inputs, feeds)):
        arrays = [as_input(item, port, number) for item, port in zip(items, ports, strict=True)]
        try:
            with timeout.timing():
                sample = Sample(arrays, state, source.run(arrays, state))
        except SourceError as error:
            report.problems.append(f"the source rejects feed {number}: {error}")
        else:
            state = sample.next_state
            yield sample
    if number < 0:
        report.problems.append("feeds is empty, so nothing was compared")


def feed_items(source: RunnableModel, file_inputs: Sequence[Port], feeds: Feeds) -> Iterator[list[Any]]:
    """Yields, for each feed, one item for each input of the source."""
    ports = source.signature.inputs

    def items_of(feed: Any, number: int) -> list[Any]:
        if isinstance(feed, Mapping):
            feed = _in_order(feed, ports, file_inputs, number)
        return input_structure(source).flatten(feed if isinstance(feed, list | tuple) else [feed])

    for number, feed in enumerate(_batches(feeds)):
        # A dataset for training yields (inputs, labels) or (inputs, labels, weights).
        may_have_labels = not isinstance(feeds, list | tuple) and isinstance(feed, list | tuple) and len(feed) in (2, 3)
        has_labels = may_have_labels and (len(ports) == 1 or isinstance(feed[0], list | tuple | Mapping))
        items = items_of(feed[0] if has_labels and len(items_of(feed[0], number)) == len(ports) else feed, number)
        if len(items) != len(ports):
            names = [port.name for port in ports]
            raise ArgumentError(f"feed {number} has {len(items)} of the inputs {names}: each feed is one run's list")
        yield items


def _batches(feeds: Feeds) -> Iterable[Any]:
    """Returns the feed of each run. A dict or an array is that of a single run."""
    if isinstance(feeds, Mapping) or hasattr(feeds, "shape"):
        return [feeds]
    if isinstance(feeds, str | bytes) or not (isinstance(feeds, Iterable) or hasattr(feeds, "__getitem__")):
        raise ArgumentError(
            f"feeds must be a dict of inputs or an iterable of batches, and its type is {type(feeds).__name__}"
        )
    if hasattr(feeds, "cardinality") and feeds.cardinality() == _INFINITE:
        raise ArgumentError("feeds is a dataset that repeats forever: give a part of it, with dataset.take(10)")
    return feeds


def _in_order(
    feed: Mapping[str, Any], source_inputs: Sequence[Port], file_inputs: Sequence[Port], number: int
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


def as_input(item: Any, port: Port, number: int) -> np.ndarray:
    """Converts an item of feed `number` to an array, and checks it against the input's dtype and shape."""
    try:
        array = as_array(item, port.dtype)
    except (ValueError, TypeError, RuntimeError):
        raise ArgumentError(f"feed {number}: the values for {port.name!r} are not {dtype_name(port.dtype)}") from None
    shape = array.shape if port.shape is None else port.shape
    if len(shape) != array.ndim or any(isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True)):
        raise ArgumentError(f"feed {number}: {port.name!r} is {format_shape(shape)}, not {format_shape(array.shape)}")
    return array
