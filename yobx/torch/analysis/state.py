"""Finds the buffers that a program changes, which become state in the ONNX graph."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from yobx._text import printable
from yobx.torch.analysis.graphs import placeholders
from yobx.torch.internals.operators import OBSERVED_FAKE_QUANTIZE
from yobx.torch.registry import op_name

#: The buffers that normalisation layers update as a side effect. They are state only if a result depends on them.
_RUNNING_STATISTICS = "running_mean", "running_var", "num_batches_tracked"
#: These ops also return new running statistics. Their first three results do not read the old ones (arguments 3, 4).
_BATCH_NORMS = "aten._native_batch_norm_legit_functional.default", "aten._batch_norm_with_update_functional.default"


class Writes:
    """Sorts the results of a functionalised program into the user's outputs and the new values of buffers."""

    def __init__(self, program: ExportedProgram) -> None:
        signature = program.graph_signature
        results = list(zip(signature.output_specs, program.graph.output_node().args[0], strict=True))
        #: The user's results: nodes, or Python values.
        self.outputs: list[Any] = [y for spec, y in results if spec.kind.name in ("USER_OUTPUT", "LOSS_OUTPUT")]
        written = {s.target: y for s, y in results if s.kind.name in ("BUFFER_MUTATION", "PARAMETER_MUTATION")}
        written = {name: y for name, y in written.items() if not _is_observed_range(y)}
        initial = {spec.target: node for spec, node in placeholders(program)}
        kept = {name for name in written if str(name).rpartition(".")[2] not in _RUNNING_STATISTICS}
        while True:
            read = _read_by([*self.outputs, *map(written.get, kept)])
            more = {name for name in written if initial[name] in read} - kept
            if not more:
                break
            kept |= more
        #: For each buffer that is state, the node of its new value, in the module's order.
        self.state: dict[str, Node] = {str(name): written[name] for name in initial if name in kept}
        #: The outputs of the ONNX graph: the user's results other than None, then the next state.
        self.results = [*(y for y in self.outputs if y is not None), *self.state.values()]
        self.warnings = [
            f"The model writes to its input {printable(spec.target)} in place. The file leaves its inputs as they are."
            for spec, _ in results
            if spec.kind.name == "USER_INPUT_MUTATION"
        ]
        if ignored := [name for name in written if name not in kept]:
            where = f"{len(ignored)}x, first {printable(ignored[0])}"
            self.warnings.append(f"Dropped the updates of running statistics ({where}): no output reads them.")


def _is_observed_range(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else None
    return isinstance(source, Node) and op_name(source.target) in OBSERVED_FAKE_QUANTIZE and node.args[1] != 0


def _read_by(results: Sequence[Any]) -> set[Node]:
    """Returns the nodes that the values of `results` depend on. It knows what `_BATCH_NORMS` do not read."""
    found: set[Node] = set()
    pending = list(results)
    while pending:
        node = pending.pop()
        if not isinstance(node, Node) or node in found:
            continue
        found.add(node)
        source: Any = node.args[0] if node.target is operator.getitem else None
        ignores_statistics = source is not None and op_name(source.target) in _BATCH_NORMS and node.args[1] in (0, 1, 2)
        pending += source.args[:3] if ignores_statistics else node.all_input_nodes
    return found
