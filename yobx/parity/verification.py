"""Runs a source and an ONNX file side by side."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from yobx._errors import ArgumentError
from yobx._text import brief, format_shape
from yobx._timing import Patience
from yobx.builder.dtypes import FLOAT32, as_array, dtype_name
from yobx.builder.protocol import Dim
from yobx.parity.comparison import Tolerance
from yobx.parity.judging import Verdict, excusing_draws, judge
from yobx.parity.onnx_file import OnnxFile, RunError
from yobx.parity.pairing import Pairing, mismatched_counts
from yobx.parity.reference import Port, Reference, Sample, SourceError
from yobx.parity.report import OutputReport, Report
from yobx.parity.sampling import Sampler
from yobx.parity.values import Hints


def verify_file(
    reference: Reference,
    file: OnnxFile,
    feeds: Sequence[Sequence[Any]] | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Report:
    report = Report([OutputReport(name) for name in (*reference.output_names, *(s.output for s in reference.state))])
    report.problems = list(_structural_problems(reference, file))
    if report.problems:
        return report
    pairing = Pairing(reference, file)
    for state in pairing.frozen:
        report.notes.append(f"the source assigns to a variable, and the file has no input {state.input.name} for it")
    precisions = reference.float_dtypes()
    if FLOAT32 not in precisions and file.narrows_float64:
        precisions.add(FLOAT32)
        report.notes.append("the file computes some float64 values in float32, so float32's tolerance applies")
    tolerance = Tolerance(rtol, atol, precisions)
    sigmoids = [index is not None and file.sigmoid_outputs[index] for index in pairing.outputs]

    patience = Patience(reference.may_run_forever())

    # Both must draw: a file that is random where its source is not is wrong, and so is the reverse.
    is_random = [index is not None and file.random_outputs[index] for index in pairing.outputs]
    is_random = is_random if any(is_random) and reference.is_random() else [False] * len(is_random)
    for output, draws in zip(report.outputs, is_random, strict=True):
        output.compared_by_value = not draws

    def attempt(sample: Sample) -> Verdict:
        results = excusing_draws(sample, partial(pairing.run, sample, patience.for_file), is_random)
        return judge(reference, sample, results, tolerance, sigmoids)

    if feeds is None:
        sampler = _sampler(reference, file, pairing.inputs, report, patience)
        for sample in _generated(sampler, report):
            _settle(report, reference, sample, sampler.with_other_values(sample), attempt)
    else:
        for sample in _given(reference, feeds, report, patience):
            _settle(report, reference, sample, (), attempt)
    report.notes = list(dict.fromkeys(report.notes))
    return report


def _settle(
    report: Report, reference: Reference, first: Sample, others: Iterable[Sample], attempt: Callable[[Sample], Verdict]
) -> None:
    """Records one run: the first conclusive verdict among samples of the same sizes, or else the last."""
    pairs = zip(reference.inputs, first.feed, strict=True)
    where = ", ".join(f"{port.name}{format_shape(x.shape)}" for port, x in pairs) or "no inputs"
    for sample in chain([first], others):
        try:
            verdict = attempt(sample)
        except RunError as error:
            report.problems.append(f"onnxruntime fails on {where}, which the source accepts: {error}")
            return
        if not verdict.is_inconclusive:
            break
    _record(report, verdict, where)


def _record(report: Report, verdict: Verdict, where: str) -> None:
    if verdict.is_inconclusive:
        report.notes.append("the source's own rounding moves its result as much: give typical feeds, or rtol and atol")
    if verdict.is_noisy:
        report.notes.append("some errors exceed the tolerance, though not what rounding does to the source itself")
    report.runs += 1
    for output, difference in zip(report.outputs, verdict.differences, strict=True):
        output.max_error, output.scale = max((output.max_error, output.scale), (difference.error, difference.scale))
        if difference.problem is not None:
            output.problems.append(f"on {where}: {difference.problem}")


def _structural_problems(reference: Reference, file: OnnxFile) -> Iterator[str]:
    try:
        file.session  # noqa: B018
    except Exception as error:  # onnxruntime's errors share no narrower base class.
        yield f"onnxruntime cannot load the file: {brief(error)}"
        return
    yield from mismatched_counts(reference, file)


def _given(reference: Reference, feeds: Sequence[Any], report: Report, patience: Patience) -> Iterator[Sample]:
    if not isinstance(feeds, list | tuple) or not all(isinstance(feed, list | tuple | Mapping) for feed in feeds):
        raise ArgumentError("feeds is a list of input lists, such as [[x]] for one run of a model with one input")
    if not feeds:
        report.problems.append("feeds is empty, so nothing was compared")
    ports, state = reference.inputs, reference.current_state()
    for number, feed in enumerate(feeds):
        items = (
            [feed[p.name] for p in ports if p.name in feed] if isinstance(feed, Mapping) else reference.flatten(feed)
        )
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


def _as_input(item: Any, port: Port, number: int) -> np.ndarray:
    try:
        array = as_array(item, port.dtype)
    except (ValueError, TypeError):
        raise ArgumentError(f"feed {number}: the values for {port.name!r} are not {dtype_name(port.dtype)}") from None
    shape = array.shape if port.shape is None else port.shape
    if len(shape) != array.ndim or any(isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True)):
        raise ArgumentError(f"feed {number}: {port.name!r} is {format_shape(shape)}, not {format_shape(array.shape)}")
    return array


def _sampler(reference: Reference, file: OnnxFile, theirs: list[Port], report: Report, patience: Patience) -> Sampler:
    pairs = list(zip(reference.inputs, theirs, strict=True))
    hints = [Hints(a.name, file.id_limits.get(b.name), x) for (a, b), x in zip(pairs, reference.examples, strict=True)]
    names = [port.name for port in theirs]
    ports = _common_ports(pairs, report)
    return Sampler(
        reference, ports, hints, lambda shapes: file.windows_fit(dict(zip(names, shapes, strict=True))), patience
    )


def _generated(sampler: Sampler, report: Report) -> Iterator[Sample]:
    count, telling, values_seen = 0, False, defaultdict[int, set[Any]](set)
    for sample in sampler.samples():
        count += 1
        telling |= sample.is_telling
        for index, y in enumerate(sample.expected):
            values_seen[index].update(y.flat[:: y.size // 64 + 1].tolist())
        yield sample
    report.sizes = {axis: sorted(sizes) for axis, sizes in sampler.sizes_seen.items()}
    if not count:
        reason = sampler.first_rejection or "no size that was tried fits its windows"
        report.problems.append(f"found no inputs that the source accepts, so give your own as feeds: {reason}")
        return
    if not telling or all(len(values) < 2 for values in values_seen.values()):
        report.notes.append("the source's outputs were empty, constant or not finite, so this shows little; give feeds")
    for axis, sizes in report.sizes.items():
        if len(sizes) == 1:
            report.notes.append(f"could not vary axis {axis}: of the sizes tried, the source accepts only {sizes[0]}")


def _common_ports(pairs: list[tuple[Port, Port]], report: Report) -> list[Port]:
    """The inputs that both sides allow. Axes that either side names alike get one name."""
    fixed: dict[Dim, Dim] = {}
    first_with_name: dict[str, Dim] = {}
    for ours, theirs in pairs:
        for mine, other in zip(ours.shape or (), theirs.shape or (), strict=False):
            if isinstance(mine, str) and isinstance(other, int):
                fixed[mine] = other
                report.notes.append(f"could not vary axis {mine}: the file fixes it at {other}")
            elif isinstance(mine, str) and isinstance(other, str):
                fixed.setdefault(mine, first_with_name.setdefault(other, mine))
    return [Port(p.name, p.dtype, tuple(fixed.get(size, size) for size in p.shape or ())) for p, _ in pairs]
