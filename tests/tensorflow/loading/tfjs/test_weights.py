"""The files of a TensorFlow.js model: the encodings of its weights, and shards that are missing or misplaced."""

import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import yobx
from tests.support import assert_same, floats, run
from tests.tensorflow.loading.test_bad_files import POINTER
from tests.tensorflow.loading.tfjs.support import edit, node, placeholder, stored, write_model, write_nodes
from yobx.cli import app

X, W = floats(2, 70), floats(70, seed=1)
SECOND = "group1-shard2of3.bin"


def encoded(dtype, array, **quantization):
    entry = {"name": "w", "shape": list(array.shape), "dtype": dtype}
    return entry | {"quantization": {"dtype": array.dtype.name, **quantization}}, array.tobytes()


ENCODINGS = {
    "float16": (encoded("float32", np.float16([0.1, -np.inf, np.nan, 6e-8])), np.float16([0.1, -np.inf, np.nan, 6e-8])),
    "uint8": (encoded("float32", np.uint8([0, 3, 255]), scale=0.25, min=-1), [-1, -0.25, 62.75]),
    "uint16": (encoded("float32", np.uint16([[0], [65535]]), scale=0.5, min=2), [[2], [32769.5]]),
    "int32": (encoded("int32", np.uint8([0, 1, 2, 3, 4]), scale=1.5, min=-3), [-3, -1, 0, 2, 3]),
    "scalar": (encoded("float32", np.array(3, np.uint8), scale=1, min=0.5), 3.5),
    "empty": (stored("w", np.zeros([0, 2], np.float32)), np.zeros([0, 2])),
}


def write_encoding(path, name):
    """Writes a model that adds the weight to a scalar. One byte comes first, so that the weight is not aligned."""
    nodes = [placeholder("x"), node("w", "Const"), node("cast", "Cast", "w", DstT={"type": "DT_FLOAT"})]
    topology = {"node": [*nodes, node("y", "Add", "x", "cast")], "versions": {}}
    return write_model(path, topology, [stored("flag", True)], [stored("on", True), ENCODINGS[name][0]], shard_bytes=3)


@pytest.mark.parametrize("name", ENCODINGS)
def test_an_encoding(tmp_path, name):
    converted = yobx.to_onnx(write_encoding(tmp_path / "model.json", name))
    assert_same(run(converted.proto, np.float32(0)), [np.asarray(ENCODINGS[name][1], np.float32)], rtol=0, atol=0)


@pytest.fixture
def path(tmp_path):
    return write_nodes(tmp_path / "web/net.json", [placeholder("x", -1, 70), node("y", "Mul", "x", "w")], {"w": W})


def test_a_file_as_an_editor_saves_it(path):
    path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b", ", b",\r\n"))
    path.with_name("metadata.json").write_text('{"labels": ["a"]}')
    assert_same(run(yobx.to_onnx(path.parent).proto, X), [X * W])
    shutil.copy(path, path.with_name("other.json"))
    with pytest.raises(yobx.ConversionError, match=r"choose one of .*net.json.*other.json"):
        yobx.to_onnx(path.parent)


def link_out(shard):
    shard.symlink_to(shard.rename(shard.parent.parent / "elsewhere.bin"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda shard: shard.unlink(), f"weights are missing: .*{SECOND}"),
        (lambda shard: shard.write_bytes(shard.read_bytes()[:50]), rf"fewer bytes .*{SECOND} \(50 bytes\)"),
        (lambda shard: shard.write_bytes(shard.read_bytes() + b"\r"), rf"more bytes .*{SECOND} \(102 bytes\)"),
        (lambda shard: shard.write_bytes(POINTER), f"{SECOND} is a Git LFS pointer"),
        (link_out, f"{SECOND} is part of the model, but leads outside"),
    ],
)
def test_a_bad_shard_is_named(path, damage, message):
    damage(path.with_name(SECOND))
    with pytest.raises(yobx.ConversionError, match=message):
        yobx.to_onnx(path)


@pytest.mark.parametrize("name", ["../web/{0.name}", "{0}", "file://{0}", r"..\{0.name}", "C:{0.name}"])
def test_shards_come_only_from_the_folder(path, name):
    edit(path, lambda document: document["weightsManifest"][0]["paths"].append(name.format(path.with_name(SECOND))))
    with pytest.raises(yobx.ConversionError, match="only the files in its own folder"):
        yobx.to_onnx(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": [1 << 40, 1 << 40]}, "fewer bytes"),
        ({"shape": [1 << 60], "dtype": "string"}, "fewer bytes"),
        ({"shape": [-70]}, r"has the shape \[-70\]"),
        ({"dtype": "object"}, "stored as 'object'"),
        ({"quantization": {"dtype": "uint8"}}, "damaged"),
    ],
)
def test_a_bad_manifest(path, change, message):
    edit(path, lambda document: document["weightsManifest"][0]["weights"][0].update(change))
    with pytest.raises(yobx.ConversionError, match=message):
        yobx.to_onnx(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"modelTopology": {"node": [', "cut short or damaged"),
        ('{"modelTopology": 3}', "cut short or damaged"),
        ('{"modelTopology": null, "weightsManifest": []}', "only the weights"),
        ('[{"weights": [], "paths": []}]', "only the weights"),
    ],
)
def test_json_without_a_model(path, text, message):
    path.write_text(text)
    with pytest.raises(yobx.ConversionError, match=message):
        yobx.to_onnx(path)


def test_no_output_replaces_a_shard(path):
    before = (shard := path.with_name(SECOND)).read_bytes()
    result = CliRunner().invoke(app, ["convert", str(path), "-o", str(shard)], catch_exceptions=False)
    assert "would overwrite the source" in result.stderr
    with pytest.raises(yobx.ConversionError, match="would overwrite the source"):
        yobx.to_onnx(path).save(shard)
    assert shard.read_bytes() == before
