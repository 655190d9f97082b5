"""Chooses the shapes to run a source at: those that both the source and the file allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from yobx.builder.protocol import Dim
from yobx.frontend.capabilities import likely_shapes
from yobx.frontend.port_names import name_axes
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.signature import Port
from yobx.parity.report import Report


def ports_to_try(source: RunnableModel, file_inputs: Sequence[Port], report: Report) -> Iterator[list[Port]]:
    """Yields the inputs with a shape for each. There are several choices only if neither side gives an input's rank."""
    ports = _common_ports(list(zip(source.signature.inputs, file_inputs, strict=True)), report)
    if all(port.shape is not None for port in ports):
        yield ports
        return
    for likely in likely_shapes(source):
        pairs = zip(ports, likely, strict=True)
        shapes = name_axes({port.name: shape if port.shape is None else port.shape for port, shape in pairs})
        yield [replace(port, shape=shapes[port.name]) for port in ports]


def _common_ports(pairs: list[tuple[Port, Port]], report: Report) -> list[Port]:
    """Returns the inputs with the shapes that both sides allow. Axes that share a name on either side get one name."""
    from_file = {ours.name: theirs.shape for ours, theirs in pairs if ours.shape is None}
    shapes = name_axes({ours.name: ours.shape for ours, _ in pairs} | from_file)
    replacements: dict[Dim, Dim] = {}
    first_with_name: dict[str, Dim] = {}
    for of_source, of_file in pairs:
        for in_source, in_file in zip(shapes[of_source.name] or (), of_file.shape or (), strict=False):
            if isinstance(in_source, str) and isinstance(in_file, int):
                replacements[in_source] = in_file
                report.notes.append(f"could not vary axis {in_source}: the file fixes it at {in_file}")
            elif isinstance(in_source, str) and isinstance(in_file, str):
                replacements.setdefault(in_source, first_with_name.setdefault(in_file, in_source))
    return [
        replace(port, shape=shape and tuple(replacements.get(size, size) for size in shape))
        for (port, _), shape in zip(pairs, shapes.values(), strict=True)
    ]
