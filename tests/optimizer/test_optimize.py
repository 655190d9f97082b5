"""`yobx optimize`. The oracle is onnxruntime, running the original file."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
from typer.testing import CliRunner

from benchmarks import models
from tests.optimizer.support import invoke, optimized, parsed
from tests.support import assert_same, floats, ints, nested_op_counts, op_counts, replace_pass, run
from yobx.builder import editor
from yobx.cli import app

WRAPPED = """(float[n, h, w, 3] x) => (float[n, ?, ?, 3] y) {
    [first] a = Transpose <perm = [0, 3, 1, 2]> (x)
    [conv] b = Conv (a, w)
    c = Transpose <perm = [0, 2, 3, 1]> (b)
    [relu] d = Relu (c)
    e = Transpose <perm = [0, 3, 1, 2]> (d)
    [pool] f = MaxPool <kernel_shape = [2, 2]> (e)
    y = Transpose <perm = [0, 2, 3, 1]> (f)
}"""
KERNEL = floats(3, 3, 1, 1)
#: Each entry has an opset, and nodes from x to y whose form changed in a later opset.
OLD_FORMS = [
    (7, 'y = Upsample <mode = "nearest", scales = [1.0, 1.0, 2.0, 1.5]> (x)'),
    (7, "y = BatchNormalization <spatial = 1> (x, v, v, v, v)"),
    (9, 's = Constant <value = float[4] {1, 1, 2, 3}> () y = Upsample <mode = "linear"> (x, s)'),
    (9, "y = Slice <starts = [1, -3], ends = [9, -1], axes = [1, 3]> (x)"),
    (9, "y, i = TopK <k = 2, axis = 1> (x)"),
    (9, "i = ArgMax <axis = 2> (x) u = ReduceMin <axes = [2]> (x) y = Scatter <axis = 2> (x, i, u)"),
    (10, "s = Constant <value = float[4] {1, 1, 0.6, 0.5}> () y = Resize (x, s)"),
    (10, "y = Pad <pads = [0, 0, 1, 0, 0, 1, 0, 2], value = 1.5> (x)"),
    (10, "a = Dropout <ratio = 0.5> (x) y = Clip <max = 0.5> (a)"),
    (
        10,
        "r = Constant <value = float[1, 4] {0, 0, 3, 3}> () i = Constant <value = int64[1] {0}> ()"
        " y = RoiAlign <output_height = 2, output_width = 2> (x, r, i)",
    ),
    (
        11,
        "e = Constant <value = float[0] {}> () s = Constant <value = int64[4] {1, 3, 7, 9}> ()"
        ' y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn"> (x, e, e, s)',
    ),
    (11, "a = Softmax (x) b = LogSoftmax <axis = -1> (a) c = Hardmax <axis = 2> (x) y = Add (b, c)"),
    (11, "a = Unsqueeze <axes = [-1, 0]> (x) b = ReduceSum <axes = [2]> (a) y = Squeeze <axes = [0, 5]> (b)"),
    (12, "a, b = Split <axis = 1, split = [1, 2]> (x) y = Mul (a, b)"),
    (13, "a, b, c = Split <axis = 1> (x) d = ReduceMean (a) y = Add (d, c)"),
    (16, 'g = Slice (x, zero, two, three) y = GridSample <mode = "bicubic"> (x, g)'),
    (17, "g = Slice (x, zero, two, three) y = DFT <axis = 2> (g)"),
    (23, "y = Gelu (x)"),
]


@pytest.mark.parametrize("opset", [7, 11, 13, 18, 21])
def test_the_passes_run_and_names_and_metadata_stay(opset, tmp_path):
    model = parsed(WRAPPED, opset, w=KERNEL)
    model.producer_name, model.doc_string, model.model_version, model.graph.doc_string = "them", "A model.", 7, "Doc."
    model.graph.input[0].doc_string = model.graph.node[3].doc_string = "Kept."
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    result = optimized(model, tmp_path, says="Transpose")
    assert op_counts(result)["Transpose"] == 2
    assert [(entry.domain, entry.version) for entry in result.opset_import] == [("", 14 if opset < 13 else opset)]
    for part, fields in (("", "producer_name doc_string model_version metadata_props"), ("graph", "name input output")):
        before, after = (getattr(x, part, x) for x in (model, result))
        assert all(getattr(before, name) == getattr(after, name) for name in fields.split())
    nodes = {node.name: node for node in result.graph.node}
    assert (nodes["relu"].doc_string, nodes["conv"].input[1], nodes["pool"].output) == ("Kept.", "w", ["f"])
    assert nodes["relu"].output == ["e"]
    for x in (floats(1, 4, 5, 3), floats(2, 3, 3, 3)):
        assert_same(run(result, x), run(model, x))


@pytest.mark.parametrize(("opset", "nodes"), OLD_FORMS)
def test_each_older_form_keeps_its_meaning(opset, nodes, tmp_path):
    weights = {"v": floats(3, low=0.5), **{k: np.int64([v]) for k, v in {"zero": 0, "two": 2, "three": 3}.items()}}
    model = parsed(f"(float[1, 3, 4, w] x) => (float[?, ?, ?, ?] y) {{ {nodes} }}", opset, **weights)
    result = optimized(model, tmp_path)
    for x in (floats(1, 3, 4, 5), floats(1, 3, 4, 8)):
        assert_same(run(result, x), run(model, x))


@pytest.mark.parametrize("kind", ["com.example.Thing", "Thing"])
def test_an_unknown_node_stays_unchanged(kind, tmp_path):
    unknown = f'[mine] t, u = {kind} <name = "n", domain = 1, sizes = [1, 2], w = float[1] {{2}}> (f, , w)'
    text = WRAPPED.replace("y = Transpose <perm = [0, 2, 3, 1]> (f)", f"{unknown} y = Sigmoid (t)")
    model = parsed(text.replace("n, ?, ?, 3", "n, 3, ?, ?"), 15, domains=', "com.example": 3', w=KERNEL)
    model.graph.node[-2].output[1] = ""
    model.graph.node[-2].attribute.add(name="none", type=onnx.AttributeProto.FLOATS)
    result = optimized(model, tmp_path, says="Identity stood in")
    before, after = (next(node for node in x.graph.node if node.name == "mine") for x in (model, result))
    assert all(getattr(after, name) == getattr(before, name) for name in ("domain", "op_type", "input", "output"))
    assert sorted(map(str, after.attribute)) == sorted(map(str, before.attribute))
    assert op_counts(result)["Transpose"] == 1
    assert ("com.example", 3) in [(entry.domain, entry.version) for entry in result.opset_import] or kind == "Thing"


def test_it_says_so_when_unknown_nodes_prevent_the_check(tmp_path):
    model = parsed("(int64[3] x) => (float[3] y) { t = a.Thing (x) y = Sin (t) }", domains=', "a": 1')
    assert op_counts(optimized(model, tmp_path, says="Parity: not checked")) == {"Thing": 1, "Sin": 1}


@pytest.mark.parametrize(("steps", "loops"), [("3", 0), ("12", 1)])
def test_functions_sequences_loops_and_onnxruntimes_own_ops(steps, loops, tmp_path):
    text = """(float[n, 4] x) => (seq(float[?, 4]) all, float[n, 4] last, float[n, 4] x) {
        none = SequenceEmpty ()
        count = Constant <value_int = STEPS> ()
        g = com.microsoft.Gelu (x)
        last, all = Loop (count, , g, none) <body = b (int64 i, bool c, float[?, 4] v, seq(float[?, 4]) s)
            => (bool c, float[?, 4] u, seq(float[?, 4]) t) {
                p = Transpose <perm = [1, 0]> (v)
                q = Transpose <perm = [1, 0]> (p)
                u = local.Twice (q)
                t = SequenceInsert (s, u)
        }>
    }
    <domain: "local", opset_import: ["": 17]> Twice (a) => (b) { b = Add (a, a) }"""
    model = parsed(text.replace("STEPS", steps), 17, domains=', "com.microsoft": 1, "local": 1')
    result = optimized(model, tmp_path)
    assert op_counts(result)["Loop"] == loops
    assert "Transpose" not in nested_op_counts(result)
    got, want = (run(file, floats(2, 4)) for file in (result, model))
    assert_same([*got[0], *got[1:]], [*want[0], *want[1:]])


def test_a_loop_invariant_is_read_from_the_outer_scope(tmp_path):
    text = """(float[n, 4] x, int64 count) => (float[n, 4] y, float[4, 4] same) {
        same, y = Loop (count, , k, x) <body = b (int64 i, bool c, float[4, 4] w, float[?, 4] v)
            => (bool c, float[4, 4] kept, float[?, 4] u) { kept = Identity (w) u = MatMul (v, w) }>
    }"""
    model = parsed(text, 15, k=floats(4, 4))
    result = optimized(model, tmp_path)
    assert [node.input for node in result.graph.node if node.op_type == "Loop"] == [["count", "", "x"]]
    for count in (0, 3):
        assert_same(run(result, floats(2, 4), count), run(model, floats(2, 4), count))


@pytest.mark.parametrize("shape", ["n, 5, 4", "n, 2, 5, 4", "n, 5, w"])
def test_a_mean_that_is_written_as_a_pool(shape, tmp_path):
    nodes = "m = GlobalAveragePool (x) c = Sub (x, m) s = Mul (c, c) v = GlobalAveragePool (s) e = Add (v, k)"
    model = parsed(
        f"(float[{shape}] x) => (float[{shape}] y) {{ {nodes} r = Sqrt (e) y = Div (c, r) }}", k=np.float32(0.1)
    )
    result = optimized(model, tmp_path)
    assert "GlobalAveragePool" not in op_counts(result)
    x = floats(3, *[2] * (shape.count(",") - 2), 5, 4)
    assert_same(run(result, x), run(model, x), atol=1e-5)


def test_what_follows_a_random_node_is_compared_by_value(tmp_path):
    model = parsed("(float[n] x) => (float[n] y) { r = RandomNormalLike <dtype = 1> (x) y = Relu (r) }")
    assert "RandomNormalLike" in op_counts(optimized(model, tmp_path, says="y: ok"))


@pytest.mark.parametrize(("ir_version", "inputs"), [(3, ["x"]), (6, ["x", "k", "s"])])
def test_an_initializer_that_may_be_fed_stays_an_input(ir_version, inputs, tmp_path):
    text = "(float[n, 80] x, float[80, 80] k, float[80] s) => (float[n, 80] y) { a = MatMul (x, k) y = Mul (a, s) }"
    model = parsed(text, 8, ir_version, k=floats(80, 80), s=floats(80))
    result = optimized(model, tmp_path)
    assert [info.name for info in result.graph.input] == inputs
    assert ("Mul" in op_counts(result)) == (ir_version == 6)
    assert_same(run(result, floats(2, 80)), run(model, floats(2, 80)), atol=1e-4)


def test_axes_that_share_a_name_by_mistake_stay_apart(tmp_path):
    model = parsed("(float[n] x, float[n] z) => (int64[1] y, int64[1] t) { y = Shape (x) t = Shape (z) }")
    assert_same(run(optimized(model, tmp_path), floats(2), floats(5)), [np.int64([2]), np.int64([5])])


def test_a_file_that_runs_though_the_checker_refuses_it(tmp_path):
    model = parsed("(float[n, 3] x) => (float[n, 3] y) { y = SimplifiedLayerNormalization (x, k) }", k=floats(3))
    result = optimized(model, tmp_path, says="As with the input, the result fails the ONNX checker")
    assert_same(run(result, floats(2, 3)), run(model, floats(2, 3)))


def test_an_output_without_a_shape(tmp_path):
    model = parsed("(float[n] x) => (float[] y) { o = Optional <type = float[]> (x) y = OptionalGetElement (o) }")
    assert_same(run(optimized(model, tmp_path), floats(3)), [floats(3)])


def test_half_precision_and_packed_weights_stay(tmp_path):
    text = """(float16[n, 100] x) => (float16[n, 100] y) {
        k = DequantizeLinear (q, s) h = Cast <to = 10> (k) a = MatMul (x, h) y = Erf (a)
    }"""
    packed = ints(100, 100, low=-8, high=8).astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    model = parsed(text, 21, 10, q=packed, s=np.float32(0.01))
    result = optimized(model, tmp_path)
    assert op_counts(result) == op_counts(model)
    assert result.graph.initializer[0] == model.graph.initializer[0]


def test_weights_in_a_file_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parsed("(float[n, 90] x) => (float[n, 90] y) { y = Gemm (x, k, b) }", k=floats(90, 90), b=floats(90))
    want = run(model, floats(2, 90))
    onnx.save(model, "in.onnx", save_as_external_data=True, location="in.data", size_threshold=0)

    def command(*options):
        return CliRunner().invoke(app, ["optimize", "in.onnx", *options], catch_exceptions=False)

    assert "would overwrite" in command("-o", "in.data").stderr
    assert "must stay beside it" in command("-o", "out.onnx", "--external-data").output
    (tmp_path / "in.data").unlink()
    assert "in in.data, which is not beside it" in command("-o", "out.onnx").stderr
    assert_same(run("out.onnx", floats(2, 90)), want)


def test_a_wrong_pass_writes_nothing_and_is_named(tmp_path, monkeypatch):
    def spoil(run, g):
        editor.sweep(g, lambda g, node: g.op.Abs(*node.operands) if node.kind == "Relu" else None)

    replace_pass(monkeypatch, "padding", spoil)
    (tmp_path / "out.onnx").write_text("earlier")
    result = invoke(model := parsed(WRAPPED, w=KERNEL), tmp_path)
    assert (result.exit_code, (tmp_path / "out.onnx").read_text()) == (1, "earlier")
    assert "First wrong op: Relu at relu" in result.stderr
    assert "--skip-pass padding" in result.stderr
    optimized(model, tmp_path, "--skip-pass", "padding", "--opset", "15", says="opset 15")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"hello", "is not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (parsed(WRAPPED, w=KERNEL).SerializeToString()[:99], "cannot read"),
        (parsed(WRAPPED, 6, w=KERNEL).SerializeToString(), "has opset 6"),
        (parsed(WRAPPED).SerializeToString(), "reads 'w'"),
    ],
    ids=range(6),
)
def test_a_bad_file(contents, message, tmp_path):
    (path := tmp_path / "in.onnx").write_bytes(contents)
    result = CliRunner().invoke(app, ["optimize", str(path), "-o", str(tmp_path / "out.onnx")], catch_exceptions=False)
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [path])
    assert message in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("name", "opset"), [("unet", 11), ("mobilenet_v3_small", 15), ("gru_forecaster", 18)])
def test_files_from_tf2onnx(name, opset, tmp_path):
    import tf2onnx

    subject = models.build(name)
    model, _ = tf2onnx.convert.from_function(tf.function(subject.call), subject.signature, opset=opset)
    result = optimized(model, tmp_path)
    assert nested_op_counts(result).total() < nested_op_counts(model).total()
    assert op_counts(result)["Transpose"] <= op_counts(model)["Transpose"]


@pytest.mark.slow
def test_a_published_file(tmp_path):
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    result = optimized(model, tmp_path, "--opset", "20")
    assert (op_counts(result)["LayerNormalization"], op_counts(result)["Gelu"]) == (13, 6)
    for shape in ((1, 9), (3, 40)):
        feed = [ints(*shape, low=0, high=high, dtype=np.int64, seed=high) for high in (30000, 2, 1)]
        assert_same(run(result, *feed), run(model, *feed), atol=2e-5)


def test_nodes_that_are_not_sorted(tmp_path):
    text = """(float[N] x, bool c) => (float[N] y) {
        y = If <then_branch = a () => (float[N] p) { p = Neg(q) q = Add(late, x) },
                else_branch = b () => (float[N] r) { r = Abs(x) }> (c)
        late = Tanh(early)
        early = Neg(x)
    }"""
    x = floats(3)
    assert_same(run(optimized(parsed(text), tmp_path), x, True), [-np.tanh(-x) - x])
    cyclic = invoke(parsed("(float[N] x) => (float[N] y) { y = Add(x, z) z = Neg(y) }"), tmp_path)
    assert (cyclic.exit_code, "depends on its own result" in cyclic.output) == (1, True)


def test_a_fused_node_keeps_the_originals_names_and_stale_shapes_are_corrected(tmp_path):
    model = parsed(
        """(float[n, 2, 4] x) => (float[n, 3, 4] y) <float[1, 3, 4] scaled> {
            [conv] product = Conv(x, kernel)
            [mul] scaled = Mul(product, scale)
            [relu] y = Relu(scaled)
        }""",
        kernel=floats(3, 2, 1),
        scale=floats(3, 1),
    )
    graph = optimized(model, tmp_path).graph
    assert (graph.node[0].name, graph.node[0].input[1], *graph.node[0].output) == ("conv", "kernel", "scaled")
    assert list(graph.value_info) == [
        onnx.helper.make_tensor_value_info("scaled", onnx.TensorProto.FLOAT, [None, 3, 4])
    ]
