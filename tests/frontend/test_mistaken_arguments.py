import json

import pytest

import yobx
from tests.tflite.support import single_op, tensor


def test_a_shard_points_to_its_model(tmp_path):
    (tmp_path / "group1-shard1of1").write_bytes(b"\x0a" * 16)
    (tmp_path / "broken.json").write_text('{"modelTopology"')
    (tmp_path / "model.json").write_text(json.dumps({"weightsManifest": [{"paths": ["group1-shard1of1"]}]}))
    with pytest.raises(yobx.ConversionError, match=r"give \S+model\.json as the source"):
        yobx.to_onnx(tmp_path / "group1-shard1of1")


def test_swapped_arguments_and_a_shape_of_another_rank(tmp_path):
    (source := tmp_path / "m.tflite").write_bytes(single_op("NEG", [tensor((1, 2), name="x")], tensor((1, 2))))
    yobx.to_onnx(source).save(model := tmp_path / "m.onnx")
    with pytest.raises(yobx.ConversionError, match="swapped"):
        yobx.verify(model, source)
    with pytest.raises(yobx.ConversionError, match="'x' has 2 axes, and the shape that is given for it has 3"):
        yobx.to_onnx(source, dynamic_shapes={"x": [1, 2, 3]})
