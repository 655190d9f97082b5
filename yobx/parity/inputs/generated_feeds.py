"""Generates samples at sizes that both the source and the file allow, and notes what they cannot show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from yobx._timeouts import AdaptiveTimeout
from yobx.builder.protocol import Dim
from yobx.frontend.capabilities import input_structure
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample
from yobx.frontend.signature import Port
from yobx.parity.inputs.random_values import Hints
from yobx.parity.inputs.sampler import Sampler
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.report import Report


def sampler_for(
    source: RunnableModel, file: OnnxFile, file_inputs: list[Port], report: Report, timeout: AdaptiveTimeout
) -> Sampler:
    """Makes a sampler that respects the file's shapes and id ranges. `file_inputs` are in the source's order."""
    pairs = list(zip(source.signature.inputs, file_inputs, strict=True))
    hints = [
        Hints(of_source.name, file.id_limits.get(of_file.name), example)
        for (of_source, of_file), example in zip(pairs, input_structure(source).examples, strict=True)
    ]

    def windows_fit(shapes: list[tuple[int, ...]]) -> bool:
        return file.windows_fit({port.name: shape for port, shape in zip(file_inputs, shapes, strict=True)})

    return Sampler(source, _common_ports(pairs, report), hints, windows_fit, timeout)


def generated_samples(sampler: Sampler, report: Report) -> Iterator[Sample]:
    """Yields the sampler's samples, and then adds to the report the sizes covered and any gaps in the check."""
    count, is_meaningful = 0, False
    values_seen: dict[int, set[Any]] = defaultdict(set)
    for sample in sampler.samples():
        count += 1
        is_meaningful |= sample.is_meaningful
        for index, y in enumerate(sample.expected):
            values_seen[index].update(y.flat[:: y.size // 64 + 1].tolist())
        yield sample
    report.sizes = {axis: sorted(sizes) for axis, sizes in sampler.sizes_seen.items()}
    if not count:
        reason = sampler.first_rejection or "no size that was tried fits its windows"
        report.problems.append(f"found no inputs that the source accepts, so give your own as feeds: {reason}")
        return
    if not is_meaningful or all(len(values) < 2 for values in values_seen.values()):
        report.notes.append("the source's outputs were empty, constant or not finite, so this shows little; give feeds")
    for axis, sizes in report.sizes.items():
        if len(sizes) == 1:
            report.notes.append(f"could not vary axis {axis}: of the sizes tried, the source accepts only {sizes[0]}")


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
