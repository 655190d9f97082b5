"""The buffers that a program changes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from yobx._text import printable
from yobx.torch.graphs import placeholders
from yobx.torch.registry import op_name

#: What normalisation layers update on the side. It is state only if a result depends on it.
_BOOKKEEPING = "running_mean", "running_var", "num_batches_tracked"
#: These give updated statistics from their arguments 3 and 4. Their first three results do not depend on those.
_UPDATERS = "aten._native_batch_norm_legit_functional.default", "aten._batch_norm_with_update_functional.default"


class Writes:
    """For a program that returns what it writes, as a functionalised one does."""

    def __init__(self, program: ExportedProgram) -> None:
        signature = program.graph_signature
        results = list(zip(signature.output_specs, program.graph.output_node().args[0], strict=True))
        #: The user's results: nodes, or Python values.
        self.outputs: list[Any] = [y for spec, y in results if spec.kind.name in ("USER_OUTPUT", "LOSS_OUTPUT")]
        written = {s.target: y for s, y in results if s.kind.name in ("BUFFER_MUTATION", "PARAMETER_MUTATION")}
        starts = {spec.target: node for spec, node in placeholders(program)}
        kept = {name for name in written if str(name).rpartition(".")[2] not in _BOOKKEEPING}
        while True:
            read = _read_by([*self.outputs, *map(written.get, kept)])
            if not (more := {name for name in written if starts[name] in read} - kept):
                break
            kept |= more
        #: For each buffer that is state, the node of its new value, in the module's order.
        self.state: dict[str, Node] = {str(name): written[name] for name in starts if name in kept}
        #: The file's outputs.
        self.results = [*(y for y in self.outputs if y is not None), *self.state.values()]
        self.warnings = [
            f"The model writes to its input {printable(spec.target)} in place. The file leaves its inputs as they are."
            for spec, _ in results
            if spec.kind.name == "USER_INPUT_MUTATION"
        ]
        if ignored := [name for name in written if name not in kept]:
            where = f"{len(ignored)}x, first {printable(ignored[0])}"
            self.warnings.append(f"Dropped the updates of running statistics ({where}): no output reads them.")


def _read_by(results: Sequence[Any]) -> set[Node]:
    found: set[Node] = set()
    pending = list(results)
    while pending:
        node = pending.pop()
        if not isinstance(node, Node) or node in found:
            continue
        found.add(node)
        source: Any = node.args[0] if node.target is operator.getitem else None
        is_normalised = source is not None and op_name(source.target) in _UPDATERS and node.args[1] in (0, 1, 2)
        pending += source.args[:3] if is_normalised else node.all_input_nodes
    return found
