"""Graph models. Each case writes its file, and returns some feeds and a function that gives the right outputs."""

from functools import partial

import numpy as np
import tensorflow as tf

from tests.support import floats, ints, texts
from tests.tensorflow.loading.tfjs.support import (
    edit,
    node,
    placeholder,
    signature_of,
    without_weights,
    write_graph,
    write_model,
    write_nodes,
)
from tests.tensorflow.tf1.support import old_session, v1

IMAGES = [[floats(1, 7, 6, 3)], [floats(2, 5, 8, 3)]]
ROWS = [[floats(1, 3)], [floats(4, 3)]]
FILTERS, BIAS, ALPHA = floats(3, 2, 3, 3), floats(3), floats(1, 1, 3, seed=1)
ACTIVATIONS = {
    "Relu": tf.nn.relu,
    "Relu6": tf.nn.relu6,
    "Elu": tf.nn.elu,
    "Sigmoid": tf.sigmoid,
    "LeakyRelu": partial(tf.nn.leaky_relu, alpha=0.2),
    "Prelu": lambda x: tf.where(x < 0, x * ALPHA.ravel(), x),
}


def fused(path, op, product, weights, feeds, **attributes):
    """One node of the op with each activation, and one with none."""
    nodes = [placeholder("x", *[-1] * (feeds[0][0].ndim - 1), 3)]
    nodes += [node("plain", op, "x", "w", "b", fused_ops=["BiasAdd"], num_args=1, **attributes)]
    # TensorFlow.js has no slope for a depthwise convolution's LeakyRelu, and its converter fuses none.
    activations = {name: f for name, f in ACTIVATIONS.items() if name != "LeakyRelu" or "Depthwise" not in op}
    for name in activations:
        arguments = ["b", "alpha"] if name == "Prelu" else ["b"]
        nodes += [
            node(name, op, "x", "w", *arguments, fused_ops=["BiasAdd", name], num_args=len(arguments), **attributes)
        ]
    write_nodes(path, nodes, {"w": weights, "b": BIAS, "alpha": ALPHA.ravel()})
    return feeds, lambda x: [f(product(x, weights) + BIAS) for f in (tf.identity, *activations.values())]


def fused_convolution(path):
    product = partial(tf.nn.conv2d, strides=[2, 1], padding="SAME")
    return fused(path, "_FusedConv2D", product, FILTERS, IMAGES, strides=[1, 2, 1, 1], padding="SAME")


def fused_depthwise_convolution(path):
    product = partial(tf.nn.depthwise_conv2d, strides=[1] * 4, padding="VALID", dilations=[2, 2])
    attributes = {"strides": [1] * 4, "padding": "VALID", "dilations": [2, 2, 2, 1]}
    return fused(path, "FusedDepthwiseConv2dNative", product, FILTERS[..., :1], IMAGES, **attributes)


def fused_product(path):
    return fused(path, "_FusedMatMul", partial(tf.matmul, transpose_b=True), floats(3, 3), ROWS, transpose_b=True)


def fused_with_settings(path):
    pads = [0, 0, 1, 2, 0, 1, 0, 0]
    attributes = {"strides": [1] * 4, "padding": "EXPLICIT", "explicit_paddings": pads, "leakyrelu_alpha": 0.05}
    nodes = [
        placeholder("x", -1, -1, -1, 3),
        node("c", "_FusedConv2D", "x", "w", "b", fused_ops=["BiasAdd", "LeakyRelu"], num_args=1, **attributes),
        node("d", "FusedDepthwiseConv2dNative", "c", "v", fused_ops=["NoOp", "Relu"], strides=[1] * 4, padding="same"),
        node("y", "Prelu", "c", "alpha"),
        node("sum", "_FusedConv2D", "x", "w", "c", fused_ops=["BiasAdd"], num_args=1, **attributes),
    ]
    write_nodes(path, nodes, {"w": FILTERS, "v": FILTERS[..., :1], "b": BIAS, "alpha": ALPHA})

    def model(x):
        product = tf.nn.conv2d(x, FILTERS, 1, np.reshape(pads, [4, 2]).tolist())
        c = tf.nn.leaky_relu(product + BIAS, 0.05)
        d = tf.nn.relu(tf.nn.depthwise_conv2d(c, FILTERS[..., :1], [1] * 4, "SAME"))
        return [d, ACTIVATIONS["Prelu"](c), product + c]

    return IMAGES, model


def edited_by_another_tool(path):
    """Its attributes are stale, missing or unknown, and its signature names tensors that are gone."""
    nodes = [
        placeholder("x", -1, -1, -1, 3, dtype=1),
        node("cast", "Cast", "x", SrcT={"type": "DT_UINT8"}, DstT={"type": "DT_HALF"}),
        node("norm", "FusedBatchNormV3", "cast", "b", "b", "b", "variance", epsilon=1, made_by="hand"),
        node("pool", "MaxPool", "norm", ksize=[1, 2, 2, 1], strides=[1] * 4, padding={"s": list(b"VALID")}),
        node("skipped", "FakeQuantWithMinMaxVars", "pool", "low", "high"),
        node("both", "ConcatV2", "skipped", "pool", "axis", N=2, T={"type": "DT_HALF"}),
        node("unused", "LeakyRelu", "both", alpha=3.4028235e38),
    ]
    weights = {"b": BIAS, "variance": abs(BIAS), "axis": np.int32(-1), "low": np.float32(0), "high": np.float32(1)}
    signature = signature_of({"lost": "lost:0", "image": "x:0"}, {"y": "both:0", "gone": "gone:0"})
    write_nodes(path, nodes, weights, userDefinedMetadata={"signature": signature})

    def model(x):
        y = tf.nn.max_pool2d(tf.nn.batch_normalization(x, BIAS, abs(BIAS), BIAS, BIAS, 1), 2, 1, "VALID")
        return [tf.concat([y, y], -1)]

    return IMAGES, model


def integer_division(path):
    nodes = [placeholder("x", -1, dtype="DT_INT32"), node("quotient", "Div", "x", "n"), node("rest", "Mod", "x", "n")]
    write_nodes(path, nodes, {"n": np.int32(4)})
    return [[ints(9)], [ints(2)]], lambda x: [x // 4, x % 4]


def traced(path, function, feeds, quantization=None):
    specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype, f"x{i}") for i, x in enumerate(feeds[0])]
    graph = tf.function(function, autograph=False).get_concrete_function(*specs).graph
    signature = signature_of({x.name: x.name for x in graph.inputs}, {y.op.name: y.name for y in graph.outputs})
    write_graph(path, graph.as_graph_def(), quantization, signature=signature)
    return feeds, lambda *xs: function(*map(tf.constant, xs))


def constants_of_each_dtype(path):
    def function(x, i):
        words = tf.identity(tf.constant(["", "é", "three"]))
        spectrum = tf.math.imag(tf.complex(x[0], x[0]) * tf.constant([1 + 2j, 3j, -1], tf.complex64))
        return [tf.where([True, False, True], x, -x), tf.cast(i, tf.int64) - 7, words, spectrum]

    return traced(path, function, [[floats(2, 3), ints(2, low=0, high=3)], [floats(5, 3), ints(5, low=0, high=3)]])


def functions_with_fused_ops(path):
    weights = floats(3, 3)

    def function(x):
        def step(i, h):
            h = tf.nn.relu(tf.nn.bias_add(tf.matmul(h, weights, name="product"), BIAS, name="bias"), name="relu")
            return i + 1, h

        _, h = tf.while_loop(lambda i, *_: i < 3, step, [0, x])
        return [tf.cond(tf.reduce_sum(x) > 0, lambda: h * 2, lambda: h - 1)]

    def fuse(document):
        for body in document["modelTopology"]["library"]["function"]:
            nodes = {x["name"].rpartition("/")[2]: x for x in body["nodeDef"]}
            if "product" in nodes:
                inputs, name = [*nodes["product"]["input"], nodes["bias"]["input"][1]], nodes["relu"]["name"]
                nodes["relu"] |= node(name, "_FusedMatMul", *inputs, fused_ops=["BiasAdd", "Relu"], num_args=1)
                body["nodeDef"] = [x for x in body["nodeDef"] if x not in (nodes["product"], nodes["bias"])]
                for x in body["nodeDef"]:
                    x["input"] = [y.replace(f"{name}:activations", f"{name}:product") for y in x.get("input", [])]

    result = traced(path, function, [[abs(floats(2, 3))], [-abs(floats(1, 3))]])
    path.write_text(edit(path, fuse).read_text().replace('"while_body_', '"__inference_while_body_'))
    return result


def old_control_flow(path):
    def function(x):
        doubled = tf.cond(tf.reduce_sum(x) > 0, lambda: x * 2, lambda: x - 1)
        return [tf.identity(tf.map_fn(lambda row: tf.nn.softmax(row * BIAS), doubled), "y")]

    with old_session() as session:
        function(v1.placeholder(tf.float32, [None, 3], "x"))
    write_graph(path, session.graph_def, signature=signature_of({}, {"y": "y"}))
    return [[abs(floats(2, 3))], [-abs(floats(3, 3))]], function


def table(path, by_resource_id):
    """Both graphs have a constant called `default`."""
    dtypes = {"key_dtype": tf.string, "value_dtype": tf.int64}
    with tf.Graph().as_default() as graph:
        handle = v1.placeholder(tf.resource, [], "unknown") if by_resource_id else tf.raw_ops.HashTableV2(**dtypes)
        words = v1.placeholder(tf.string, [None], "words")
        default = tf.constant(-1, tf.int64, name="default")
        tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=words, default_value=default, name="ids")
    with tf.Graph().as_default() as initializer:
        with tf.control_dependencies([tf.no_op()]):
            handle = tf.identity(tf.raw_ops.HashTableV2(**dtypes), "copy")
        values = tf.constant([5, 7], tf.int64) + tf.constant(-1, tf.int64, name="default")
        with tf.control_dependencies(
            [tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=["a", "b"], values=values)]
        ):
            tf.identity(handle, "Identity") if by_resource_id else None
    (topology, weights), (setup, more) = (without_weights(x.as_graph_def()) for x in (graph, initializer))
    entries = {"modelInitializer": setup, "signature": signature_of({"words": "words:0"}, {"ids": "ids:0"})}
    if by_resource_id:
        entries["signature"]["inputs"]["unknown:0"] = {"name": "unknown:0", "dtype": "DT_RESOURCE", "resourceId": 12}
        entries["initializerSignature"] = {"outputs": {"Identity:0": {"name": "Identity:0", "resourceId": 12}}}
    write_model(path, topology, weights, more, **entries)
    return [[texts("b", "c", "a")], [texts("")]], lambda x: [np.array([{"a": 4, "b": 6}.get(w, -1) for w in x])]


GRAPH_CASES = {
    **{
        case.__name__: case
        for case in (
            fused_convolution,
            fused_depthwise_convolution,
            fused_product,
            fused_with_settings,
            edited_by_another_tool,
            integer_division,
            constants_of_each_dtype,
            functions_with_fused_ops,
            old_control_flow,
        )
    },
    "table_by_name": partial(table, by_resource_id=False),
    "table_by_resource_id": partial(table, by_resource_id=True),
}
