"""Refusals that end with a command or with arguments. Each test pastes them, and checks the file that results."""

import shlex

import numpy as np
import onnx
import pytest
import tensorflow as tf
from typer.testing import CliRunner

import yobx
import yobx.tf2onnx.command
from tests.support import assert_same, floats, ports, run
from tests.tensorflow.tf1.support import frozen, network, old_session, v1, weight
from yobx import tf2onnx
from yobx.cli import app

pytestmark = pytest.mark.usefixtures("in_empty_folder")

W = floats(3, 2)


def pasted(path, *flags, **arguments):
    """Pastes the command's last line, and that of Python's message. Returns the file, which must be the same."""
    refused = CliRunner().invoke(app, ["convert", path, "-o", "my model.onnx", *flags], catch_exceptions=False)
    assert refused.exit_code == 1
    program, *words = shlex.split(refused.stderr.splitlines()[-1])
    assert program == "yobx", refused.stderr
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    assert "Parity: matches" in result.stdout
    with pytest.raises(yobx.ConversionError) as caught:
        yobx.to_onnx(path, **arguments)
    proto = yobx.to_onnx(path, **arguments | eval(f"dict({str(caught.value).splitlines()[-1]})")).proto
    assert proto == onnx.load("my model.onnx")
    return proto


def signature_model(function, *specs, **others):
    module = tf.Module()
    module.w = tf.Variable(W)
    serve = tf.function(lambda *xs: function(module.w, *xs), input_signature=specs).get_concrete_function()
    tf.saved_model.save(module, "my model", dict.fromkeys(others, serve) or serve)
    return "my model"


def graph_file(session, *outputs):
    with open("frozen.pb", "wb") as file:
        file.write(frozen(session, *outputs).SerializeToString())
    return "frozen.pb"


def features_model(w, records, parse=tf.io.parse_example):
    features = {
        "size": tf.io.FixedLenFeature([3], tf.float32),
        "age": tf.io.FixedLenFeature([], tf.int64, 0),
        "tags": tf.io.VarLenFeature(tf.int64),
        "unused": tf.io.FixedLenFeature([], tf.string, ""),
    }
    found = parse(records, features)
    tags = tf.sparse.reduce_sum(tf.cast(found["tags"], tf.float32), 1)
    return {"y": found["size"] @ w + (tf.cast(found["age"], tf.float32) + tags)[:, None]}


@pytest.mark.parametrize("version", [1, 2])
def test_the_inputs_behind_a_parser_are_named_after_the_features(version):
    if version == 2:
        path = signature_model(features_model, tf.TensorSpec([None], tf.string, "examples"))
    else:
        with old_session() as session:
            records = v1.placeholder(tf.string, [None])
            v1.saved_model.simple_save(session, path := "old", {"in": records}, features_model(tf.constant(W), records))
    proto = pasted(path)
    assert list(ports(proto.graph.input)) == ["tags_indices", "tags_values", "tags_dense_shape", "age", "size"]
    feed = [np.int64([[0, 0], [0, 1]]), np.int64([5, 6]), np.int64([2, 2]), np.int64([1, 2]), floats(2, 3)]
    assert_same(run(proto, *feed), [floats(2, 3) @ W + np.float32([[12], [2]])])


def test_a_ragged_feature_and_a_single_example():
    def function(w, record):
        features = {"x": tf.io.FixedLenFeature([3], tf.float32), "ids": tf.io.RaggedFeature(tf.int64)}
        found = tf.io.parse_example(record[None], features)
        return {"y": found["x"] @ w, "total": tf.reduce_sum(found["ids"], 1)}

    proto = pasted(signature_model(function, tf.TensorSpec([], tf.string)))
    assert set(ports(proto.graph.input)) == {"x", "ids_values", "ids_row_splits"}


def decoded(w, encoded, decode):
    return {"y": tf.reduce_mean(tf.cast(decode(encoded), tf.float32), [-2, -3]) @ w}


def each_resized(files):
    def one(file):
        return tf.image.resize(tf.io.decode_jpeg(file, 3), [4, 4])

    return tf.map_fn(one, files, fn_output_signature=tf.float32)


@pytest.mark.parametrize(
    ("shape", "decode", "dtype"),
    [
        ([], lambda file: tf.io.decode_png(file, 3)[None], np.uint8),
        ([], lambda path: tf.io.decode_jpeg(tf.io.read_file(path), 3)[None], np.uint8),
        ([], lambda file: tf.io.decode_image(tf.io.decode_base64(file), 3, expand_animations=False)[None], np.uint8),
        ([None], each_resized, np.float32),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_the_cut_lies_behind_a_decoder_and_the_loop_that_holds_it(shape, decode, dtype, version):
    if version == 2:
        path = signature_model(lambda w, x: decoded(w, x, decode), tf.TensorSpec(shape, tf.string))
    else:
        with old_session() as session:
            y = decoded(tf.constant(W), v1.placeholder(tf.string, shape), decode)["y"]
            path = graph_file(session, y)
    image = np.abs(floats(*[2] * len(shape), 4, 4, 3) * 100).astype(dtype)
    assert_same(run(pasted(path), image), [image.astype(np.float32).mean((-2, -3)).reshape(-1, 3) @ W], 1e-4, 1e-4)


def test_a_cut_keeps_the_other_inputs_and_their_sizes():
    with old_session() as session:
        wav = tf.audio.decode_wav(v1.placeholder(tf.string, name="wav"), 1, 3)
        gain = v1.placeholder(tf.float32, [None], "gain")
        path = graph_file(session, tf.transpose(wav.audio) @ W * gain)
    proto = pasted(path, "--shape", "gain=2", "--opset=17", dynamic_shapes={"gain": [2]}, opset=17)
    assert ports(proto.graph.input) == {"gain": [2], "DecodeWav": [3, 1]}


def test_an_encoder_at_the_end_and_a_hash_behind_the_parser_are_cut_off_too():
    def function(w, records):
        word = tf.io.parse_example(records, {"word": tf.io.FixedLenFeature([], tf.string)})["word"]
        rows = tf.gather(w, tf.strings.to_hash_bucket_fast(word, 3))
        return {"picture": tf.io.encode_png(tf.cast(tf.abs(rows) * 50, tf.uint8)[..., None])}

    proto = pasted(signature_model(function, tf.TensorSpec([None], tf.string)))
    assert_same(run(proto, np.int64([2, 0])), [(np.abs(W[[2, 0]]) * 50).astype(np.uint8)[..., None]])


def test_no_command_is_offered_where_it_would_not_work():
    def function(w, records):
        return {"y": tf.math.real(tf.linalg.eigvals(tf.io.parse_tensor(records, tf.float32) @ w))}

    with pytest.raises(yobx.UnsupportedOpsError, match=r"(?s)ParseTensor.*Even with inputs=.*Eig") as caught:
        yobx.to_onnx(signature_model(function, tf.TensorSpec([], tf.string)))
    assert not caught.value.remedy


def from_queue():
    queue = v1.FIFOQueue(9, [tf.float32, tf.int64], [[3], []])
    v1.train.add_queue_runner(v1.train.QueueRunner(queue, [queue.enqueue([tf.zeros([3]), 0])]))
    queue.size()
    return queue.dequeue_many(4)


def from_iterator():
    data = v1.data.Dataset.from_tensor_slices((floats(8, 3), np.zeros(8, np.int64))).batch(4)
    return v1.data.make_initializable_iterator(data).get_next()


def from_placeholders():
    return v1.placeholder(tf.float32, [None, 3]), v1.placeholder(tf.int64, [None])


@pytest.mark.parametrize("data", [from_queue, from_iterator, from_placeholders])
@pytest.mark.parametrize("has_softmax", [False, True])
def test_a_training_checkpoint_gets_its_prediction_and_its_input_at_once(data, has_softmax):
    with old_session() as session:
        x, labels = data()
        kernel = weight("kernel", 3, 3)
        logits = tf.tanh(x @ kernel) @ weight("head", 3, 2) + weight("bias", 2)
        y = tf.nn.softmax(logits) if has_softmax else logits
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)) + tf.nn.l2_loss(kernel)
        tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32))
        v1.summary.scalar("loss", loss)
        v1.train.AdamOptimizer().minimize(loss)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "./trained")
        want = session.run(y, {x: floats(4, 3)})
    assert_same(run(pasted("trained.meta"), floats(4, 3)), [want])


def normalised(x):
    is_training = v1.placeholder(tf.bool, name="is_training")
    y, mean = x @ weight("kernel", 3, 2), weight("mean", 2)
    own_mean = tf.reduce_mean(y, 0)
    tf.identity(own_mean * 2, "statistic")
    tf.cond(is_training, lambda: mean.assign(own_mean), lambda: tf.identity(mean))
    return y - tf.cond(is_training, lambda: own_mean, lambda: tf.identity(mean)), {is_training: np.bool_(False)}


def recurrent(x):
    kernel = weight("kernel", 3, 3)
    tf.shape(x)[0], tf.reduce_min(x)  # A dynamic_rnn leaves such nodes unread.
    return tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, tf.tanh(h @ kernel)), [0, x])[1], {}


@pytest.mark.parametrize("model", [normalised, recurrent])
def test_the_proposed_outputs_include_the_prediction(model):
    with old_session() as session:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        y, settings = model(x)
        y = tf.identity(y, "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "./model")
        want = session.run(y, {x: floats(4, 3), **settings})
    proto = pasted("model.meta")
    assert [port.name for port in proto.graph.output] == ["statistic", "y"][model is recurrent :]
    assert_same(run(proto, floats(4, 3), *settings.values())[-1:], [want])


@pytest.mark.parametrize("first", [lambda data: next(iter(data)), lambda data: data.take(1).get_single_element()])
def test_the_cut_lies_behind_an_iterator_in_a_signature(first):
    def model(w, x):
        return first(tf.data.Dataset.from_tensor_slices(x).batch(4)) @ w

    proto = pasted(signature_model(model, tf.TensorSpec([None, 3], name="x")))
    assert_same(run(proto, floats(4, 3)), [floats(4, 3) @ W])


def test_a_cut_that_other_options_rule_out_is_not_offered():
    path = signature_model(lambda w, text: tf.io.decode_png(text) // 2, tf.TensorSpec([], tf.string, "text"))
    with pytest.raises(yobx.ConversionError, match=r"Even with inputs=.*has no input 'text'"):
        yobx.to_onnx(path, input_names={"text": "image"})


def test_verify_names_the_cut_that_a_file_was_made_from():
    with old_session() as session:
        path = graph_file(session, network()[2])
    yobx.to_onnx(path, outputs=["features"]).save("cut.onnx")
    flags = yobx.verify(path, "cut.onnx", locate=False).notes[-1].partition("give ")[2]
    assert flags == "--outputs features"
    assert CliRunner().invoke(app, ["verify", path, "cut.onnx", *flags.split()]).exit_code == 0


def test_a_function_that_freezing_has_damaged():
    with tf.Graph().as_default(), v1.Session() as session:
        flag, w = v1.placeholder(tf.bool, []), weight("w", 3, is_resource=True)
        graph_def = frozen(session, tf.identity(tf.cond(flag, lambda: w + 1, lambda: w + 2)))
    for function in graph_def.library.function:
        function.ret.update(dict.fromkeys(function.ret, "ReadVariableOp:value:0"))
    with pytest.raises(yobx.ConversionError, match=r"damaged.*convert the checkpoint"):
        yobx.to_onnx(graph_def)


def test_a_signature_is_chosen_and_cut_in_one_command():
    spec = tf.TensorSpec([None], tf.string, "examples")
    assert len(pasted(signature_model(features_model, spec, predict=True, regress=True)).graph.input) == 5


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        (["--outputs", "score"], {"outputs": ["score"]}),
        (["--inputs=imag"], {"inputs": ["imag"]}),
        (["--inputs", "image", "--outputs", "scaled"], {"inputs": ["image"], "outputs": ["scaled"]}),
        (["--outputs", "lower", "--opset", "13"], {"outputs": ["lower"], "opset": 13}),
    ],
)
def test_a_misspelt_name_a_missing_input_and_too_old_an_opset(flags, arguments):
    with old_session() as session:
        scores = network()[2]
        scaled = tf.multiply(scores, v1.placeholder(tf.float32, [], "gain"), "scaled")
        path = graph_file(session, scaled, tf.strings.join([v1.placeholder(tf.string, [None]), "!"], name="lower"))
    pasted(path, *flags, **arguments)


def test_tf2onnx_gets_its_own_flags_and_arguments(capsys):
    with old_session() as session:
        wav = tf.audio.decode_wav(v1.placeholder(tf.string, [], "wav"), 1, 3)
        graph_def = frozen(session, tf.matmul(wav.audio, W, True, name="y"))
    with pytest.raises(yobx.ConversionError, match=r"input_names=\['DecodeWav:0'\]$") as caught:
        tf2onnx.convert.from_graph_def(graph_def, input_names=["wav:0"], output_names=["y:0"])
    proto, _ = tf2onnx.convert.from_graph_def(graph_def, output_names=["y:0"], **caught.value.remedy)
    assert list(ports(proto.graph.input)) == ["DecodeWav:0"]

    path = signature_model(features_model, tf.TensorSpec([None], tf.string, "examples"))
    with pytest.raises(SystemExit):
        yobx.tf2onnx.command.main(["--saved-model", path, "--output", "out.onnx"])
    words = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert words[:3] == ["python", "-m", "yobx.tf2onnx"]
    yobx.tf2onnx.command.main(words[3:])
    assert "size" in ports(onnx.load("out.onnx").graph.input)
