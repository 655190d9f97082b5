"""An architecture in JSON with its weights."""

import json
import shutil
from pathlib import Path

import keras
import pytest
import tf_keras
from typer.testing import CliRunner

import yobx
from tests.support import assert_same, run
from tests.tensorflow.loading.test_keras_audit import refused
from tests.tensorflow.loading.test_keras_files import X, every_keras, saved, sequence
from tests.tensorflow.oracle import randomised
from yobx.cli import app
from yobx.frontend.identification import identify
from yobx.frontend.keras_pairs import architectures_for, read_architecture, weights_for

pytestmark = pytest.mark.usefixtures("in_empty_folder")
ARCHITECTURE = {"class_name": "Sequential", "config": {"layers": [{"class_name": "Dense", "config": {"name": "é"}}]}}
TEXT = json.dumps(ARCHITECTURE, indent=1, ensure_ascii=False)


def network(k, *sizes):
    return randomised(sequence(k, *(k.layers.Dense(size, "tanh") for size in sizes)))


def save_pair(model, architecture="net.json", weights="net.weights.h5"):
    Path(architecture).write_text(model.to_json())
    model.save_weights(weights)
    return model


def command(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.mark.parametrize(
    ("k", "weights"), [(keras, "net.weights.h5"), (tf_keras, "net_weights.h5"), (tf_keras, "net.weights.h5")]
)
def test_either_file_converts(k, weights):
    model = save_pair(network(k, 4, 2), weights=weights)
    for source in ("net.json", weights):
        assert_same(run(yobx.to_onnx(source).proto, X), [model(X).numpy()])


def test_the_option_chooses_the_weights():
    save_pair(network(keras, 2))
    best = sequence(keras, keras.layers.Dense(2, "tanh"))
    saved(best, Path("best.h5")).rename("best.bin")
    assert command("convert", "net.json", "--weights", "best.bin", "-o", "best.onnx").exit_code == 0
    assert_same(run("best.onnx", X), [best(X).numpy()])
    assert command("verify", "net.json", "best.onnx", "--weights", "best.bin").exit_code == 0
    assert not yobx.verify("net.json", "best.onnx", locate=False).ok
    assert "Parameters: 8" in command("inspect", "net.json", "--weights", "best.bin").output


def test_other_sources_refuse_the_option():
    model = save_pair(network(keras, 2))
    for source in (model, saved(model, Path("whole.keras"))):
        refused(source, "goes only with the JSON", weights="net.weights.h5")
    refused("net.json", "not an HDF5 file of Keras weights", weights="whole.keras")
    refused("net.json", "absent.h5 does not exist", weights="absent.h5")


@pytest.mark.parametrize(
    ("files", "given", "want"),
    [
        ("model.json weights.h5", "weights.h5", "model.json"),
        ("model.json epoch-07.hdf5", "epoch-07.hdf5", "model.json"),
        ("model.json epoch-07.hdf5", "model.json", "epoch-07.hdf5"),
        ("model.json a.json a_weights.h5", "a_weights.h5", "a.json"),
        ("model.json a.json a_weights.h5", "model.json", ""),
        ("a.json b.json A.weights.H5 b.h5", "a.json", "A.weights.H5"),
        ("vgg_architecture.json weights_vgg.h5 other.h5", "vgg_architecture.json", "weights_vgg.h5"),
        ("a.json weights.h5 ._weights.h5", "a.json", "weights.h5"),
        ("a.json b_weights.h5", "b_weights.h5", ""),
        ("a.json b.json weights.h5", "weights.h5", "a.json b.json"),
        ("a.json b.json weights.h5", "a.json", ""),
        ("model.json 1.h5 2.h5", "model.json", "1.h5 2.h5"),
    ],
)
def test_files_pair_by_name(files, given, want):
    for name in files.split():
        Path(name).write_text(TEXT, "utf-8")
    Path("labels.json").write_text('{"0": {"class_name": "cat"}}')
    found = (weights_for if given.endswith(".json") else architectures_for)(Path(given))
    assert found == list(map(Path, want.split()))


def test_a_choice_is_left_to_the_user():
    save_pair(network(keras, 2), "model.json", "1.weights.h5")
    shutil.copy("1.weights.h5", "2.weights.h5")
    refused("model.json", r"any of 1.weights.h5, 2.weights.h5: .*--weights")
    shutil.copy("model.json", "other.json")
    refused("1.weights.h5", r"any of model.json, other.json: .*--weights")


def test_the_whole_model_beside_them_is_no_rival():
    saved(save_pair(network(keras, 2)), Path("net.h5"))
    assert identify("net.json").weights == Path("net.weights.h5")


@pytest.mark.parametrize(
    "content",
    [TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), TEXT.replace("\n", "\r\n").encode(), json.dumps(TEXT).encode()],
    ids=["mark", "utf-16", "crlf", "twice"],
)
def test_json_as_people_save_it(content):
    Path("net.json").write_bytes(content)
    assert read_architecture(Path("net.json")) == ARCHITECTURE


@every_keras
def test_the_result_of_get_config(k):
    model = save_pair(network(k, 2))
    Path("net.json").write_text(json.dumps(model.get_config()))
    assert_same(run(yobx.to_onnx("net.json").proto, X), [model(X).numpy()])


def test_other_json_is_no_architecture():
    save_pair(network(keras, 2), "model.json", "model.weights.h5")
    text = Path("model.json").read_text()
    Path("model.json").write_text(f'{{"format": "layers-model", "modelTopology": {text}}}')
    refused("model.json", "the weights that model.json lists do not fit")
    refused("model.weights.h5", "no architecture for them")
    Path("model.json").write_text(text[:-9])
    refused("model.json", "cut short")


@pytest.mark.parametrize(("k", "weights"), [(keras, "net.weights.h5"), (tf_keras, "net.h5")])
@pytest.mark.parametrize("sizes", [(3,), (3, 3, 3), (3, 2)], ids=["fewer", "more", "other"])
def test_weights_that_do_not_fit(k, weights, sizes):
    save_pair(network(k, *sizes), weights=weights)
    Path("net.json").write_text(network(k, 3, 3).to_json())
    refused("net.json", "do not fit the architecture in net.json.*--weights")


@every_keras
def test_code_in_an_architecture_needs_trust(k):
    save_pair(sequence(k, k.layers.Lambda(lambda x: x * 2, name="twice"), k.layers.Dense(1, kernel_initializer="ones")))
    refused("net.weights.h5", "'twice' holds Python code.*--trust-code")
    assert_same(run(yobx.to_onnx("net.json", trust_code=True).proto, X), [2 * X.sum(1, keepdims=True)])


def test_found_weights_come_from_the_same_folder():
    Path("inner").mkdir()
    save_pair(network(keras, 2), "inner/net.json")
    Path("inner/net.h5").symlink_to("../net.weights.h5")
    refused("inner/net.json", "leads outside its folder")


@pytest.mark.parametrize(("source", "output"), [("net.json", "net.weights.h5"), ("net.weights.h5", "net.json")])
def test_no_output_replaces_either_file(source, output):
    save_pair(network(keras, 2))
    before = Path(output).read_bytes()
    assert "would overwrite" in command("convert", source, "-o", output).stderr
    with pytest.raises(yobx.ConversionError, match="would overwrite"):
        yobx.to_onnx(source).save(output)
    assert Path(output).read_bytes() == before
