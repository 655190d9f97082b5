"""Aligns a graph that yobx converted with Probe nodes. Each Probe says which source value its input should equal."""

from __future__ import annotations

from collections.abc import Sequence

from yobx.builder.provenance import ProbePoint
from yobx.diagnosis.alignment import Alignment, View
from yobx.diagnosis.node_runner import is_probe
from yobx.diagnosis.stepper import GraphPosition, Stepper
from yobx.frontend.tape import Tape, Value
from yobx.parity.comparison import Tolerance


def align_by_probes(source: Tape, stepper: Stepper, probes: Sequence[ProbePoint], tolerance: Tolerance) -> Alignment:
    alignment = Alignment(source, stepper, tolerance, has_probes=True)

    def observe(position: GraphPosition, in_graph: Value) -> None:
        if position.is_output:
            alignment.add_output_pair(position, in_graph)
        elif (probe := probe_at(position, probes)) is not None:
            in_source = source.results.get((probe.key, position.iterations))
            if in_source is not None and in_source.is_array:
                alignment.add_pair(position, in_graph, in_source, _probed_part(probe))

    stepper.run(observe)
    return alignment


def probe_at(position: GraphPosition, probes: Sequence[ProbePoint]) -> ProbePoint | None:
    """Returns the entry of `probes` for the Probe node at this position, or None if no Probe is there."""
    if position.node is None or not is_probe(position.node.proto):
        return None
    return probes[position.node.proto.attribute[0].i]


def _probed_part(probe: ProbePoint) -> View:
    """Returns the view that selects the real or the imaginary part, if the probe is on one part of a complex value."""
    return View(lambda array: array if probe.part is None else array[..., probe.part])
