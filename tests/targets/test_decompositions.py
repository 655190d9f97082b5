"""Each decomposition gives what onnxruntime gives for the operator itself."""

import numpy as np
import pytest

from tests.support import assert_same, floats, ints, op_counts, run
from yobx.builder import GraphBuilder, editor
from yobx.lowering.terms import Term, node
from yobx.targets.decompositions import DECOMPOSITIONS

STEPS = [-2.5, -1.5, -0.5, 0, 0.49999997, 0.5, 1.5, 2.6]
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 1, 3e38, 0, -1, 2])[:, None, None]
#: For each operator, the operands and the attributes of some nodes. `x` has the shape [n, 8, h, w].
NODES = {
    **{
        op_type: lambda x, rows=2 * gates: [
            ((x[..., 0, :2], floats(1, rows, 2), floats(1, rows, 2)), {"hidden_size": 2})
        ]
        for op_type, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]
    },
    "GatherElements": lambda x: [((x, ints(1, 3, 2, 2, low=-2, high=2)), {"axis": axis}) for axis in (1, -1)],
    "InstanceNormalization": lambda x: [((x, floats(8), floats(8, seed=1)), {"epsilon": 0.1})],
    "IsInf": lambda x: [((x + SPECIAL,), settings) for settings in ({}, {"detect_negative": 0})],
    "IsNaN": lambda x: [((x + SPECIAL,), {})],
    "LogSoftmax": lambda x: [((x * 100,), {"axis": 1})],
    "PRelu": lambda x: [((x, floats(8, 1, 1)), {})],
    "Pad": lambda x: [((x, [0, 0, 1, 0, 0, 3, 1, 1]), {"mode": mode}) for mode in ("edge", "reflect", "wrap")],
    "ReverseSequence": lambda x: [
        ((x, (x[:, 0, 0, 0] + 5).int64()), {"batch_axis": 0, "time_axis": 1}),
        ((x.move(0, 1), (x[:, 0, 0, 0] + 5).int64()), {}),
    ],
    "Round": lambda x: [((x[..., None].floor() + STEPS,), {})],
    "Softplus": lambda x: [((x * 100,), {})],
}


@pytest.mark.parametrize("op_type", DECOMPOSITIONS)
def test_a_decomposition_equals_its_operator(op_type):
    g = GraphBuilder()
    x = Term(g, g.make_tensor_input("x", np.float32, ["n", 8, "h", "w"]))
    for index, (operands, settings) in enumerate(NODES[op_type](x)):
        g.make_tensor_output(node(op_type, *operands, **settings).name, name=f"y{index}")
    whole = g.to_onnx()
    editor.sweep(g, lambda g, each: DECOMPOSITIONS[op_type](g, each) if each.kind == op_type else None)
    decomposed = g.to_onnx()
    assert op_type in op_counts(whole)
    assert op_type not in op_counts(decomposed)
    for feed in (floats(2, 8, 4, 6), floats(3, 8, 2, 4)):
        assert_same(run(decomposed, feed), run(whole, feed))
