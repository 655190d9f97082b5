"""Generated runs of a source, at sizes that the file allows too, with notes on what they cannot show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from yobx._timing import Patience
from yobx.builder.protocol import Dim
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.reference import Port, Reference, Sample
from yobx.parity.report import Report
from yobx.parity.sampling import Sampler
from yobx.parity.values import Hints


def sampler_for(
    reference: Reference, file: OnnxFile, theirs: list[Port], report: Report, patience: Patience
) -> Sampler:
    pairs = list(zip(reference.inputs, theirs, strict=True))
    hints = [Hints(a.name, file.id_limits.get(b.name), x) for (a, b), x in zip(pairs, reference.examples, strict=True)]
    names = [port.name for port in theirs]
    ports = _common_ports(pairs, report)
    return Sampler(
        reference, ports, hints, lambda shapes: file.windows_fit(dict(zip(names, shapes, strict=True))), patience
    )


def generated_samples(sampler: Sampler, report: Report) -> Iterator[Sample]:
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
