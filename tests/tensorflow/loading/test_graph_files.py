"""Frozen graphs, checkpoints, and the SavedModels of TensorFlow 1."""

import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import assert_same, floats, ints, op_counts, ports, run, texts
from tests.tensorflow.tf1.support import Cell, frozen, network, old_session, v1, weight

IMAGES = floats(2, 6, 6, 3), floats(3, 6, 6, 3)


@pytest.fixture(scope="module")
def net():
    """Returns a frozen graph, and its features and scores for each of `IMAGES`."""
    with old_session() as session:
        image, features, scores = network()
        return frozen(session, scores), [session.run([features, scores], {image: x}) for x in IMAGES]


def interface(converted):
    return ports(converted.proto.graph.input), ports(converted.proto.graph.output)


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("graph.pb", lambda graph: graph.SerializeToString()),
        ("модель [1].PBTXT", lambda graph: graph.SerializeToString()),
        ("graph.pbtxt", lambda graph: str(graph).encode()),
        ("graph.pb", lambda graph: f"# edited\n\n{graph}".replace("\n", "\r\n").encode("utf-8-sig")),
        ("graph", lambda graph: f"# modèle\n{graph}".encode()),
    ],
)
def test_a_frozen_graph_in_any_form(net, tmp_path, name, encode):
    (tmp_path / name).write_bytes(encode(net[0]))
    converted = yobx.to_onnx(tmp_path / name)
    assert interface(converted) == ({"image": ["batch", 6, 6, 3]}, {"scores": ["batch", 5]})
    for x, want in zip(IMAGES, net[1], strict=True):
        assert_same(run(converted.proto, x), want[1:])
    assert converted.verify().ok


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"])
def test_a_text_graph_in_a_wide_encoding_is_refused(net, tmp_path, encoding):
    (path := tmp_path / "graph.pbtxt").write_text(str(net[0]), encoding)
    with pytest.raises(yobx.ConversionError, match=r"graph.pbtxt is UTF-16 or UTF-32 text.*save it as UTF-8"):
        yobx.to_onnx(path)


def test_a_character_in_a_text_graph_is_kept_or_refused_but_never_replaced(tmp_path):
    with old_session() as session:
        graph_def = frozen(session, tf.equal(v1.placeholder(tf.string, [None], "x"), "WORD", name="y"))
    text, path = str(graph_def).replace("WORD", "café"), tmp_path / "graph.pbtxt"
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n")]:
        path.write_text(text, encoding, newline=newline)
        assert_same(run(yobx.to_onnx(path).proto, texts("café", "cafe")), [np.array([True, False])])
    path.write_text(text, "latin-1")
    line = text[: text.index("café")].count("\n") + 1
    with pytest.raises(yobx.ConversionError, match=rf"not UTF-8 text \(line {line} has the byte 0xe9\): save it as"):
        yobx.to_onnx(path)


def test_cutting_at_inner_tensors(net):
    graph_def, ((features, scores), _) = net
    assert_same(run(yobx.to_onnx(graph_def, outputs=["scores:0", "features"]).proto, IMAGES[0]), [scores, features])
    head = yobx.to_onnx(graph_def, ["features:0"])
    assert interface(head)[0] == {"features": ["batch", 6, 6, 4]}
    assert "Conv" not in op_counts(head.proto)
    assert_same(run(head.proto, features), [scores])
    assert head.verify().ok


def test_a_placeholder_takes_other_sizes_than_it_was_saved_with(net):
    with old_session() as session:
        x = v1.placeholder(tf.float32, [1, 6, 6, 3], "x")
        y = tf.nn.max_pool2d(tf.nn.conv2d(x, weight("filters", 3, 3, 3, 4), 1, "SAME"), 2, 2, "SAME", name="y")
        graph_def = frozen(session, y)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    converted = yobx.to_onnx(graph.as_graph_def(add_shapes=True), dynamic_shapes={"x:0": [-1, "height", 9, None]})
    assert interface(converted)[0] == {"x": ["batch", "height", 9, 3]}
    filters, image = floats(3, 3, 3, 4, low=-0.5, high=0.5, seed="filters"), floats(2, 11, 9, 3)
    want = tf.nn.max_pool2d(tf.nn.conv2d(image, filters, 1, "SAME"), 2, 2, "SAME")
    assert_same(run(converted.proto, image), [want.numpy()], atol=1e-5)
    assert converted.verify().ok


def test_what_feeds_a_model_can_be_cut_off():
    with old_session() as session:
        pixels = tf.cast(
            tf.io.decode_png(tf.io.read_file(v1.placeholder(tf.string, [], "path")), 3), tf.float32, "pixels"
        )
        parts = tf.split(pixels, 3, 2, name="parts")
        graph_def = frozen(session, tf.tanh(parts[2], "y"))
    with pytest.raises(yobx.UnsupportedOpsError, match=r"(?s)ReadFile.*inputs=\['DecodePng:0'\]"):
        yobx.to_onnx(graph_def)
    converted = yobx.to_onnx(graph_def, ["parts:2"])
    assert_same(run(converted.proto, floats(2, 3, 1)), [np.tanh(floats(2, 3, 1))])
    graph_def.node[1].op = "SomebodysOp"
    with pytest.raises(yobx.UnsupportedOpsError, match=r"SomebodysOp .*no such op"):
        yobx.to_onnx(graph_def)
    assert yobx.to_onnx(graph_def, ["pixels"], dynamic_shapes=[["h", "w", 3]]).verify().ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["score"]}, r"no tensor 'score'; similar names are \['scores'"),
        ({"outputs": ["scores:3"]}, "no tensor 'scores:3'"),
        ({"inputs": ["zzz"]}, r"it goes from \['image'\] to \['scores'\]"),
        ({"inputs": ["features"], "outputs": ["Conv2D"]}, r"also need the placeholders \['image'\]"),
        ({"signature": "serve"}, "within a SavedModel"),
    ],
)
def test_a_wrong_name_is_refused(net, options, message):
    with pytest.raises(yobx.ConversionError, match=message):
        yobx.to_onnx(net[0], **options)


def test_a_frozen_graph_with_a_table_and_an_input_of_unknown_rank():
    with old_session() as session:
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["oak", "elm"], [3, 5]), -1)
        y = tf.identity(table.lookup(v1.placeholder(tf.string, name="words")), "ids")
        graph_def = frozen(session, y, tf.tuple([tf.constant(0)], control_inputs=[v1.tables_initializer()])[0])
    assert_same(run(yobx.to_onnx(graph_def).proto, texts(["elm"], ["ash"])), [np.int32([[5], [-1]])])
    converted = yobx.to_onnx(graph_def, dynamic_shapes={"words": ["count"]})
    assert_same(run(converted.proto, texts("elm", "ash")), [np.int32([5, -1])])


def test_a_graph_that_tensorflow_rejects_is_refused_with_what_to_do():
    with old_session() as session:
        graph_def = frozen(session, network()[2])
    next(node for node in graph_def.node if node.op == "Conv2D").attr["padding"].s = b"FULL"
    with pytest.raises(yobx.ConversionError, match=r"cannot import the graph.*FULL.*cut that node off"):
        yobx.to_onnx(graph_def)


def test_a_graph_of_constants_alone():
    with old_session() as session:
        pooled = tf.nn.max_pool1d(weight("signal", 1, 6, 2), 2, 1, "SAME", name="pooled")
        graph_def, want = frozen(session, pooled), session.run(pooled)
    converted = yobx.to_onnx(graph_def)
    assert_same(run(converted.proto), [want])
    assert converted.verify().ok


@pytest.mark.parametrize("mode", ["MIN_FIRST", "MIN_COMBINED", "SCALED"])
@pytest.mark.parametrize("dtype", [tf.quint8, tf.qint8, tf.quint16])
def test_weights_behind_dequantize_keep_their_bits(mode, dtype):
    stored = (ints(3, 3, 3, 400, low=0, high=256) * (1 + 200 * (dtype.size - 1))).astype(dtype.as_numpy_dtype[0])
    with old_session() as session:
        image = v1.placeholder(tf.float32, [None, 6, 6, 3], "image")
        kernel = tf.quantization.dequantize(tf.constant(stored, dtype), -0.3, 0.2, mode)
        y = tf.nn.relu(tf.nn.conv2d(image, kernel, 1, "SAME") * floats(400) + floats(400))
        converted = yobx.to_onnx(frozen(session, y))
        for x in IMAGES:
            assert_same(run(converted.proto, x), [session.run(y, {image: x})], atol=1e-5)
    assert (converted.proto.ByteSize() < 2 * stored.size) == (dtype.size == 1)
    assert converted.verify(locate=True).ok


def test_weights_with_a_range_for_each_channel_and_no_quantised_activations():
    stored, low = tf.constant(ints(3, 4, low=-128, high=128).astype(np.int8), tf.qint8), -1 - np.arange(4, dtype="f")
    with old_session() as session:
        x = v1.placeholder(tf.float32, [None, 3])
        y = x @ tf.quantization.dequantize(tf.constant(stored.numpy(), tf.qint8), low, -low, "SCALED", axis=1)
        assert_same(run(yobx.to_onnx(frozen(session, y)).proto, floats(2, 3)), [session.run(y, {x: floats(2, 3)})])
        there_and_back = tf.quantization.dequantize(*tf.quantization.quantize(x, -1.0, 1.0, tf.quint8))
        with pytest.raises(yobx.UnsupportedOpsError, match="QuantizeV2"):
            yobx.to_onnx(frozen(session, there_and_back))


def test_an_input_shorter_than_a_dilated_window_is_not_held_against_the_file():
    with old_session() as session:
        x = v1.placeholder(tf.float32, [1, None, 1, 4])
        y = tf.nn.atrous_conv2d(x, weight("kernel", 3, 1, 4, 4), 13, "VALID")
        report = yobx.to_onnx(frozen(session, y)).verify()
    assert report.ok, report


def trained_checkpoint(prefix, is_resource=False):
    with old_session() as session:
        image, _, scores = network(is_resource)
        loss = tf.reduce_mean(tf.square(scores - v1.placeholder(tf.float32, [None, 5], "labels")), name="loss")
        step = v1.train.AdamOptimizer(0.1).minimize(loss)
        session.run(v1.global_variables_initializer())
        session.run(step, {image: IMAGES[0], "labels:0": floats(2, 5)})
        v1.train.Saver().save(session, str(prefix), global_step=7)
        return [session.run([scores], {image: x}) for x in IMAGES]


@pytest.mark.parametrize("is_resource", [False, True])
@pytest.mark.parametrize("part", ["model.ckpt-7.meta", "model.ckpt-7", "model.ckpt-7.index", "checkpoint", ""])
def test_a_checkpoint_that_was_moved(tmp_path, part, is_resource):
    expected = trained_checkpoint(tmp_path / "old" / "model.ckpt", is_resource)
    folder = (tmp_path / "old").rename(tmp_path / ("run [2] 模型" if is_resource else "new"))
    converted = yobx.to_onnx(folder / part, outputs=["scores"])
    for x, want in zip(IMAGES, expected, strict=True):
        assert_same(run(converted.proto, x), want)
    assert converted.verify().ok


def test_a_checkpoint_needs_its_outputs_named_and_its_variables(tmp_path):
    trained_checkpoint(tmp_path / "model")
    with pytest.raises(yobx.ConversionError, match=r"(?s)name them with --outputs.*likely: \['scores'\].*'loss'"):
        yobx.to_onnx(tmp_path)
    meta_graph = v1.MetaGraphDef.FromString((tmp_path / "model-7.meta").read_bytes())
    with pytest.raises(yobx.ConversionError, match=r"no contents for its variable or table '(filters|dense)'"):
        yobx.to_onnx(meta_graph.graph_def, outputs=["scores"])
    (data,) = tmp_path.glob("*.data-*")
    data.write_bytes(data.read_bytes()[:20])
    with pytest.raises(yobx.ConversionError, match="cut short or damaged"):
        yobx.to_onnx(tmp_path, outputs=["scores"])
    data.unlink()
    with pytest.raises(yobx.ConversionError, match="variables are missing"):
        yobx.to_onnx(tmp_path, outputs=["scores"])


def test_a_savers_own_names_and_slices_are_followed(tmp_path):
    with old_session() as session:
        table = v1.get_variable("table", [9, 2], partitioner=v1.fixed_size_partitioner(3), use_resource=False)
        scale, ids = weight("scale", 2), v1.placeholder(tf.int32, [None], "ids")
        y = tf.multiply(v1.nn.embedding_lookup(table, ids), scale, "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver({"average": scale, "table": table}).save(session, str(tmp_path / "model"))
        want = session.run([y], {ids: [8, 0, 4]})
    assert_same(run(yobx.to_onnx(tmp_path).proto, np.int32([8, 0, 4])), want)


def test_a_reference_variable_that_is_assigned_to_is_state(tmp_path):
    with old_session() as session:
        total, x = weight("total", 3), v1.placeholder(tf.float32, [3], "x")
        y = tf.cond(x[0] > 0, lambda: v1.assign_add(total, x) * 2, lambda: v1.scatter_update(total, [1], x[:1]) * 3)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
        feeds = np.float32([[1, 2, 3], [-1, 0, 0], [4, 5, 6]])
        expected = [session.run(y, {x: feed}) for feed in feeds]
    converted = yobx.to_onnx(tmp_path, outputs=[y.name])
    state = converted.initial_state["total_in"]
    for feed, want in zip(feeds, expected, strict=True):
        got, state = run(converted.proto, feed, state)
        assert_same([got], [want])
    assert converted.verify().ok


def test_a_saved_model_with_tags_a_vocabulary_and_a_loop(tmp_path):
    (tmp_path / "words.txt").write_text("oak\nelm\nash\n")
    builder = v1.saved_model.Builder(str(tmp_path / "model"))
    with old_session() as session:
        words = v1.placeholder(tf.string, [None], "Placeholder")
        lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
        ids = v1.lookup.StaticHashTable(lines, 0).lookup(words)
        sums = tf.scan(tf.add, tf.gather(weight("table", 3, 2), ids))
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        signatures = {
            "sums": v1.saved_model.predict_signature_def({"words": words}, {"sums": sums, "ids": ids}),
            "ids": v1.saved_model.predict_signature_def({"words": words}, {"ids": ids}),
        }
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(
            session, ["eval", "gpu"], signatures, assets, main_op=v1.tables_initializer()
        )
        builder.add_meta_graph(["train"])
        want = session.run([ids, sums], {words: ["ash", "elm", "yew"]})
    builder.save()
    (tmp_path / "words.txt").unlink()
    with pytest.raises(yobx.ConversionError, match=r"choose one of \['eval,gpu', 'train'\] with tag="):
        yobx.to_onnx(tmp_path / "model")
    with pytest.raises(yobx.ConversionError, match=r"choose one of \['ids', 'sums'\]"):
        yobx.to_onnx(tmp_path / "model", tag="gpu,eval")
    converted = yobx.to_onnx(tmp_path / "model", tag="gpu,eval", signature="sums")
    assert [list(names) for names in interface(converted)] == [["words"], ["ids", "sums"]]
    assert_same(run(converted.proto, texts("ash", "elm", "yew")), want)
    assert converted.verify().ok
    tail = yobx.to_onnx(tmp_path / "model", [ids.name], tag="gpu,eval", signature="sums", outputs=["sums"])
    assert_same(run(tail.proto, want[0]), want[1:])


@pytest.mark.parametrize("place", ["output", "restore", "table"])
def test_a_checkpoint_touches_no_other_file(tmp_path, place):
    (tmp_path / "words.txt").write_text("oak\n")
    with old_session() as session:
        y = v1.placeholder(tf.float32, [2], "x") * weight("scale", 2)
        write, saver = tf.io.write_file(str(tmp_path / "touched"), "text"), v1.train.Saver()
        if place == "restore":
            saver.saver_def.restore_op_name = tf.group(write, session.graph.as_graph_element("save/restore_all")).name
        if place == "table":
            lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
            y += tf.cast(v1.lookup.StaticHashTable(lines, 0).size(), tf.float32)
        with tf.control_dependencies([write] if place == "output" else []):
            tf.identity(y, "y")
        session.run(v1.global_variables_initializer())
        saver.save(session, str(tmp_path / "model"))
    with pytest.raises(yobx.UnsupportedOpsError, match="only its own variables"):
        yobx.to_onnx(tmp_path, outputs=["y"])
    assert not (tmp_path / "touched").exists()


def test_the_checkpoint_of_a_recurrent_model_that_was_being_trained(tmp_path):
    with old_session() as session:
        x, mean = v1.placeholder(tf.float32, [None, None, 4], "x"), weight("mean", 4)
        is_training = v1.placeholder_with_default(False, [], "is_training")

        def centred():
            with tf.control_dependencies([v1.assign(mean, tf.reduce_mean(x, [0, 1]))]):
                return tf.nn.dropout(x - mean, 0.5)

        steps, _ = v1.nn.dynamic_rnn(Cell("cell"), tf.cond(is_training, centred, lambda: x - mean), dtype=tf.float32)
        y = tf.identity(steps, "y")
        step = v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(y * y))
        session.run(v1.global_variables_initializer())
        session.run(step, {x: floats(2, 5, 4), is_training: True})
        v1.train.Saver().save(session, str(tmp_path / "model"))
        expected = [(feed, session.run([y], {x: feed})) for feed in (floats(2, 5, 4), floats(3, 2, 4))]
    converted = yobx.to_onnx(tmp_path, outputs=["y"])
    assert not converted.initial_state
    for feed, want in expected:
        assert_same(run(converted.proto, feed), want)
    assert converted.verify().ok
