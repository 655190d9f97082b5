"""tf2onnx's functions and flags. Each test of names also runs on tf2onnx itself, behind the marker `slow`."""

import importlib
import subprocess
import sys
import zipfile

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from flatbuffers import flexbuffers

import yobx.tf2onnx.command
from tests.support import assert_same, floats, op_counts, ports, run
from tests.tensorflow.loading.tfjs.support import signature_of, write_graph
from tests.tensorflow.oracle import randomised
from tests.tensorflow.tf1.support import frozen, network, old_session, v1
from tests.tflite.loading.files import packed, unpacked
from tests.tflite.support import file_of, tensor
from yobx import tf2onnx
from yobx.tflite.graph import Op
from yobx.tflite.schema import tables

X, IMAGE = floats(2, 3), floats(2, 6, 6, 3)
SPECS = [tf.TensorSpec([None, 3], name="Zeta"), tf.TensorSpec([None, 3], name="alpha")]


@pytest.fixture(params=["yobx.tf2onnx", pytest.param("tf2onnx", marks=pytest.mark.slow)])
def convert(request):
    return importlib.import_module(f"{request.param}.convert")


@pytest.fixture
def command(convert, tmp_path, monkeypatch):
    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["convert", *map(str, arguments), "--output", str(tmp_path / "new/out.onnx")])
        (yobx.tf2onnx.command if convert is tf2onnx.convert else convert).main()
        return onnx.load(tmp_path / "new/out.onnx")

    return invoke


def names(proto):
    return list(ports(proto.graph.input)), list(ports(proto.graph.output))


def two_heads(k, inputs=2):
    given = [k.Input((3,), name=name) for name in ("zeta", "alpha")[:inputs]]
    mixed = k.layers.Concatenate()([given[0], given[-1]])
    return randomised(
        k.Model(given[0] if inputs == 1 else given, [k.layers.Dense(n, name=x)(mixed) for n, x in ((2, "z"), (4, "a"))])
    )


def arrays(results):
    return [y.numpy() for y in tf.nest.flatten(results)]


@pytest.mark.parametrize(
    ("function", "outputs"),
    [
        (lambda u, v: (u - v, u * v), ["Identity:0", "Identity_1:0"]),
        (lambda u, v: {"z": u - v, "a": u * v}, ["a", "z"]),
    ],
)
@pytest.mark.parametrize(
    ("specs", "inputs"), [(SPECS, ["Zeta", "alpha"]), ([tf.TensorSpec([None, 3])] * 2, ["u", "v"])]
)
def test_from_function(convert, tmp_path, function, outputs, specs, inputs):
    proto, storage = convert.from_function(tf.function(function), specs, output_path=str(tmp_path / "new/m.onnx"))
    assert (names(proto), storage, proto.opset_import[0].version) == ((inputs, outputs), None, 15)
    assert_same(run(tmp_path / "new/m.onnx", X, X * X), arrays(function(tf.constant(X), tf.constant(X * X))))


@pytest.mark.parametrize(
    ("k", "specs", "inputs"),
    [
        (keras, SPECS, ["Zeta", "alpha"]),
        (keras, None, ["zeta", "alpha"]),
        (tf_keras, SPECS, ["Zeta", "alpha"]),
        (tf_keras, None, ["zeta", "alpha"]),
    ],
)
def test_from_keras(convert, k, specs, inputs):
    model = two_heads(k)
    proto, _ = convert.from_keras(model, specs, opset=17)
    assert names(proto) == (inputs, ["z", "a"])
    assert_same(run(proto, X, X * X), arrays(model([X, X * X])))


@pytest.mark.parametrize(
    ("k", "is_dict", "outputs"),
    [
        (keras, False, ["Identity:0", "Identity_1:0"]),
        (keras, True, ["z", "a"]),
        (tf_keras, False, ["output_1", "output_2"]),
        (tf_keras, True, ["a", "z"]),
    ],
)
def test_from_keras_with_a_subclassed_model(convert, k, is_dict, outputs):
    class Net(k.Model):
        def call(self, x):
            return {"z": x + 1, "a": x * 2} if is_dict else (x + 1, x * 2)

    proto, _ = convert.from_keras(Net(), SPECS[:1])
    assert names(proto) == (["Zeta"], outputs)
    assert_same(run(proto, X), [X + 1, X * 2][:: -1 if outputs[0] == "a" else 1])


@pytest.mark.parametrize(("specs", "inputs"), [(SPECS[1:], ["alpha"]), ([tf.TensorSpec([None, 3])], ["args_0"])])
def test_a_sequential_that_was_given_output_names(convert, specs, inputs):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.output_names = ["output"]
    assert names(convert.from_keras(model, specs)[0]) == (inputs, ["output"])


def test_a_sequential_that_tf2onnx_fails_on():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    assert_same(run(tf2onnx.convert.from_keras(model)[0], X), arrays(model(X)))


@pytest.mark.parametrize("k", [keras, tf_keras])
def test_from_keras_with_dicts(convert, k):
    given = {key: k.Input((3,), name=f"{key}_layer") for key in ("zeta", "alpha")}
    model = k.Model(
        given, {"z": k.layers.Dense(2, name="b")(given["zeta"]), "a": k.layers.ReLU(name="y")(given["alpha"])}
    )
    proto, _ = convert.from_keras(model, [dict(zip(given, SPECS, strict=True))])
    assert names(proto) == (["alpha", "Zeta"], ["y", "b"])
    assert_same(run(proto, X, X * X), arrays(model({"alpha": X, "zeta": X * X})))
    if k is tf_keras:
        assert names(convert.from_keras(model)[0]) == (["alpha_layer", "zeta_layer"], ["y", "b"])


@pytest.fixture(scope="module")
def net():
    with old_session() as session:
        image, features, scores = network()
        scale = v1.placeholder_with_default(2.0, [], "scale")
        scaled = tf.multiply(scores, scale, "scaled")
        return frozen(session, scaled), session.run([scaled, features], {image: IMAGE})


def test_from_graph_def(convert, net):
    proto, _ = convert.from_graph_def(
        net[0],
        input_names=["image:0"],
        output_names=["scores:0", "features:0"],
        inputs_as_nchw=["image:0"],
        shape_override={"image:0": [2, 6, 6, 3]},
        tensors_to_rename={"scores:0": "p"},
    )
    assert (ports(proto.graph.input), names(proto)[1]) == ({"image:0": [2, 3, 6, 6]}, ["p", "features:0"])
    assert_same(run(proto, IMAGE.transpose(0, 3, 1, 2)), [net[1][0] / 2, net[1][1]], atol=1e-5)
    proto, _ = convert.from_graph_def(net[0], "net", ["image:0"], ["features:0"], outputs_as_nchw=["features:0"])
    assert_same(run(proto, IMAGE), [net[1][1].transpose(0, 3, 1, 2)], atol=1e-5)


def test_a_graph_without_inputs():
    with old_session() as session:
        y = tf.identity(v1.placeholder_with_default(X, X.shape, "x") * 2, "y")
        proto, _ = tf2onnx.convert.from_graph_def(session.graph_def, input_names=[], output_names=["y:0"])
        assert names(proto) == ([], ["y:0"])
        assert_same(run(proto), [session.run(y)])


def test_the_flags_for_a_graph(command, net, tmp_path):
    (path := tmp_path / "graph.pb").write_bytes(net[0].SerializeToString())
    tensors = "--inputs", "image:0[-1,6,6,3]", "--outputs", "scaled:0,features:0"
    proto = command("--graphdef", path, *tensors, "--use_default", "scale", "--opset", 13, "--rename-outputs", "p")
    assert (names(proto), proto.opset_import[0].version) == ((["image:0"], ["p", "features:0"]), 13)
    assert_same(run(proto, IMAGE), net[1], atol=1e-5)
    proto = command(
        "--input", path, *tensors, "--ignore_default", "scale", "--rename-inputs", "x", "--inputs-as-nchw", "image:0"
    )
    assert names(proto)[0] == ["x", "scale:0"]
    assert_same(run(proto, IMAGE.transpose(0, 3, 1, 2), np.float32(4))[:1], [net[1][0] * 2])
    proto = command("--graphdef", path, *tensors, "--custom-ops", "Tanh:my.ops,Softmax", "--use_default", "scale")
    kept = {node.op_type: node.domain for node in proto.graph.node if node.domain}
    assert kept == {"Tanh": "my.ops", "Softmax": "ai.onnx.converters.tensorflow"}


def test_a_checkpoint_and_a_saved_model_of_tensorflow_1(command, tmp_path):
    with old_session() as session:
        image, features, scores = network()
        gain = v1.placeholder(tf.float32, [], "gain")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
        v1.saved_model.simple_save(
            session, str(tmp_path / "saved"), {"x": image, "g": gain}, {"z": scores, "f": features * gain}
        )
        want = session.run([features, scores], {image: IMAGE})
    proto = command("--checkpoint", tmp_path / "model.meta", "--inputs", "image:0", "--outputs", "scores:0")
    assert names(proto) == (["image:0"], ["scores:0"])
    assert_same(run(proto, IMAGE), want[1:])
    proto = command("--saved-model", tmp_path / "saved", "--tag", "serve", "--signature_def", "serving_default")
    assert names(proto) == (["g", "x"], ["f", "z"])
    assert_same(run(proto, np.float32(1), IMAGE), want, atol=1e-5)


def test_the_flags_for_a_saved_model(command, tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(2.0)
    module.__call__ = tf.function(lambda b, a: (b * module.weight, a - b))
    module.__call__.get_concrete_function(*SPECS)
    first = tf.function(lambda b, a: dict(zip("za", module.__call__(b, a), strict=True))).get_concrete_function(*SPECS)
    second = tf.function(lambda x: -x).get_concrete_function(SPECS[1])
    tf.saved_model.save(module, str(path := tmp_path / "saved"), {"pair": first, "negate": second})
    proto = command("--saved-model", path)
    assert names(proto) == (["zeta", "alpha"], ["a", "z"])
    assert_same(run(proto, X, X * X), [X * X - X, X * 2])
    assert names(command("--saved-model", path, "--signature_def", "negate")) == (["alpha"], ["output_0"])
    proto = command("--saved-model", path, "--inputs", "alpha:0[2,3],zeta:0", "--outputs", "Identity:0")
    assert (names(proto), ports(proto.graph.input)["alpha:0"]) == ((["alpha:0", "zeta:0"], ["Identity:0"]), [2, 3])
    assert_same(run(proto, X * X, X), [X * X - X])
    proto = command("--saved-model", path, "--concrete_function", 0)
    assert names(proto) == (["Zeta", "alpha"], ["Identity:0", "Identity_1:0"])
    assert_same(run(proto, X, X * X), [X * 2, X * X - X])


def test_an_exported_model_is_sorted_by_name(command, tmp_path):
    model = two_heads(keras)
    model.export(tmp_path / "saved", verbose=False)
    proto = command("--saved-model", tmp_path / "saved")
    assert names(proto) == (["alpha", "zeta"], ["output_0", "output_1"])
    assert_same(run(proto, X * X, X), arrays(model([X, X * X])))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_keras_file(command, tmp_path, suffix):
    model = two_heads(keras)
    model.save(path := tmp_path / f"model{suffix}")
    proto = command("--keras", path)
    assert names(proto) == (["zeta:0", "alpha:0"], ["Identity:0", "Identity_1:0"])
    assert_same(run(proto, X, X * X), arrays(model([X, X * X]))[::-1])
    keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(2)]).save(path)
    assert names(command("--keras", path)) == (["args_0:0"], ["Identity:0"])


def test_a_file_that_only_keras_2_reads(tmp_path):
    model = tf_keras.Sequential([tf_keras.Input((3,), name="x"), tf_keras.layers.Dense(2)])
    model.save(str(tmp_path / "model.keras"))
    yobx.tf2onnx.command.main(["--keras", str(tmp_path / "model.keras"), "--output", str(tmp_path / "m.onnx")])
    assert names(onnx.load(tmp_path / "m.onnx")) == (["x:0"], ["Identity:0"])
    assert_same(run(tmp_path / "m.onnx", X), arrays(model(X)))


def test_a_large_model(tmp_path):
    weight = tf.Variable(floats(3, 2000))
    function, want = tf.function(lambda x: x @ weight), [X @ weight.numpy()]
    proto, storage = tf2onnx.convert.from_function(
        function, SPECS[:1], large_model=True, output_path=tmp_path / "m.zip"
    )
    with zipfile.ZipFile(tmp_path / "m.zip") as archive:
        archive.extractall(tmp_path / "unpacked")
    assert_same(run(tmp_path / "unpacked/__MODEL_PROTO.onnx", X), want)
    for name, data in {"own.onnx": proto.SerializeToString(), **storage.name_to_tensor_data}.items():
        (tmp_path / name).write_bytes(data)
    assert_same(run(tmp_path / "own.onnx", X), want)
    tf2onnx.convert.from_function(function, SPECS[:1], large_model=True, output_path=tmp_path / "m.onnx")
    assert_same(run(tmp_path / "m.onnx", X), want)


def test_the_opset_rises_only_if_none_was_asked_for():
    function, spec = tf.function(lambda x: x + "!"), [tf.TensorSpec([None], tf.string)]
    assert "StringConcat" in op_counts(tf2onnx.convert.from_function(function, spec)[0])
    with pytest.raises(yobx.UnsupportedOpsError, match="lowest opset"):
        tf2onnx.convert.from_function(function, spec, opset=15)


@pytest.mark.parametrize(
    ("flags", "status", "advice"),
    [
        (["--use-graph-names"], 2, "--rename-inputs"),
        (["--load_op_libraries", "a.so"], 2, "--import"),
        (["--debug"], 2, "--verbose"),
        (["--inputs", "x[1"], 2, "is not like"),
        ([], 1, "does not exist"),
    ],
)
def test_another_flag_gets_advice(capfd, flags, status, advice):
    with pytest.raises(SystemExit) as stop:
        yobx.tf2onnx.command.main(["--keras", "missing.h5", *flags])
    assert stop.value.code == status
    assert advice in capfd.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("module", ["yobx.tf2onnx", "yobx.tf2onnx.convert"])
def test_the_command_starts(module):
    result = subprocess.run([sys.executable, "-m", module, "--keras", "missing.h5"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "error: missing.h5 does not exist\n")


def relu_graph():
    with tf.Graph().as_default() as graph:
        tf.nn.relu(tf.abs(tf.compat.v1.placeholder(tf.float32, [None, 4, 5, 3], "x"), "inner"), "y")
    return {"graph_def": graph.as_graph_def(), "input_names": ["x:0"], "output_names": ["y:0"]}


def test_names_may_come_as_one_string():
    proto, _ = tf2onnx.convert.from_graph_def(**relu_graph(), inputs_as_nchw="x:0", outputs_as_nchw="y:0")
    assert ports([*proto.graph.input, *proto.graph.output]) == dict.fromkeys(("x:0", "y:0"), ["batch", 3, 4, 5])  # noqa: RUF024


def test_a_shape_may_be_given_for_any_tensor():
    shapes = {name: [2, 4, 5, 3] for name in ("x:0", "inner:0", "y:0")}
    proto, _ = tf2onnx.convert.from_graph_def(**relu_graph(), shape_override=shapes)
    assert ports(proto.graph.output) == {"y:0": [2, 4, 5, 3]}
    with pytest.raises(yobx.ConversionError, match="no tensor 'z:0'"):
        tf2onnx.convert.from_graph_def(**relu_graph(), shape_override={"z:0": [1]})


def test_the_version_is_that_of_tf2onnx():
    assert tf2onnx.__version__.startswith("1.")


def write_tflite(path, inputs, outputs, ops):
    """The signature has other names than the tensors, and tf2onnx goes by the tensors."""
    model = unpacked(file_of(inputs, outputs, ops))
    graph = model.subgraphs[0]
    entries = ([tables.TensorMapT(f"key{i}", i) for i in indices] for indices in (graph.inputs, graph.outputs))
    model.signatureDefs = [tables.SignatureDefT(*entries, "main", 0)]
    path.write_bytes(packed(model))
    return str(path)


@pytest.fixture
def lite(tmp_path):
    zeta, alpha, inner, last, first = (tensor((None, 6, 6, 3), name=x) for x in ("z:0", "a:0", "inner", "y:1", "y:0"))
    ops = [Op("MAXIMUM", [zeta, alpha], [inner]), Op("NEG", [inner], [last]), Op("ABS", [inner], [first])]
    return write_tflite(tmp_path / "m.tflite", [zeta, alpha], [last, first], ops)


@pytest.mark.parametrize(
    ("flags", "want"),
    [
        ([], (["z:0", "a:0"], ["y:1", "y:0"])),
        (["--inputs", "inner", "--outputs", "y:1"], (["inner"], ["y:1"])),
        (["--outputs", "y:1,inner"], (["z:0", "a:0"], ["y:1", "inner"])),
        (["--inputs", "z:0,a:0", "--rename-inputs", "u,v"], (["u", "v"], ["y:1", "y:0"])),
    ],
)
def test_a_tflite_file(command, lite, flags, want):
    proto = command("--tflite", lite, *flags)
    assert names(proto) == want
    feed = [IMAGE, -IMAGE][: len(want[0])]
    assert_same(run(proto, *feed)[:1], [-np.max(feed, 0)])


def test_from_tflite(convert, lite, tmp_path):
    arguments = {"inputs_as_nchw": ["a:0"], "outputs_as_nchw": ["y:0"], "output_path": str(tmp_path / "out.onnx")}
    proto, storage = convert.from_tflite(lite, opset=13, **arguments)
    assert (names(proto), storage, proto.opset_import[0].version) == ((["z:0", "a:0"], ["y:1", "y:0"]), None, 13)
    nchw = IMAGE.transpose(0, 3, 1, 2)
    assert_same(run(tmp_path / "out.onnx", IMAGE, -nchw), [-abs(IMAGE), abs(nchw)])


@pytest.mark.parametrize("flags", [[], ["--dequantize"]])
def test_a_quantised_tflite_file(command, tmp_path, flags):
    x, y = tensor((2, 3), "UINT8", 0.5, 100, name="x"), tensor((2, 3), "UINT8", 0.5, 0, name="y")
    coarse = tensor((2, 3), "UINT8", 1.5, 0)
    path = write_tflite(tmp_path / "m.tflite", [x], [y], [Op("RELU", [x], [coarse]), Op("RELU", [coarse], [y])])
    proto, levels = command("--tflite", path, *flags), np.arange(97, 103, dtype=np.uint8).reshape(2, 3)
    assert names(proto) == (["x"], ["y"])
    assert_same(run(proto, levels), [np.array([[0, 0, 0], [0, 1, 2]] if flags else [[0, 0, 0], [0, 0, 3]], np.uint8)])


def test_a_custom_op_of_a_tflite_file_is_kept(tmp_path):
    x, y = tensor((2, 3), name="x"), tensor((2, 3), name="y")
    op = Op("Scale", [x], [y], custom_options=bytes(flexbuffers.Dumps({"factor": 2.5})))
    with pytest.warns(UserWarning, match="mine"):
        proto, _ = tf2onnx.convert.from_tflite(
            write_tflite(tmp_path / "m", [x], [y], [op]), custom_ops={"Scale": "mine"}
        )
    (node,) = proto.graph.node
    assert (node.domain, node.op_type, [(x.name, x.f) for x in node.attribute]) == ("mine", "Scale", [("factor", 2.5)])


def test_the_command_imports_no_tensorflow_for_a_tflite_file(lite):
    script = "import sys, yobx.tf2onnx.command as c; c.main(sys.argv[1:]); assert 'tensorflow' not in sys.modules"
    result = subprocess.run([sys.executable, "-c", script, "--tflite", lite], capture_output=True, text=True)
    assert (result.returncode, "matches the source" in result.stdout) == (0, True), result.stderr


@pytest.mark.parametrize(
    ("place", "flags", "want"),
    [
        ("signature", [], (["first", "second"], ["z", "y"])),
        ("signature", ["--outputs", "d:0"], (["a:0", "b:0"], ["d:0"])),
        ("unread", [], (["a:0", "b:0"], ["e:0", "f:0"])),
        ("userDefinedMetadata", [], (["a:0", "b:0"], ["e:0", "f:0"])),
    ],
)
def test_a_tensorflow_js_graph(command, tmp_path, monkeypatch, place, flags, want):
    monkeypatch.setattr(np, "product", np.prod, raising=False)  # tf2onnx needs it, and NumPy 2 lacks it.
    with tf.Graph().as_default() as graph:
        d = tf.subtract(*(v1.placeholder(tf.float32, [None, 3], name) for name in "ab"), name="d")
        tf.multiply(d, X[0], "e"), tf.negative(d, "f")
    signature = signature_of({"second": "b:0", "first": "a:0"}, {"z": "f:0", "y": "e:0"})
    entries = {place: signature if place == "signature" else {"signature": signature}}
    proto = command("--tfjs", write_graph(tmp_path / "model.json", graph.as_graph_def(), **entries), *flags)
    assert names(proto) == want
    values = {"d:0": X, "e:0": X * X[0], "y": X * X[0], "f:0": -X, "z": -X}
    assert_same(run(proto, 2 * X, X), [values[name] for name in want[1]])
