"""Finds the node that OpenVINO, OpenCV or tract gets wrong, in a file that onnxruntime gets right."""

from __future__ import annotations

from pathlib import Path

import onnx

from yobx.builder.onnx_io.reader import read_model
from yobx.parity.comparison import relative_error
from yobx.parity.divergence import Divergence
from yobx.parity.engines.engine import STAND_IN, RunError
from yobx.parity.graph_cuts import first_faulty_node, first_unloadable_node
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.trial import EXPLAINED_SHARE, Trial


def runtime_fault(trial: Trial) -> Divergence | None:
    """Blames the trial's engine, if onnxruntime agrees with the source on the same file. Otherwise returns None."""
    engine, feed = trial.file.engine, trial.pairing.feed(trial.sample)
    try:
        results = OnnxFile(trial.file.path, STAND_IN).run(feed, trial.seconds)
    except RunError:
        return None
    if trial.is_wrong(trial.pairing.in_source_order(results)):
        return None
    # A far smaller error than that of the outputs is more likely rounding, so it counts only if there is no other.
    pairs = [(trial.results[i], trial.sample.expected[i]) for i in trial.failing] if trial.results else []
    least = EXPLAINED_SHARE**2 * min([1.0, *(relative_error(*pair, trial.tolerance).error for pair in pairs)])
    problems: dict[str, str] = {}

    def shows_fault(path: Path) -> bool | None:
        part = OnnxFile(path, engine)
        inputs = {port.name: feed[port.name] for port in part.inputs}
        try:
            expected = OnnxFile(path, STAND_IN).run(inputs, trial.seconds)
        except RunError:
            return None
        last = part.proto.graph.node[-1].output[0]
        try:
            got = part.run(inputs, trial.seconds)
        except RunError as error:
            problems[last] = str(error)
            return True if trial.results is None else None
        errors = [relative_error(*pair, trial.tolerance) for pair in zip(got, expected, strict=True)]
        worst = max((found.error for found in errors if not found.agrees), default=0.0)
        problems[last] = f"{worst:.2g} of its values" if worst < float("inf") else "another shape or dtype, or NaN"
        return trial.results is not None and worst > least

    node = first_faulty_node(read_model(trial.file.path), shows_fault)
    if node is None:
        text = f"{engine}: onnxruntime agrees with the source on this file, and no part of it goes wrong by itself"
        return Divergence("engine", f"{text}, so {engine} may keep something from an earlier run", trial.input_shapes)
    text = f"{engine}, in this node or in fusing it with those before: onnxruntime agrees with the source on this file"
    return _at_node(node, text, trial.input_shapes, problems[node.output[0]])


def load_fault(file: OnnxFile) -> Divergence | None:
    """Names the first node that the file's engine cannot load."""
    try:
        STAND_IN.open_file(file.path)
    except RunError as error:
        return Divergence("file", "the file, which onnxruntime cannot load either", "loading", problem=str(error))
    node = first_unloadable_node(read_model(file.path), file.engine)
    if node is None:
        return None
    return _at_node(node, f"{file.engine}, which loads the nodes before this one", "loading", "it is not accepted")


def _at_node(node: onnx.NodeProto, explanation: str, inputs: str, problem: str) -> Divergence:
    path = node.name or node.output[0]
    return Divergence(
        "engine", explanation, inputs, node.op_type, path, nodes=[f"{node.op_type} {path!r}"], problem=problem
    )
