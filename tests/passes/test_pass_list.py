import numpy as np
import onnx
import pytest

import yobx
from tests.passes.support import optimised
from tests.support import assert_same, floats, ints, op_counts, replace_pass, run, run_passes
from yobx.builder import GraphBuilder, editor
from yobx.builder.provenance import Origin


def graph(dtype, build, shape=("n", 4)):
    g = GraphBuilder()
    g.make_tensor_output(build(g, g.make_tensor_input("x", dtype, shape)))
    return g


def cast_chain(*dtypes):
    def build(g, x):
        for dtype in dtypes:
            x = g.op.Cast(x, to=dtype)
        return g.op.Neg(x)

    return build


@pytest.mark.parametrize(
    ("dtypes", "casts"),
    [
        ((np.int32, np.int64, np.int32), 0),
        ((np.float32, np.float64, np.float32), 0),
        ((np.int8, np.int32, np.int64), 1),
        ((np.int64, np.int32, np.int64), 2),
        ((np.float32, np.float16, np.float32), 2),
        ((np.int32, np.float32, np.int32), 2),
        ((np.int32, np.uint32, np.int64), 2),
        ((np.float32, np.int32, np.float32), 2),
    ],
)
def test_only_casts_that_lose_nothing_cancel(dtypes, casts):
    x = np.array([[2**24 + 1, -7.5, 2**33 if dtypes[0] == np.int64 else 1, 0.1]]).astype(
        np.int64 if dtypes[0] == np.int8 else dtypes[0]
    )
    assert op_counts(optimised(graph(dtypes[0], cast_chain(*dtypes[1:])), x.astype(dtypes[0])))["Cast"] == casts


def test_sizes_that_pass_through_int32_need_no_cast():
    def build(g, x):
        rows = g.op.Mul(g.op.Gather(g.op.Cast(g.op.Shape(x), to=np.int32), [0]), 2)
        return g.op.Expand(1.0, g.op.Cast(g.op.Concat(rows, [3], axis=0), to=np.int64))

    assert "Cast" not in op_counts(optimised(graph(np.float32, build), floats(2, 4), floats(0, 4)))


def test_equal_weights_are_stored_once_and_nearly_equal_ones_are_not_merged():
    weights = [floats(4, 2000) for _ in range(3)]
    weights[2][1, 7] += 1

    def build(g, x):
        return g.op.Concat(*(g.op.MatMul(x, g.make_initializer("w", w)) for w in weights), axis=1)

    model = optimised(graph(np.float32, build), floats(2, 4))
    assert (len(model.graph.initializer), op_counts(model)["MatMul"]) == (2, 2)


@pytest.mark.parametrize("dtype", [bool, np.int16, np.uint16, np.uint64, np.float16])
def test_a_dtype_that_a_kernel_lacks_is_bridged(dtype):
    x = (ints(2, 4, dtype=np.int64) * 1001).astype(dtype)
    g = graph(dtype, lambda g, x: g.op.Where([True, False, True, True], x, 1))
    run_passes(g, 20)
    assert_same(run(g.to_onnx(), x), [np.where([True, False, True, True], x, dtype(1))])
    assert not editor.warnings(g)


def test_a_dtype_that_cannot_be_bridged_is_refused_with_its_source_op():
    g = GraphBuilder()
    with g.originating_from(Origin("Conv2D", "block/conv")):
        g.make_tensor_output(g.op.Conv(g.make_tensor_input("x", np.int64, (1, 1, 4)), np.ones((1, 1, 2))))
    with pytest.raises(yobx.UnsupportedOpsError, match=r"Conv2D \(1x\): .*no Conv kernel for int64\n +at block/conv"):
        run_passes(g, 20)


def test_an_unknown_node_stays_as_it_is():
    def build(g, x):
        custom = g.op.Relu(g.op.Transpose(x, perm=[1, 0]), domain="example", slope=0.5)
        g.annotate(custom, dtype=np.float32, shape=(4, "n"))
        return g.op.Transpose(custom, perm=[1, 0])

    g = graph(np.float32, build)
    run_passes(g, 13)
    model = g.to_onnx()
    onnx.checker.check_model(model)
    assert [(n.domain, n.op_type) for n in model.graph.node] == [
        ("", "Transpose"),
        ("example", "Relu"),
        ("", "Transpose"),
    ]


def test_a_pass_that_changes_a_dtype_is_named(monkeypatch):
    def cast_instead(g, node):
        return g.op.Cast(node.operands[0], to=np.int64)

    replace_pass(monkeypatch, "layout", lambda run, g: editor.sweep(g, cast_instead))
    with pytest.raises(yobx.ConversionError, match=r"'layout' failed.*of Abs from float32 to int64"):
        run_passes(graph(np.float32, lambda g, x: g.op.Abs(x)), 20)


def test_a_pass_that_fails_raises_and_can_be_skipped(monkeypatch):
    replace_pass(monkeypatch, "layout", lambda run, g: 1 / 0)
    with pytest.raises(yobx.ConversionError, match="'layout' failed"):
        run_passes(graph(np.float32, lambda g, x: x), 20)
    run_passes(graph(np.float32, lambda g, x: x), 20, skip=["layout"])
    with pytest.raises(yobx.ConversionError, match="no pass called 'layuot'"):
        yobx.to_onnx(abs, skip_passes="layuot")
    with pytest.raises(yobx.ConversionError, match="'sums' cannot be skipped"):
        yobx.to_onnx(abs, skip_passes=["sums"])


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.op.HardSwish(x),
        lambda g, x: g.op.Mish(x),
        lambda g, x: g.op.Gelu(x, approximate="tanh"),
        lambda g, x: g.op.Shape(x, start=-1),
        lambda g, x: g.op.Split(x, num_outputs=2)[1],
        lambda g, x: g.op.ReduceL2(x),
    ],
)
def test_an_older_opset_gives_the_same_result(build):
    g = graph(np.float32, build, (None, None))
    before = g.to_onnx()
    run_passes(g, 13)
    onnx.checker.check_model(g.to_onnx(), full_check=True)
    assert_same(run(g.to_onnx(), floats(5, 3)), run(before, floats(5, 3)))
