import numpy as np
import onnx
import pytest
import tensorflow as tf

import yobx
from tests.support import assert_same, floats, op_counts, run
from tests.tensorflow.oracle import Case, check, every_way, unary
from yobx.parity.engines.engine import Engine

Q = tf.quantization
#: Many values lie half way between two levels.
VALUES = [np.r_[floats(3000), np.arange(-600, 600) / 512].astype(np.float32).reshape(-1, 3), floats(1, 3)]
RANGES = ((-1.0, 1.0), (0.1, 1.9), (-1.7, -0.2), (0.0, 255 / 256), (-0.7, 0.9))


def there_and_back(x):
    return (
        Q.quantize_and_dequantize_v2(x, 0.0, 0.0),
        Q.quantize_and_dequantize_v2(x, -1.0, 0.7, range_given=True, round_mode="HALF_UP", narrow_range=True),
        Q.quantize_and_dequantize_v2(x, 0.0, 255 / 256, signed_input=False, range_given=True),
        Q.quantize_and_dequantize_v2(x, [0.0] * 3, [0.0] * 3, num_bits=4, axis=1),
        tf.raw_ops.QuantizeAndDequantizeV3(input=x, input_min=-1.0, input_max=1.0, num_bits=5),
    )


test_quantisation = every_way(
    {
        "fixed": unary(
            lambda x: [
                Q.fake_quant_with_min_max_args(x, *limits, *more)
                for limits in RANGES
                for more in ((8, False), (4, True))
            ],
            *VALUES,
        ),
        "learned": Case(
            Q.fake_quant_with_min_max_vars, [[VALUES[0], *np.float32(limits)] for limits in (*RANGES, (0, 0))]
        ),
        "per_channel": Case(
            Q.fake_quant_with_min_max_vars_per_channel,
            [[x, *np.float32(RANGES[i : i + 3]).T] for x in VALUES for i in (0, 2)],
        ),
        "there_and_back": unary(there_and_back, *VALUES),
    }
)

KERNEL, DEPTHWISE, DENSE = floats(3, 3, 2, 4) / 2, floats(3, 3, 4, 2) / 2, floats(8, 3) / 2
IMAGES = floats(2, 6, 6, 2), floats(1, 5, 7, 2)


def network(x, quantize_data=lambda x, *limits: x, quantize_weights=lambda w: w):
    x = tf.nn.conv2d(quantize_data(x, -1.913, 2.071), quantize_weights(KERNEL), 1, "SAME") + floats(4)
    x = tf.nn.depthwise_conv2d(quantize_data(tf.nn.relu6(x), 0.0, 6.0), quantize_weights(DEPTHWISE), [1] * 4, "SAME")
    x = tf.reduce_max(quantize_data(x, -6.0, 6.0), [1, 2])
    return quantize_data(x @ quantize_weights(DENSE), -9.0, 9.0)


def by_channel(weights):
    limits = np.abs(weights).reshape(-1, weights.shape[-1]).max(0)
    return Q.fake_quant_with_min_max_vars_per_channel(weights, -limits, limits, narrow_range=True)


def quantized_network(x):
    return network(x, Q.fake_quant_with_min_max_vars, by_channel)


def test_a_network_gets_pairs_next_to_its_layers_and_no_further_transpose():
    proto = check(unary(quantized_network, *IMAGES)).proto
    counts, producers = op_counts(proto), {node.output[0]: node.op_type for node in proto.graph.node}
    assert (counts["QuantizeLinear"], counts["DequantizeLinear"], counts["Floor"]) == (4, 7, 0)
    assert counts["Transpose"] == op_counts(check(unary(network, *IMAGES)).proto)["Transpose"]
    for node in proto.graph.node:
        if node.op_type == "Conv":
            assert [producers[name] for name in node.input[:2]] == ["DequantizeLinear"] * 2


def test_pixels_on_ties_get_tensorflows_levels():
    pixels = np.arange(256, dtype=np.float32).reshape(1, 8, 16, 2)
    low, high = np.float32([-1, -0.5]), np.float32([1, 2])

    def source(x):
        saturated = tf.nn.relu6(tf.nn.conv2d(x, np.abs(KERNEL), 1, "SAME"))
        return (
            Q.fake_quant_with_min_max_args(x, 0, 510),
            Q.fake_quant_with_min_max_args(x / 127.5 - 1, -1, 1),
            Q.fake_quant_with_min_max_args(-saturated, -12, 0),
            Q.fake_quant_with_min_max_vars_per_channel(tf.nn.max_pool2d(x / 127.5 - 1, 1, 1, "SAME"), low, high),
        )

    assert op_counts(check(unary(source, pixels, pixels[:, :3])).proto)["DequantizeLinear"] == 4


def test_each_kernel_decides_ties_in_its_own_way():
    def source(x):
        levels = Q.fake_quant_with_min_max_vars(x, -2.0, 2.0)
        return [
            quantize(y, limits[0], limits[1])
            for y, limits in ((levels, (-4.0, 4.0)), (x, (0.0, 2.0)))
            for quantize in (
                Q.fake_quant_with_min_max_args,
                Q.fake_quant_with_min_max_vars,
                lambda y, low, high: Q.fake_quant_with_min_max_vars_per_channel(y, [low], [high]),
            )
        ]

    pixels = np.arange(-510, 511, dtype=np.float32)[:, None] / 255
    check(unary(source, pixels, pixels[:9]))


def residual_network(x, bits=4):
    """Its ranges are in simple ratios, so that the depthwise sums, the addition and the averages land on ties."""
    x = Q.fake_quant_with_min_max_vars(x * 2, 0.0, 6.0, bits)
    weights = Q.fake_quant_with_min_max_vars(DEPTHWISE[:, :, :2, :1], -1.0, 1.0, bits, narrow_range=True)
    y = Q.fake_quant_with_min_max_vars(tf.nn.depthwise_conv2d(x, weights, [1] * 4, "SAME"), -6.0, 6.0, bits)
    x = Q.fake_quant_with_min_max_vars(x + y, -6.0, 12.0, bits)
    return Q.fake_quant_with_min_max_vars(tf.nn.avg_pool2d(x, 2, 2, "SAME"), -6.0, 12.0, bits)


def test_verify_excuses_ties_in_sums_of_levels_and_no_other_range():
    x = floats(2, 16, 16, 2)
    proto = yobx.to_onnx(residual_network, [tf.TensorSpec(x.shape)]).proto
    assert op_counts(proto)["Floor"] >= 3
    convolution = next(node for node in proto.graph.node if node.op_type == "Conv")
    convolution.input.append("bias")  # It stands for another order of summation.
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([-1e-6, 1e-6]), "bias"))
    assert not np.array_equal(run(proto, x)[0], residual_network(x))
    assert yobx.verify(residual_network, proto, feeds=[[x]]).ok
    proto.graph.initializer[-1].CopyFrom(onnx.numpy_helper.from_array(np.float32([-0.1, 0.1]), "bias"))
    assert not yobx.verify(residual_network, proto, feeds=[[x]], locate=False).ok


def test_verify_does_not_excuse_another_rounding_of_levels():
    def requantize(quantize):
        return lambda x: quantize(Q.fake_quant_with_min_max_args(x, -2.0, 2.0), -4.0, 4.0)

    x = floats(4000)
    proto = yobx.to_onnx(requantize(Q.fake_quant_with_min_max_args), [tf.TensorSpec(x.shape)]).proto
    assert not yobx.verify(requantize(Q.fake_quant_with_min_max_vars), proto, feeds=[[x]], locate=False).ok


@pytest.mark.slow
@pytest.mark.parametrize("bits", [4, 8])
def test_openvino_may_decide_ties_in_its_own_way(bits):
    if not Engine("openvino").is_installed:
        pytest.skip("OpenVINO is not installed")
    x = floats(8, 32, 32, 2)
    converted = yobx.to_onnx(lambda x: residual_network(x, bits), [tf.TensorSpec(x.shape)], target="openvino")
    assert converted.verify([[x]]).ok
    assert not yobx.verify(
        lambda x: residual_network(x * 1.01, bits), converted.proto, feeds=[[x]], engine="openvino"
    ).ok


@pytest.mark.slow
@pytest.mark.parametrize("target", ["portable", "openvino", "opencv", "tract", "tensorrt"])
def test_each_target_gives_the_answer(target, tmp_path):
    engine = Engine(target) if target in ("openvino", "opencv", "tract") else Engine()
    if not engine.is_installed:
        pytest.skip(f"{engine} is not installed")
    x = IMAGES[0]
    yobx.to_onnx(quantized_network, [tf.TensorSpec(x.shape, name="x")], target=target).save(tmp_path / "model.onnx")
    assert_same(engine.open_file(tmp_path / "model.onnx")({"x": x}, None), [quantized_network(x).numpy()], atol=1e-5)


@pytest.mark.slow
def test_verify_excuses_a_value_within_rounding_of_a_boundary_and_no_other_range():
    def source(x, high=2.071):
        y = Q.fake_quant_with_min_max_vars(x, -1.913, high)
        return Q.fake_quant_with_min_max_vars(y @ floats(100, 30), -40.3, 41.7)

    x = floats(40, 100)
    x[0] = (np.arange(-50, 50, dtype=np.float32) + 0.5) * np.float32((2.071 + 1.913) / 255)
    proto = yobx.to_onnx(source, [tf.TensorSpec([None, 100])]).proto
    assert not np.array_equal(run(proto, x)[0], source(x))
    assert yobx.verify(source, proto, feeds=[[x]]).ok
    assert not yobx.verify(lambda x: source(x, 2.073), proto, feeds=[[x]]).ok
