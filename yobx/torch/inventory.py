"""What `yobx inspect` says of a PyTorch source."""

from __future__ import annotations

import operator
from collections import Counter

from yobx._frontends import Inventory
from yobx.parity import Port
from yobx.torch.graphs import all_nodes
from yobx.torch.program import Program
from yobx.torch.registry import op_name
from yobx.torch.scope import example
from yobx.torch.tensors import dtype_of, static_shape


def inventory(program: Program) -> Inventory:
    results = zip(program.output_names, map(example, program.writes.results), strict=False)
    calls = (node.target for node in all_nodes(program.exported.graph_module) if node.op == "call_function")
    parameters = {(x.data_ptr(), x.numel()) for x in program.exported.parameters()}  # Tied ones count once.
    return Inventory(
        [Port(name, dtype_of(y), tuple(static_shape(y))) for name, y in results],
        Counter(op_name(target) for target in calls if target is not operator.getitem),
        sum(size for _, size in parameters),
    )
