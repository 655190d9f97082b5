"""`verify` with other options than the file was converted with."""

import pytest

import yobx
from tests.tflite.networks import quantized_network
from tests.tflite.support import feed_for, single_op, tensor


def written(folder, content):
    (path := folder / "model.tflite").write_bytes(content)
    return path


@pytest.mark.parametrize(
    ("converted_with", "checked_with", "advice"),
    [(True, False, "with --dequantize, give that"), (False, True, "leave out --dequantize")],
)
def test_a_missing_or_extra_dequantize_is_named(tmp_path, converted_with, checked_with, advice):
    path = written(tmp_path, quantized_network())
    report = yobx.verify(path, yobx.to_onnx(path, dequantize=converted_with).proto, dequantize=checked_with)
    assert (report.ok, report.divergence, len(report.problems)) == (False, None, 1)
    assert advice in str(report)
    assert "%" not in str(report)


def test_a_float_model_with_a_quantised_border_is_recognised(tmp_path):
    path = written(tmp_path, content := quantized_network())
    model = yobx.to_onnx(path, dequantize="inside").proto
    assert yobx.verify(path, model, dequantize=True, feeds=[feed_for(content)]).ok
    report = yobx.verify(path, model, feeds=[feed_for(content)], atol=0)
    assert ("give that here too" in report.problems[0], report.divergence) == (True, None)


@pytest.mark.parametrize("size", [5, None])
@pytest.mark.parametrize(
    ("converted_with", "checked_with", "advice"),
    [
        (["x", "y"], [], "give --channels-first x,y"),
        (["x"], ["y"], "give --channels-first x\n"),
        (["y"], [], "give --channels-first y"),
        ([], ["x"], "leave out --channels-first"),
    ],
)
def test_a_missing_or_extra_channels_first_is_named(tmp_path, size, converted_with, checked_with, advice):
    x, y = (tensor((1, size, size, 3), name=name) for name in "xy")
    path = written(tmp_path, single_op("SIN", [x], y))
    model = yobx.to_onnx(path, channels_first=converted_with).proto
    report = yobx.verify(path, model, channels_first=checked_with, locate=False)
    assert not report.ok
    assert advice in f"{report}\n"
