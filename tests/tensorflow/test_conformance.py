"""Files are valid by ONNX's specification, also where onnxruntime is more lenient."""

import numpy as np
import pytest
import tensorflow as tf
from onnx import parser

from tests.support import floats, run, run_by_specification
from tests.tensorflow.oracle import WAYS, Case, unary
from yobx.parity.engines.reference.rules import SpecificationError

REPEATED = [[np.int32([0, 1, 0]), floats(3)], [np.int32([1, 1, 0, 2, 1]), floats(5)]]
CASES = {
    "empty batch": unary(lambda x: tf.reshape(x, [tf.shape(x)[0], -1]), floats(2, 3, 5), floats(0, 2, 5)),
    "empty heads": unary(lambda x: tf.reshape(x, [tf.shape(x)[0], -1, 2]), floats(2, 3, 4), floats(0, 5, 4)),
    "shape from data": Case(tf.reshape, [[floats(2, 3), np.int32([3, -1])], [floats(0, 3), np.int32([0, -1])]]),
    "k of 0": Case(
        tf.math.top_k, [[floats(2, 5), np.int32(2)], [floats(3, 4), np.int32(0)], [floats(1, 0), np.int32(0)]]
    ),
    "empty sort": unary(tf.sort, floats(4), floats(0)),
    "stitch": Case(lambda i, x: tf.dynamic_stitch([i], [x]), REPEATED),
    "update": Case(lambda i, x: tf.tensor_scatter_nd_update(tf.zeros(3), i[:, None], x), REPEATED),
}


@pytest.mark.parametrize("way", ["dynamic", "reference_engine"])
@pytest.mark.parametrize("name", CASES)
def test_a_file_needs_no_leniency(name, way):
    WAYS[way](CASES[name])


@pytest.mark.parametrize(
    ("node", "x", "numbers"),
    [
        ("y = Reshape<allowzero = 1>(x, n)", floats(0), [0, -1]),
        ("y, places = TopK(x, n)", floats(3), [0]),
        ("y = ScatterElements(x, n, x)", floats(2), [1, 1]),
    ],
)
def test_the_reference_engine_rejects_what_onnxruntime_lets_pass(node, x, numbers):
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 20]> g (float[a] x, int64[b] n) => (y) {{ {node} }}'
    )
    model.graph.output[0].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    run(model, x, np.int64(numbers))
    with pytest.raises(SpecificationError):
        run_by_specification(model, x, np.int64(numbers))
