"""Generates samples at sizes that both the source and the file allow, and notes what they did not reach."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from yobx._timeouts import AdaptiveTimeout
from yobx.builder.protocol import Dim
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, SourceTimeout
from yobx.frontend.signature import Port
from yobx.frontend.tape import Tape
from yobx.parity.inputs.explorer import Explorer
from yobx.parity.inputs.size_variations import SizeVariations
from yobx.parity.inputs.source_runner import Attempt, SourceRunner, Variation
from yobx.parity.inputs.start_search import StartSearch, example_sizes
from yobx.parity.inputs.value_variations import ValueVariations
from yobx.parity.report import Report

#: How many more times a model with state is called, each time on the state that the previous call left.
_LATER_CALLS = 4


def generated_samples(
    source: RunnableModel,
    file_inputs: list[Port],
    report: Report,
    timeout: AdaptiveTimeout,
    on_first_tape: Callable[[Sample, Tape], None],
) -> Iterator[Sample]:
    """Yields the samples, and then adds to the report the sizes covered and any gaps in the check.

    `file_inputs` are in the source's order. Their declared shapes are all that the file contributes.
    """
    pairs = list(zip(source.signature.inputs, file_inputs, strict=True))
    runner = SourceRunner(source, _common_ports(pairs, report), timeout)
    seen = []
    if (example := _sample_of_examples(runner)) is not None:
        seen.append(example_sizes(runner) or {})
        yield example
    if (start := StartSearch(runner).find()) is not None:
        if start.run is not None and start.run.tape.rejected is None:
            on_first_tape(start.sample, start.run.tape)
        explorer = Explorer(runner, start)
        yield from _explore(explorer)
        seen += explorer.accepted
        report.notes += [*explorer.notes, *runner.coverage.notes()]
    elif example is None:
        reason = runner.first_rejection or "no size that was tried fits its windows"
        report.problems.append(f"found no inputs that the source accepts, so give your own as feeds: {reason}")
    report.sizes = {axis: sorted({sizes[axis] for sizes in seen if axis in sizes}) for axis in runner.axes}
    for axis, sizes in report.sizes.items():
        if len(sizes) == 1:
            report.notes.append(f"could not vary axis {axis}: of the sizes tried, the source accepts only {sizes[0]}")


def _explore(explorer: Explorer) -> Iterator[Sample]:
    start = explorer.start
    yield from explorer.accept(start.sizes, Attempt(start.sample, start.run))
    sample: Sample | None = start.sample
    for _ in range(_LATER_CALLS if start.sample.state else 0):
        if sample is not None:
            later = explorer.runner.attempt(start.sizes, Variation(start.value_range), state=sample.next_state)
            yield from explorer.accept(start.sizes, later)
            sample = later.sample
    sizes = SizeVariations(explorer)
    yield from sizes.near_start()
    yield from ValueVariations(explorer).samples()
    yield from sizes.far_from_start()


def _sample_of_examples(runner: SourceRunner) -> Sample | None:
    feed = [profile.example for profile in runner.survey.profiles if profile.example is not None]
    if feed and len(feed) == len(runner.ports) and example_sizes(runner) is not None:
        with suppress(SourceTimeout):
            return runner.run(feed)
    return None


def _common_ports(pairs: list[tuple[Port, Port]], report: Report) -> list[Port]:
    """Returns the inputs with the shapes that both sides allow. Axes that share a name on either side get one name."""
    replacements: dict[Dim, Dim] = {}
    first_with_name: dict[str, Dim] = {}
    for of_source, of_file in pairs:
        for in_source, in_file in zip(of_source.shape or (), of_file.shape or (), strict=False):
            if isinstance(in_source, str) and isinstance(in_file, int):
                replacements[in_source] = in_file
                report.notes.append(f"could not vary axis {in_source}: the file fixes it at {in_file}")
            elif isinstance(in_source, str) and isinstance(in_file, str):
                replacements.setdefault(in_source, first_with_name.setdefault(in_file, in_source))
    return [Port(p.name, p.dtype, tuple(replacements.get(size, size) for size in p.shape or ())) for p, _ in pairs]
