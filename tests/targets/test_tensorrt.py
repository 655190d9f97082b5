"""The `tensorrt` target. TensorRT needs a GPU, so the rewritten files run in onnxruntime."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import yobx
from tests.support import all_nodes, assert_same, floats, ints, nested_op_counts, run
from yobx._errors import UnsupportedOpsError
from yobx.builder import GraphBuilder
from yobx.builder.export import ExportedModel
from yobx.lowering.checks import require
from yobx.optimizer.optimization import imported, optimize
from yobx.targets import TENSORRT

UINT8, FLOAT = onnx.TensorProto.UINT8, onnx.TensorProto.FLOAT


def convert(function, *specs):
    return yobx.to_onnx(function, list(specs), target="tensorrt")


def parsed(signature, body, opset=17):
    header = f'<ir_version: 9, opset_import: ["": {opset}]>'
    return onnx.parser.parse_model(f"{header} main {signature} {{ {body} }}")


def fitted(model, opset=None):
    """Also checks that `yobx inspect` would find nothing left to rewrite."""
    result = optimize(ExportedModel(model, []), TENSORRT, opset)
    assert TENSORRT.find_misfits(imported(result.model)) == []
    return result.model.to_proto()


def nodes_of(model, op_type):
    return [node for node in all_nodes(model.graph) if node.op_type == op_type]


def attributes(node):
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def element_types(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {info.name: info.type.tensor_type.elem_type for info in (*graph.input, *graph.value_info, *graph.output)}
    return types | {weight.name: weight.data_type for weight in graph.initializer}


def test_uint8_stays_at_the_border():
    palette = ints(5000, low=0, high=256, dtype=np.uint8)

    def prepare(image):
        small = tf.image.resize(tf.pad(image[..., ::-1], [[0, 0], [1, 1], [0, 2], [0, 0]]), (4, 4), "nearest")
        signed = tf.cast(image, tf.int8) * 3
        return (
            tf.cast(small, tf.float32) / 255,
            image * 7 - 200,
            tf.cast(tf.argmax(image, -1), tf.uint8),
            tf.cast(tf.cast(image, tf.float32) * 0.7, tf.uint8),
            tf.cast(signed, tf.int32),
            tf.gather(palette, tf.cast(image, tf.int32) * 19),
            tf.reduce_any(image > 250, 1),
        )

    model = convert(prepare, tf.TensorSpec([None, None, None, 3], tf.uint8)).proto
    for shape in ((1, 5, 6, 3), (2, 9, 4, 3)):
        image = ints(*shape, low=0, high=256, dtype=np.uint8)
        assert_same(run(model, image), prepare(tf.constant(image)))
    types, ports = element_types(model), {info.name for info in (*model.graph.input, *model.graph.output)}
    assert {name for name, dtype in types.items() if dtype in (UINT8, onnx.TensorProto.INT8)} <= ports
    for node in model.graph.node:
        if UINT8 in (dtypes := {types.get(name) for name in (*node.input, *node.output)}):
            assert (node.op_type, dtypes) == ("Cast", {UINT8, FLOAT})


def test_booleans_and_integers_reach_only_operators_that_take_them():
    def function(x):
        mask = tf.pad(x > 0, [[1, 0], [0, 1]])
        return tf.where(mask), tf.equal(x > 0, x > 3), tf.nn.relu(x), tf.matmul(x, x, transpose_b=True)

    model = convert(function, tf.TensorSpec([None, None], tf.int32)).proto
    for x in (ints(2, 3) * 1001, ints(4, 1)):
        assert_same(run(model, x), function(tf.constant(x)))
    types = element_types(model)
    assert nested_op_counts(model).keys().isdisjoint({"MatMul", "Relu"})
    assert [types[node.input[0]] for node in nodes_of(model, "NonZero")] == [FLOAT]
    assert onnx.TensorProto.BOOL not in {types[n.input[0]] for op in ("Pad", "Equal") for n in nodes_of(model, op)}


def test_forms_that_the_parser_misreads_are_rewritten():
    source = parsed(
        "(float[n,3,3] x, float[3] v, float[1,1,3,3] image, float[1,2,2,2] grid) =>"
        "(float[n,3,3] a, float[n,3,3] b, float[n,3] c, float[n,3] d, float[n,3] e, float[n,3,3] f,"
        " float[1,1,2,2] g, float[1,1,2,2] h, float[1,1,2,2] i, float[n,3,1] j)",
        """a = Trilu(x)
        b = LogSoftmax(x)
        one = Constant<value_ints = [1]>()
        c = ReduceLogSumExp<keepdims = 0>(x, one)
        d = MatMul(v, x)
        e = Einsum<equation = "...ii,i->...i">(x, v)
        f = Selu(x)
        g = GridSample<mode = "linear">(image, grid)
        h, unread = MaxPool<kernel_shape = [2, 2]>(image)
        box = Constant<value = float[1, 4] {0, 0, 3, 3}>()
        zero = Constant<value_ints = [0]>()
        i = RoiAlign<output_height = 2, output_width = 2>(image, box, zero)
        j, places = TopK<sorted = 0>(x, one)""",
        opset=20,
    )
    model = fitted(source, 20)
    for n in (1, 4):
        feed = floats(n, 3, 3) * 100, floats(3), floats(1, 1, 3, 3), floats(1, 2, 2, 2)
        assert_same(run(model, *feed), run(source, *feed))
    assert nested_op_counts(model).keys().isdisjoint({"Einsum", "LogSoftmax", "ReduceLogSumExp"})
    settings = {node.op_type: attributes(node) for node in model.graph.node}
    assert (settings["Trilu"], settings["GridSample"], settings["TopK"]) == ({"upper": 1}, {}, {})
    assert (settings["RoiAlign"]["sampling_ratio"], set(settings["Selu"])) == (0, {"alpha", "gamma"})
    assert [len(node.output) for node in nodes_of(model, "MaxPool")] == [1]
    assert all("v" not in node.input for node in nodes_of(model, "MatMul"))


def test_no_index_is_negative_on_a_dynamic_axis():
    source = parsed(
        "(float[n] x, int64[2] i) => (float a, float[2] b, float[2] c)",
        "last = Constant<value_int = -1>() a = Gather(x, last) b = Gather(x, i) c = GatherElements(x, i)",
    )
    model = fitted(source)
    indices = [node.input[1] for node in model.graph.node if node.input[0] == "x" and "Gather" in node.op_type]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(indices))
    for n in (2, 5):
        feed = floats(n), np.array([-2, 1])
        results = run(model, *feed)
        assert_same(results[:3], run(source, *feed))
        assert np.hstack(results[3:]).min() >= 0


def test_a_loop_that_reads_its_iteration_gets_a_trip_count():
    source = parsed(
        "(float x, bool go) => (float y)",
        """y = Loop("", go, x) <body = step (int64 i, bool on, float s) => (bool more, float t) {
            f = Cast<to = 1>(i) t = Add(s, f) end = Constant<value_float = 20.0>() more = Less(t, end) }>""",
    )
    model = fitted(source)
    assert nodes_of(model, "Loop")[0].input[0]
    for x in (np.float32(0), np.float32(19)):
        assert_same(run(model, x, True), run(source, x, True))


def checked_by(condition):
    g = GraphBuilder()
    x = g.make_tensor_input("x", np.float32, ["n"])
    g.make_tensor_output(require(g, x, condition(g, x), "too large"), name="y")
    return g.to_onnx()


def test_a_check_on_sizes_does_not_rely_on_an_index_out_of_range():
    model = fitted(checked_by(lambda g, x: g.op.Less(g.op.Size(x), 3)))
    assert_same(run(model, floats(2)), [floats(2)])
    with pytest.raises(Fail, match="Reshape"):
        run(model, floats(3))


def test_a_check_on_values_gets_a_warning():
    source = ExportedModel(checked_by(lambda g, x: g.op.Less(x, 3.0)), [])
    assert any("skips the file's checks" in text for text in optimize(source, TENSORRT).warnings)


def test_limits_that_depend_on_the_inputs_get_warnings():
    def function(boxes, scores):
        return tf.image.non_max_suppression(boxes, scores, 5), tf.argsort(scores)

    def warnings(count):
        return "\n".join(convert(function, tf.TensorSpec([count, 4]), tf.TensorSpec([count])).warnings)

    dynamic, static = warnings(None), warnings(100)
    assert "best 5000 scores" in dynamic and "TopKV2 at argsort/TopKV2" in dynamic
    assert "not run in it" in static and "5000" not in static and "3840" not in static


def growing(x):
    shapes = [tf.TensorShape([None])]
    return tf.while_loop(lambda y: tf.reduce_sum(y) < 9, lambda y: [tf.concat([y, y], 0)], [x], shapes)


def test_refusals_name_op_and_layer():
    def function(x, wide, small, text):
        with tf.name_scope("head"):
            return (
                tf.unique(x, name="distinct")[0],
                tf.math.top_k(x, 4000, name="best")[0],
                tf.reshape(x, [1] * 8 + [-1], name="deep"),
                tf.exp(wide, name="precise"),
                tf.cast(small, tf.float32, name="widen"),
                tf.equal(text, "a", name="match"),
                growing(x),
            )

    specs = [tf.TensorSpec([4096], dtype) for dtype in (tf.float32, tf.float64, tf.int8, tf.string)]
    with pytest.raises(UnsupportedOpsError) as caught:
        convert(function, *specs)
    found = "\n".join(f"{entry.op_type} at {entry.path}: {entry.reason}" for entry in caught.value.refusals)
    for line in (
        "Unique at head/distinct: TensorRT has no Unique",
        "TopKV2 at head/best: TensorRT sorts or picks fewer than 3840",
        "Reshape at head/deep: TensorRT has no tensors of more than 8 axes",
        "Exp at head/precise: TensorRT has no float64 values",
        "Cast at head/widen: TensorRT has int8 only",
        "Equal at head/match: TensorRT has no",
        "While at head/while: TensorRT needs each value that a loop carries to keep its shape",
    ):
        assert line in found


@pytest.mark.slow
def test_a_float64_module_is_refused():
    module = torch.nn.Sequential(torch.nn.Linear(2, 2)).double().eval()
    with pytest.raises(UnsupportedOpsError, match=r"aten\.linear.*no float64"):
        yobx.to_onnx(module, torch.zeros(1, 2, dtype=torch.float64), target="tensorrt")


def test_a_float64_input_that_no_node_reads_is_refused():
    with pytest.raises(UnsupportedOpsError, match="no float64"):
        fitted(parsed("(double[2] x) => (double[2] y)", "y = Identity(x)"))


IMAGE = "float[1,2,5,5] x"
SCALES = "s = Constant<value_floats = [1.0, 2.0, 2.0, 2.0]>()"
RECURRENT = "float[t,1,2] x, float[2,3,2] w, float[2,3,1] r"
BRANCH = "{name} () => (int64[] {name}_y) {{ {name}_y = {op} }}"
#: For each limit: the inputs, the nodes, and a part of the reason.
LIMITS = [
    ("float[n,m] x, int64[1] a", "y = ReduceSum(x, a)", "constant for the axes"),
    ("float[n,m] x, int64 a", "y = CumSum(x, a)", "constant for the axis"),
    ("int64[n] x, int64 d, float[2] v", "y = OneHot(x, d, v)", "constant for the depth"),
    ("float[n] x, int64[k] s", "y = Reshape(x, s)", "ranks that are the same"),
    ("float[n,1] x", "y = Squeeze(x)", "ranks that are the same"),
    ("float[n,m] x", "y = Hardmax(x)", "static sizes"),
    ("int32[1,1,2,2] x", f'{SCALES} y = Resize(x, "", s)', "no Resize for int32"),
    (IMAGE, f'{SCALES} y = Resize<mode = "cubic">(x, "", s)', "last 2 axes"),
    (IMAGE, f'{SCALES} y = Resize<mode = "linear", antialias = 1>(x, "", s)', "antialias=1"),
    (f"{IMAGE}, int64[1] s".replace("1,2", "n,2"), 'y = Resize<axes = [2]>(x, "", "", s)', "with `axes`"),
    (IMAGE, "y = MaxPool<kernel_shape = [2, 2], dilations = [2, 2]>(x)", "dilations"),
    (IMAGE, "y = MaxPool<kernel_shape = [1, 1], strides = [3, 3], ceil_mode = 1>(x)", "starts in the padding"),
    (IMAGE, "z, y = MaxPool<kernel_shape = [2, 2]>(x)", "only the first result"),
    (IMAGE, "y = LRN<size = 17>(x)", "size=17"),
    (f"{IMAGE}, float[n,2,1,1] w", "y = Conv(x, w)", "static shape"),
    (f"{IMAGE}, float[1,2,2,2] grid", 'y = GridSample<mode = "cubic">(x, grid)', "mode='cubic'"),
    ("float[1,1,2,2,2] x, float[1,2,2,2,3] grid", "y = GridSample(x, grid)", "for 5 axes"),
    ("float[4] x, int64[2,1] i, float[2] u", 'y = ScatterND<reduction = "add">(x, i, u)', "reduction='add'"),
    ("float[2,2] x", 'y = Einsum<equation = "ii">(x)', "no Einsum for"),
    ("float[2] x, float s, int8 z", "y = QuantizeLinear(x, s, z)", "zero point"),
    ("float[1,8,2] x", 'n = Constant<value_int = 4>() y = STFT(x, n, "", n)', "real signals"),
    (
        RECURRENT,
        'y = GRU<hidden_size = 1, direction = "bidirectional", activations = ["Sigmoid", "Tanh", "Relu", "Tanh"]>'
        "(x, w, r)",
        "both directions",
    ),
    (RECURRENT, 'y = GRU<activations = ["Sigmoid", "Softplus"]>(x, w, r)', "activation Softplus"),
    (RECURRENT, 'y = GRU<activations = ["Sigmoid", "Elu"], activation_alpha = [2.0]>(x, w, r)', "wrong activation"),
    (
        "bool c, int64[2] x, int64[2,2] z",
        f"y = If(c) <then_branch = {BRANCH.format(name='a', op='Neg(x)')},"
        f" else_branch = {BRANCH.format(name='b', op='Neg(z)')}>",
        "ranks that are the same",
    ),
    (
        "bool c, float[2] x, int64[2,2] z",
        f"y = If(c) <then_branch = {BRANCH.format(name='a', op='NonZero(x)')},"
        f" else_branch = {BRANCH.format(name='b', op='Neg(z)')}>",
        "depend on data inside If",
    ),
    (
        "int64 n, bool c",
        "y = Loop(n, c) <body = b (int64 i, bool on) => (bool more, int64 j) { j = Neg(i) more = Less(j, n) }>",
        "end it early",
    ),
]


@pytest.mark.parametrize(("inputs", "body", "reason"), LIMITS, ids=[case[2] for case in LIMITS])
def test_limit(inputs, body, reason):
    model = parsed(f"({inputs}) => (float y)", body, opset=20)
    model.graph.output[0].ClearField("type")
    g = imported(ExportedModel(model, []))
    assert any(reason in entry.reason for entry in TENSORRT.find_misfits(g))


@pytest.mark.slow
@pytest.mark.parametrize("opset", [13, 17, 24])
def test_a_masked_text_model_fits(opset):
    layers = keras.layers
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(layers.Embedding(9, 4, mask_zero=True)(tokens))
    x = layers.LayerNormalization()(layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    model = keras.Model(tokens, layers.GRU(3)(x))
    proto = yobx.to_onnx(model, target="tensorrt", opset=opset).proto
    for feed in (ints(1, 3, low=1, high=9), ints(3, 7, low=0, high=9)):
        assert_same(run(proto, feed), [model(feed)], atol=1e-5)


def test_a_gru_whose_activations_have_parameters_keeps_one_node_for_each_direction():
    layer = keras.layers.Bidirectional(keras.layers.GRU(2, recurrent_activation="hard_sigmoid"))
    model, x = keras.Sequential([keras.Input((None, 3)), layer]), floats(2, 4, 3)
    proto = yobx.to_onnx(model, target="tensorrt").proto
    assert nested_op_counts(proto)["GRU"] == 2
    assert_same(run(proto, x), [model(x)], atol=1e-5)
