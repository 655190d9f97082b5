import numpy as np
import onnx
import onnxruntime
import pytest

import yobx
from tests.support import ints, op_counts, run
from tests.tflite.networks import quantized_network
from tests.tflite.support import LiteRT, check, constant, convert, feed_for, options, single_op, tensor


@pytest.mark.parametrize("type", ["INT8", "UINT8"])
def test_onnxruntime_fuses_every_layer_and_the_border_keeps_its_dtype(type, tmp_path):
    model = check(quantized_network(type), steps=3).proto
    dtypes = {
        onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type)
        for x in (*model.graph.input, *model.graph.output)
    }
    assert dtypes == {np.dtype(type.lower())}
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath = str(tmp_path / "fused.onnx")
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(model.SerializeToString(), settings)
    counts = op_counts(onnx.load(tmp_path / "fused.onnx"))
    assert (counts["QLinearConv"], counts["QGemm"], counts["QLinearAdd"]) == (3, 1, 1)
    assert not counts["DequantizeLinear"]


def test_products_of_large_levels_do_not_saturate():
    weights = constant(np.full((4, 64), 127, np.int8), scale=0.01)
    content = single_op(
        "FULLY_CONNECTED", [tensor((2, 64), "INT8", 0.1, -128), weights, None], tensor((2, 4), "INT8", 20)
    )
    check(content, [np.full((2, 64), 127, np.int8)], steps=0)


@pytest.mark.parametrize("target", ["portable", "opencv"])
def test_other_targets(target):
    check(quantized_network(), steps=3, target=target, verify_in_runtime=False)


def test_tensorrt_takes_a_float_border_and_names_the_way_round_an_int8_one():
    assert (
        convert(quantized_network(float_border=True), target="tensorrt")
        .verify([feed_for(quantized_network(float_border=True))])
        .ok
    )
    with pytest.raises(yobx.UnsupportedOpsError, match="dequantize=True"):
        convert(quantized_network(), target="tensorrt")


@pytest.mark.parametrize("type", ["INT8", "UINT8"])
def test_dequantize_gives_the_float_model_with_its_hidden_relu(type):
    content = quantized_network(type)
    converted = convert(content, dequantize=True)
    assert not op_counts(converted.proto).keys() & {"QuantizeLinear", "DequantizeLinear", "Round"}
    shift, (levels,) = 0 if type == "INT8" else 128, feed_for(content, 20)
    x = ((levels.astype(np.float32) - shift + 3) * 0.02).astype(np.float32)
    want = (LiteRT(content)(levels)[0].astype(np.float32) - shift - 5) * 0.03
    assert want.std() > 1
    np.testing.assert_allclose(run(converted.proto, x)[0], want, atol=4 * 0.03)
    assert converted.verify([x]).ok


def test_dequantize_refuses_an_op_on_levels_and_other_sources():
    content = single_op("CAST", [tensor((2,), "UINT8", 0.5, 3)], tensor((2,)), options("Cast"))
    check(content, [ints(2, low=0, high=256, dtype=np.uint8)])
    with pytest.raises(yobx.ConversionError, match="levels themselves"):
        convert(content, dequantize=True)
    with pytest.raises(yobx.ConversionError, match="only with a TFLite file"):
        yobx.to_onnx(abs, dequantize=True)
