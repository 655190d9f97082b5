import numpy as np
import onnx
import pytest

from tests.support import assert_same, floats, op_counts, run
from yobx.builder.onnx_io.importer import import_model


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(("scales", "resizes"), [((0.6, 0.7), 1), ((1.5, 2.0), 1), ((1.5, 0.6), 2)])
def test_an_old_nearest_resize_keeps_the_rounding_of_each_axis(scales, resizes, is_constant):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 10]>
        resize (float[1, 1, 4, 5] x, float[4] scales) => (float[1, 1, h, w] y) { y = Resize (x, scales) }
    """)
    feed = [floats(1, 1, 4, 5), np.float32([1, 1, *scales])]
    if is_constant:
        model.graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(), "scales"))
        del model.graph.input[1]
    upgraded = import_model(model).to_onnx()
    assert op_counts(upgraded)["Resize"] == (resizes if is_constant else 2)
    assert_same(run(upgraded, *feed), run(model, *feed))
