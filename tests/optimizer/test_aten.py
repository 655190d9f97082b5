"""The ATen nodes of old exports. PyTorch is the oracle."""

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

from tests.optimizer.support import invoke, optimized, parsed
from tests.support import assert_same, floats, ints, op_counts, run

KINDS = ["ATen", "org.pytorch.aten.ATen"]
DOMAINS = ', "org.pytorch.aten": 1'
GAIN, BIAS, TABLE = floats(3, 4, seed=1), floats(3, 4, seed=2), floats(20, 5)
CONSTANTS = {"sizes": np.int64([3, 4]), "eps": np.float32(0.1), "wide": np.float64(0.1), "no": False, "yes": True}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("opset", "attributes", "operands"),
    [
        (9, ", normalized_shape = [3, 4], eps = 0.1, cudnn_enable = 1", "x, gain, bias"),
        (17, ", normalized_shape = [3, 4], eps = 0.1", "x"),
        (11, "", "x, gain, bias, sizes, eps"),
        (14, "", "x, sizes, gain, bias, wide, no"),
        (14, "", "x, sizes, , bias, eps"),
        (18, ", normalized_shape = [3, 4]", "x, gain, , eps"),
    ],
)
def test_layer_norm(kind, opset, attributes, operands, tmp_path):
    nodes = f'z = {kind} <operator = "layer_norm"{attributes}> ({operands}) y = Tanh (z)'
    text = f"(float[n, 3, 4] x) => (float[n, 3, 4] y) {{ {nodes} }}"
    result = optimized(parsed(text, opset, domains=DOMAINS, gain=GAIN, bias=BIAS, **CONSTANTS), tmp_path)
    assert [entry.domain for entry in result.opset_import] == [""]
    terms = [torch.tensor(x) if name in operands else None for name, x in (("gain", GAIN), ("bias", BIAS))]
    for x in (floats(1, 3, 4), floats(5, 3, 4), floats(0, 3, 4)):
        assert_same(run(result, x), [functional.layer_norm(torch.tensor(x), (3, 4), *terms, 0.1).tanh().numpy()])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", range(3))
@pytest.mark.parametrize(
    ("opset", "attributes", "settings"),
    [(9, ", mode = {}, sparse = 0", ""), (12, "", ", mode"), (18, "", ", no, mode, no, , no")],
)
def test_embedding_bag(kind, mode, opset, attributes, settings, tmp_path):
    node = f'y, a, b, c = {kind} <operator = "embedding_bag"{attributes.format(mode)}> (table, i, o{settings})'
    text = f"(int64[n] i, int64[bags] o) => (float[bags, 5] y) {{ {node} }}"
    result = optimized(parsed(text, opset, domains=DOMAINS, table=TABLE, mode=np.int64(mode), **CONSTANTS), tmp_path)
    for count, offsets in ((7, [0, 2, 2, 6]), (3, [0, 3]), (1, [0]), (0, [0, 0])):
        feed = ints(count, low=0, high=20, dtype=np.int64), np.int64(offsets)
        i, o, table = map(torch.tensor, (*feed, TABLE))
        assert_same(
            run(result, *feed), [functional.embedding_bag(i, table, o, mode=("sum", "mean", "max")[mode]).numpy()]
        )


def test_embedding_bag_with_weights_a_last_offset_and_padding(tmp_path):
    node = 'y = ATen <operator = "embedding_bag"> (table, i, o, no, zero, no, f, yes, three)'
    text = f"(int64[n] i, int64[m] o, float[n] f) => (float[?, 5] y) {{ {node} }}"
    feed = np.int64([1, 3, 5, 3, 9]), np.int64([0, 2, 5]), floats(5)
    np.savez(tmp_path / "feed.npz", *feed)
    model = parsed(text, table=TABLE, zero=np.int64(0), three=np.int64(3), **CONSTANTS)
    result = optimized(model, tmp_path, "--feeds", tmp_path / "feed.npz")
    i, o, f, table = map(torch.tensor, (*feed, TABLE))
    want = functional.embedding_bag(
        i, table, o, mode="sum", per_sample_weights=f, include_last_offset=True, padding_idx=3
    )
    assert_same(run(result, *feed), [want.numpy()])


def test_another_operator_stays(tmp_path):
    nodes = 'a = ATen <operator = "layer_norm", normalized_shape = [4]> (x) y = ATen <operator = "erfinv"> (a)'
    result = optimized(parsed(f"(float[n, 4] x) => (float[n, 4] y) {{ {nodes} }}"), tmp_path, says="stood in for ATen")
    assert op_counts(result) == {"LayerNormalization": 1, "ATen": 1}
    assert onnx.helper.get_node_attr_value(result.graph.node[1], "operator") == b"erfinv"


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('y = ATen <operator = "layer_norm"> (table)', "has no normalized_shape"),
        ('y = ATen <operator = "embedding_bag", mode = 3> (table, i, i)', "mode is 3"),
        ('y = ATen <operator = "embedding_bag"> (table, i, i, i)', "mode is computed at run time"),
        ('z, y = ATen <operator = "embedding_bag"> (table, i, i)', "side result"),
    ],
)
def test_what_cannot_be_lowered_is_refused(node, message, tmp_path):
    result = invoke(parsed(f"(int64[1] i) => (float[?, 5] y) {{ {node} }}", table=TABLE), tmp_path)
    assert (result.exit_code, (tmp_path / "out.onnx").exists()) == (1, False)
    assert message in result.stderr
