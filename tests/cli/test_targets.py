"""`--target`, `--engine` and `--metadata` on the commands."""

import re

import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers
from typer.testing import CliRunner

import yobx
from tests.support import assert_same, floats, nested_op_counts, run
from tests.tensorflow.oracle import chain
from yobx.cli import app
from yobx.tf2onnx import command, convert

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def invoke(line, *more, status=0):
    result = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def metadata(model):
    return {entry.key: entry.value for entry in model.metadata_props}


def test_convert_checks_in_the_targets_runtime_and_says_so():
    chain((4,), layers.Dense(3, "tanh")).save("m.keras")
    output = invoke("convert m.keras -o m.onnx --target opencv --metadata labels=a=b,猫 --metadata empty=")
    for part in ("opset 17", "right for finite inputs that are not empty", "checked in OpenCV"):
        assert part in output
    assert metadata(onnx.load("m.onnx")) == {"yobx.target": "opencv", "labels": "a=b,猫", "empty": ""}
    assert "checked in tract" in invoke("verify m.keras m.onnx --engine tract")
    assert "choose one of onnxruntime, portable" in invoke("convert m.keras -o n.onnx --target abacus", status=1)
    assert "give a key and its value" in invoke("convert m.keras -o n.onnx --metadata labels", status=2)


def test_optimize_takes_the_guards_out_of_a_default_file():
    model = chain((3, 2), layers.LSTM(4))
    yobx.to_onnx(model, metadata={"version": "1", "labels": "a"}).save("in.onnx")
    assert "right for finite inputs" in invoke("optimize in.onnx -o out.onnx --target portable --metadata version=2")
    optimized = onnx.load("out.onnx")
    assert {"If", "IsNaN", "Pad"}.isdisjoint(nested_op_counts(optimized))
    assert optimized.opset_import[0].version == 17
    assert metadata(optimized) == {"version": "2", "labels": "a", "yobx.target": "portable"}
    for x in (floats(1, 3, 2), floats(4, 3, 2)):
        assert_same(run(optimized, x), [model(x)])


def test_inspect_says_which_targets_a_model_fits():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(tf.constant([5, 9], tf.int64), [1.0, 2.0]), 0)
    yobx.to_onnx(table.lookup, [tf.TensorSpec([None], tf.int64)]).save("numbers.onnx")
    output = invoke("inspect numbers.onnx")
    assert "  onnxruntime: fits\n" in output
    assert re.search(r"opencv: fits only after `yobx optimize --target opencv`\n.*LabelEncoder", output)
    chain((1,), layers.StringLookup(vocabulary=["a", "b"], name="words"), dtype="string").save("words.keras")
    output = invoke("inspect words.keras")
    assert "  portable: fits\n" in output
    assert re.search(r"tensorrt: does not fit\n(    .*\n)*? +at .*words/", output)
    assert "Does not convert" in invoke("inspect words.keras --target tract")


def test_the_route_of_tf2onnx_takes_its_tensorrt_target(capsys):
    (model := chain((4,), layers.Dense(3))).save("m.keras")
    command.main(["--keras", "m.keras", "--output", "m.onnx", "--target", "tensorrt"])
    assert "TensorRT, but not run in it" in capsys.readouterr().out
    with pytest.warns(UserWarning) as caught:
        proto, _ = convert.from_keras(model, target=["rs6", "tensorrt"])
    assert metadata(proto) == metadata(onnx.load("m.onnx")) == {"yobx.target": "tensorrt"}
    assert "ignores the target rs6" in str(caught[0].message)


def test_metadata_that_is_no_text_is_stored_as_json():
    converted = yobx.to_onnx(tf.abs, [tf.TensorSpec([2])], metadata={"labels": np.array(["cat", "猫"]), "version": 3})
    converted.save("m.onnx")
    assert metadata(onnx.load("m.onnx")) == metadata(converted.proto) == {"labels": '["cat", "猫"]', "version": "3"}


@pytest.mark.parametrize("given", [["a"], {1: "a"}, {"": "a"}, {"yobx.target": "a"}, {"a": object()}, {"a": "\udc80"}])
def test_bad_metadata_is_refused(given):
    with pytest.raises(yobx.ConversionError, match="metadata"):
        yobx.to_onnx(tf.abs, [tf.TensorSpec([2])], metadata=given)
