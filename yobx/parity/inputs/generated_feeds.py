"""Generates samples at sizes that both the source and the file allow, and notes what they did not reach."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

from yobx._timeouts import AdaptiveTimeout
from yobx.frontend.capabilities import traits
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, SourceTimeout
from yobx.frontend.signature import Port
from yobx.frontend.tape import Tape
from yobx.parity.inputs.explorer import Explorer
from yobx.parity.inputs.input_shapes import ports_to_try
from yobx.parity.inputs.prefetch import prefetched
from yobx.parity.inputs.size_variations import SizeVariations
from yobx.parity.inputs.source_runner import Attempt, SourceRunner, Variation
from yobx.parity.inputs.start_search import StartSearch, example_sizes
from yobx.parity.inputs.value_variations import ValueVariations
from yobx.parity.inputs.work import Sizes
from yobx.parity.report import Report

#: A model with state is called again, on the state that the previous call left: at least and at most this often, and
#: between those as often as fits into this work.
_FEWEST_CALLS, _MOST_CALLS, _CALLS_WORK = 4, 130, 1e8
#: Inputs that have no shape are checked at this many choices of their ranks.
_RANKS_TO_COVER = 3
NO_INPUTS = "found no inputs that the source accepts, so give your own as feeds"


def generated_samples(
    source: RunnableModel,
    file_inputs: list[Port],
    report: Report,
    timeout: AdaptiveTimeout,
    on_first_tape: Callable[[Sample, Tape], None],
    only_ordinary: bool = False,
) -> Iterator[Sample]:
    """Yields the samples, and then adds to the report the sizes covered and any gaps in the check.

    `file_inputs` are in the source's order. Their declared shapes are all that the file contributes. With
    `only_ordinary`, the samples after the first have no empty input, infinity or NaN.
    """
    seen: list[Sizes] = []
    starts, rejection = 0, ""
    for number, ports in enumerate(ports_to_try(source, file_inputs, report)):
        runner = SourceRunner(source, ports, timeout)
        if not number and (example := _sample_of_examples(runner)) is not None:
            seen.append(example_sizes(runner) or {})
            yield example
        if (start := StartSearch(runner).find()) is None:
            rejection = rejection or runner.first_rejection
            continue
        if not starts and start.run is not None and start.run.tape.rejected is None:
            on_first_tape(start.sample, start.run.tape)
        explorer = Explorer(runner, start)
        samples = _explore(explorer)
        for sample in prefetched(samples) if _may_run_ahead(source) else samples:
            if only_ordinary and seen and (not sample.is_ordinary or _is_too_short(sample, start.sample)):
                continue
            seen.append(_sizes_in(sample, ports))
            yield sample
        report.notes += [*explorer.notes, *runner.coverage.notes()]
        if (starts := starts + 1) == _RANKS_TO_COVER:
            break
    if not seen:
        reason = rejection or "no size that was tried fits its windows"
        report.problems.append(f"{NO_INPUTS}: {reason}")
        report.lacks_inputs = True
    axes = [axis for axis in dict.fromkeys(chain(runner.axes, *seen)) if not seen or any(axis in x for x in seen)]
    report.sizes = {axis: sorted({sizes[axis] for sizes in seen if axis in sizes}) for axis in axes}
    for axis, sizes in report.sizes.items():
        if len(sizes) == 1:
            report.notes.append(f"could not vary axis {axis}: of the sizes tried, the source accepts only {sizes[0]}")


def _may_run_ahead(source: RunnableModel) -> bool:
    """A source's draws and its time limits would depend on the order of its runs."""
    found = traits(source)
    return found.runs_in_worker and not found.is_random and not found.may_run_forever


def _is_too_short(sample: Sample, first: Sample) -> bool:
    """Whether an output is empty where an input has shrunk on another axis than its batch, as below one window."""
    pairs = zip(sample.feed, first.feed, strict=True)
    has_shrunk = any(n < usual for x, other in pairs for n, usual in zip(x.shape[1:], other.shape[1:], strict=False))
    return has_shrunk and any(not y.size for y in sample.expected)


def _sizes_in(sample: Sample, ports: list[Port]) -> Sizes:
    """Returns the sizes that a feed has. The source may have changed those that were drawn, to make them fit."""
    pairs = (
        pair
        for port, x in zip(ports, sample.feed, strict=True)
        for pair in zip(port.shape or (), x.shape, strict=False)
    )
    return {axis: size for axis, size in pairs if isinstance(axis, str)}


def _explore(explorer: Explorer) -> Iterator[Sample]:
    start = explorer.start
    yield from explorer.accept(start.sizes, Attempt(start.sample, start.run))
    yield from _later_calls(explorer)
    sizes = SizeVariations(explorer)
    yield from sizes.near_start()
    yield from ValueVariations(explorer).samples()
    yield from sizes.far_from_start()


def _later_calls(explorer: Explorer) -> Iterator[Sample]:
    """Yields further calls of a model with state, until a cache or a counter has had time to fill or wrap around."""
    start = explorer.start
    sample, count = start.sample, int(_CALLS_WORK / max(explorer.work.at(start.sizes), 1))
    for number in range(max(_FEWEST_CALLS, min(count, _MOST_CALLS)) if sample.state else 0):
        later = explorer.runner.attempt(start.sizes, Variation(start.value_range), state=sample.next_state)
        if later.sample is None or (number >= _FEWEST_CALLS and _has_run_away(later.sample, start.sample)):
            return
        yield from explorer.accept(start.sizes, later)
        sample = later.sample


def _has_run_away(sample: Sample, first: Sample) -> bool:
    """Whether the state has overflowed, or has grown faster than by a fixed amount in each call."""
    size, first_size = (sum(x.size for x in each.next_state) for each in (sample, first))
    return not sample.is_meaningful or size > _MOST_CALLS * max(first_size, 1)


def _sample_of_examples(runner: SourceRunner) -> Sample | None:
    feed = [profile.example for profile in runner.survey.profiles if profile.example is not None]
    if feed and len(feed) == len(runner.ports) and example_sizes(runner) is not None:
        with suppress(SourceTimeout):
            return runner.run(feed)
    return None
