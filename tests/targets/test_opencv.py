"""The `opencv` target, and the forms that every target avoids for OpenCV. The oracle is the graph before the passes."""

import inspect
import sys
from pathlib import Path

import numpy as np
import pytest

import yobx
from tests.support import assert_same, op_counts, run, run_passes
from yobx.builder import GraphBuilder
from yobx.lowering.iteration import branch, loop, scan
from yobx.lowering.terms import Term, concat, node, nodes, where
from yobx.parity.engines.engine import Engine, RunError
from yobx.targets import TARGETS

pytestmark = pytest.mark.skipif(not Engine("opencv").is_installed, reason="OpenCV is not installed")
OPENCV_4 = Path(sys.prefix, "runtimes", "opencv")
needs_opencv_4 = pytest.mark.skipif(not OPENCV_4.exists(), reason="`make benchmark-runtimes` installs OpenCV 4")

#: A case's parameters name its inputs. Each has a shape, in which a letter is a dynamic size.
SHAPES = {"x": ("b", 4, "h", 4), "y": ("b", 4, "h", 4), "series": ("h", "b", 8), "rows": ("b", 8), "boxes": (1, "h", 4)}
SIZES = [{"b": 2, "h": 6}, {"b": 3, "h": 9}]


def weights(*shape):
    return np.random.default_rng(sum(shape)).normal(0, 0.5, shape).astype("f")


def built(case, target=None, dynamic=True):
    g = GraphBuilder()
    shapes = {name: SHAPES[name] for name in inspect.signature(case).parameters}
    sizes = {} if dynamic else SIZES[0]
    inputs = [g.make_tensor_input(name, "f", [sizes.get(n, n) for n in shape]) for name, shape in shapes.items()]
    for result in case(*(Term(g, name) for name in inputs)):
        g.make_tensor_output(result.name)
    if target:
        run_passes(g, 17, target=TARGETS[target])
    return g.to_onnx()


def check(case, target, folder, dynamic=True):
    """Runs each size and then the first again, since OpenCV keeps its buffers between runs."""
    plain, fitted = built(case, dynamic=dynamic), built(case, target, dynamic)
    (path := folder / "model.onnx").write_bytes(fitted.SerializeToString())
    in_opencv, random = Engine("opencv").open_file(path), np.random.default_rng(0)
    for sizes in [*SIZES[: 1 + dynamic], SIZES[0]]:
        names = inspect.signature(case).parameters
        feed = {name: random.normal(size=[sizes.get(n, n) for n in SHAPES[name]]).astype("f") for name in names}
        want = run(plain, *feed.values())
        assert_same(run(fitted, *feed.values()), want, rtol=1e-4, atol=1e-4)
        assert_same(in_opencv(feed, 60), want, rtol=1e-4, atol=1e-4)


def convolved(x, kind="Conv", **settings):
    size = [3] * (x.rank - 2)
    return node(kind, x, weights(4, 4 // settings.get("group", 1), *size), kernel_shape=size, **settings)


def recurrent(kind, series, lengths=None, **settings):
    count, width = 1 + (settings.get("direction") == "bidirectional"), {"LSTM": 20, "GRU": 15}[kind]
    kernels = weights(count, width, 8), weights(count, width, 5), weights(count, 2 * width)
    results = nodes(kind, 2 + (kind == "LSTM"), series, *kernels, lengths, hidden_size=5, **settings)
    return [2 * result for result in results]


def lengths_of(series):
    return (series[:, :, 0].argmax(0) + 1).cast("int32")


def mistaken_chains(x, y):
    lowered = x - x.max(1, keepdims=True)
    groups = node("InstanceNormalization", node("Reshape", x, [0, 2, -1]), np.ones(2, "f"), np.zeros(2, "f"))
    return [
        x * node("HardSigmoid", y, alpha=1 / 6, beta=0.5),
        x * node("Tanh", node("Softplus", y)),
        y * (node("Erf", x / 2**0.5) + 1) * 0.5,
        0.4 * (x * (1 + node("Tanh", 0.6 * (x + 0.03 * (x * (x * x)))))),
        (x.exp() + 2).log(),
        node("Elu", x / 2) * 3,
        x / node("ReduceL2", y, [1]),
        lowered.exp() / lowered.exp().sum(2, keepdims=True),
        node("Relu", x[0, :, 0] @ weights(4, 4)) @ weights(4, 4).T + weights(4, 1),
        node("Reshape", groups, x.shape) * weights(4),
        x[:, 0] @ weights(1, 4, 3),
        node("Resize", x, None, np.float32([1, 2, 2, 1]), mode="linear"),
    ]


def control_flow(series, rows):
    start = 2 * rows
    (last,), (steps,) = scan([series], [start], lambda row, total: ([total / 2 + row[0]], [total + row[0]]))
    pair = loop(series.size(0), [start, start], lambda _, a, b: [node("Tanh", a), a + b])
    wanted = rows.size(0) > 0
    chosen = branch(wanted, lambda z: z.constant(weights(1, 8)), lambda z: z.take([0, 1]).cumsum()[1:], rows)
    return [last + start, 2 * steps, pair[0] + pair[1], (chosen[None] * 2)[0] * 3]


def recurrences(series):
    lengths = lengths_of(series)
    return [
        *recurrent("LSTM", series, lengths),
        *recurrent("LSTM", series, lengths, direction="bidirectional"),
        *recurrent("LSTM", series, activations=["Sigmoid", "Relu", "Relu"]),
        *recurrent("LSTM", series, clip=0.5),
        *recurrent("GRU", series, lengths, direction="reverse"),
        *recurrent("GRU", series),
    ]


def loops_between_ports(rows):
    return [loop(rows.size(0) + extra, [rows, rows], lambda _, a, b: [node("Tanh", a), a + b])[1] for extra in (3, 4)]


def detections(boxes):
    corners = concat([boxes[..., :2], boxes[..., :2] + node("Relu", boxes[..., 2:])], -1)  # Many are empty.
    scores = boxes[..., 0][None]
    return [node("NonMaxSuppression", corners, scores, [limit], np.float32([0.1])) for limit in (20, 0)]


def for_version_5(x):
    volume, integers = x[:, :, None].expand(1, 1, 3, 1, 1), (x * 300).int64()
    return [
        node("LogSoftmax", 100 * x),
        node("Softplus", 100 * x),
        node("Relu", integers.cast("int32")),
        integers.cast("uint8"),
        (x > 0).equals(x > 1),
        node("GatherND", x, np.int64([[0, -1], [-1, 2]])),
        x.pick((x[:1] > 0).int64(), 3),
        node("InstanceNormalization", convolved(x[..., 0]), weights(4), weights(4)),
        node("InstanceNormalization", convolved(volume), weights(4), weights(4)),
        convolved(x.max(2, 3, keepdims=True), pads=[1] * 4) + convolved(x),
        x[:, 0] @ weights(4, 4) + weights(1, 1, 4),
        node("Resize", volume, None, np.float32([1, 1, 2, 2, 2])),
        node("Resize", x[..., 0], None, None, concat([x.shape[:2], np.int64([7])]), mode="linear"),
    ]


def for_both_versions(x, series):
    line, means = x[..., 0], x.sum(1, 2, 3)
    causal = node("Trilu", x.constant(True, bool).expand(4, 4), upper=0)
    return [
        convolved(x, "ConvTranspose", strides=[2, 2], pads=[0, 0, 1, 1]),
        convolved(line, "ConvTranspose", strides=[2]),
        convolved(line, pads=[2, 0]),
        convolved(x[:, :, :1], group=4, pads=[1] * 4),
        node("MaxPool", line, kernel_shape=[3], strides=[2], pads=[0, 1]),
        node("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
        node("PRelu", x, weights(4)),
        node("Tile", x, [1, 2, 1, 3]),
        node("Pad", line, [0, 0, 2, 0, 0, 1], mode="reflect"),
        node("Unsqueeze", line, [1, -1]),
        x[:, :, ::-1],
        x @ weights(4),
        2 * means,
        node("Softmax", means),
        x.take(means.cumsum().floor().clip(0, 1).int64()),
        where(causal & (x[:, :, :4] > 0) | (x[:, :, :4] < -1), x[:, :, :4], -9),
        where(weights(6, 4) > 0, x, -9),
        (3 * x).int64().clip(-2, 2),
        *recurrent("GRU", series, linear_before_reset=1, direction="bidirectional"),
        *recurrent("LSTM", series, direction="reverse"),
    ]


def test_default_file_is_right_where_opencv_would_fuse_or_overwrite(tmp_path):
    check(lambda x, y, series, rows: mistaken_chains(x, y) + control_flow(series, rows), "onnxruntime", tmp_path)


def test_real_activations_get_no_further_node():
    def case(x):
        return [x * node("Tanh", node("Softplus", x)), node("Gelu", x), node("Gelu", x, approximate="tanh")]

    assert not {"Identity", "Unsqueeze"} & set(op_counts(built(case, "portable")))


def test_dynamic_rewrites(tmp_path):
    def case(x, series, boxes, rows):
        return for_version_5(x) + recurrences(series) + detections(boxes) + loops_between_ports(rows)

    check(case, "opencv", tmp_path)


def test_static_rewrites(tmp_path):
    check(for_both_versions, "opencv", tmp_path, dynamic=False)


@needs_opencv_4
def test_static_rewrites_in_opencv_4(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(OPENCV_4)
    check(for_both_versions, "opencv", tmp_path, dynamic=False)


def test_portable_lstm_with_lengths_fails_loudly(tmp_path):
    with pytest.raises(RunError):
        check(lambda series: recurrent("LSTM", series, lengths_of(series)), "portable", tmp_path)


MISREAD_IN_4 = {
    "cast": lambda x: [(3 * x).int64()],
    "division": lambda x: [x.argmax(1) / 2],
    "reduction": lambda x: [x.max(1, 2, 3)],
    "vector": lambda rows: [2 * rows[:, 0]],
    "tile": lambda x: [node("Tile", x, [1, 2, 1, 1])],
    "causal": lambda x: [convolved(x[..., 0], pads=[2, 0])],
    "average": lambda x: [node("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)],
    "nearest": lambda x: [node("Resize", x, None, np.float32([1, 1, 2, 2]), mode="nearest", nearest_mode="ceil")],
    "gru": lambda series: recurrent("GRU", series)[:1],
}


def in_a_network(case):
    """Only a graph with a layer of weights gets the node."""

    def network(x, series, rows):
        given = {"x": x, "series": series, "rows": rows}
        return [*case(*(given[name] for name in inspect.signature(case).parameters)), rows @ weights(8, 2)]

    return network


@pytest.mark.parametrize("case", MISREAD_IN_4.values(), ids=MISREAD_IN_4)
def test_what_opencv_4_would_misread_gets_one_node_that_it_lacks(case):
    assert op_counts(built(in_a_network(case), "portable", dynamic=False))["CastLike"] == 1


def test_that_node_changes_nothing_in_opencv_5(tmp_path):
    check(in_a_network(MISREAD_IN_4["tile"]), "portable", tmp_path)


@pytest.mark.slow
@needs_opencv_4
@pytest.mark.parametrize("case", MISREAD_IN_4.values(), ids=MISREAD_IN_4)
def test_opencv_4_refuses_what_it_would_misread(case, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(OPENCV_4)
    with pytest.raises(RunError):
        check(in_a_network(case), "portable", tmp_path, dynamic=False)


def cropped(x):
    box, mode = np.float32([0, 0, 0, 0, 1, 1, 0.5, 0.5]), "tf_crop_and_resize"
    return node("Resize", x, box, np.float32([1, 1, 2, 2]), coordinate_transformation_mode=mode)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (lambda x: [node("RandomUniformLike", x)], "has no RandomUniformLike"),
        (lambda x: [x.cast("uint32")], "has no uint32 values"),
        (lambda x: [node("ReduceMean", x.int64(), [1])], "rounds a mean of integers"),
        (lambda x: [node("Softmax", x.float64())], "has no float64 Softmax"),
        (lambda x: [node("Dropout", x, 0.5, True)], "has no Dropout for training"),
        (lambda x: [x + convolved(x.constant(weights(1, 4, 3, 3)))], "cannot convolve a constant"),
        (lambda x: [cropped(x)], "has no Resize that crops"),
        (lambda x: loop(x.size(2), [x], lambda _, z: [convolved(z, pads=[1] * 4)]), "convolution inside a Loop"),
    ],
)
def test_limits(case, reason):
    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        built(case, "opencv")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["onnxruntime", "portable", "opencv"])
def test_pytorch_modules_are_right_or_do_not_load(target, tmp_path):
    import torch
    from torch import nn

    class Gated(nn.Linear):
        def forward(self, x):
            return [x * nn.functional.hardsigmoid(super().forward(x.mean(1, keepdim=True)))]

    feeds = [torch.randn(2, 6, 8), torch.randn(3, 9, 8)]
    for module in (Gated(8, 8), *(kind(8, 5, 2, batch_first=True, bidirectional=True) for kind in (nn.LSTM, nn.GRU))):
        shapes = ({0: "batch", 1: "time"},)
        yobx.to_onnx(module.eval(), (feeds[0],), dynamic_shapes=shapes, target=target).save(path := tmp_path / "m.onnx")
        if target == "onnxruntime" and not isinstance(module, Gated):
            with pytest.raises(RunError):
                Engine("opencv").open_file(path)({"input": feeds[0].numpy()}, 60)
            continue
        in_opencv, name = Engine("opencv").open_file(path), next(iter(inspect.signature(module.forward).parameters))
        for x in [*feeds, feeds[0]]:
            want = [y.detach().numpy() for y in torch.utils._pytree.tree_leaves(module(x))]
            assert_same(in_opencv({name: x.numpy()}, 60), want, rtol=1e-4, atol=1e-4)
