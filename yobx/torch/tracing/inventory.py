"""What `yobx inspect` says of a PyTorch source."""

from __future__ import annotations

import operator
from collections import Counter

from yobx.frontend.capabilities import Inventory
from yobx.frontend.signature import Port
from yobx.torch.analysis.graphs import all_nodes
from yobx.torch.analysis.node_arguments import inferred_value
from yobx.torch.analysis.tensors import dtype_of, static_shape
from yobx.torch.registry import op_name
from yobx.torch.tracing.traced_program import TracedProgram


def inventory(program: TracedProgram) -> Inventory:
    results = zip(program.signature.output_names, map(inferred_value, program.writes.results), strict=False)
    calls = (node.target for node in all_nodes(program.exported.graph_module) if node.op == "call_function")
    parameters = {(x.data_ptr(), x.numel()) for x in program.exported.parameters()}  # Tied ones count once.
    return Inventory(
        [Port(name, dtype_of(y), tuple(static_shape(y))) for name, y in results],
        Counter(op_name(target) for target in calls if target is not operator.getitem),
        sum(size for _, size in parameters),
    )
