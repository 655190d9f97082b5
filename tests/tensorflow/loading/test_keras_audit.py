"""What an untrusted Keras file may name, and what yobx infers from a Keras file: back end, dtypes and bins."""

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from typer.testing import CliRunner

import yobx
from tests.support import assert_same, floats, run
from tests.tensorflow.loading.test_keras_files import X, edit, every_keras, every_suffix, saved, sequence
from tests.tensorflow.oracle import randomised
from yobx.cli import app


def refused(path, match, **options):
    with pytest.raises(yobx.ConversionError, match=match):
        yobx.to_onnx(path, **options)


@pytest.mark.parametrize("field", ["function", "output_shape", "mask"])
@pytest.mark.parametrize("name", ["sin", "relu"])
def test_a_registered_name_reaches_no_built_in(tmp_path, field, name):
    path = saved(sequence(tf_keras, tf_keras.layers.Activation("relu")), tmp_path / "model.keras")
    function = {"module": "builtins", "class_name": "function", "config": name, "registered_name": "exec"}
    settings = {"function": "relu", "function_type": "raw", "output_shape": None, "output_shape_type": "raw"}
    settings |= {field: function, f"{field}_type": "function"}
    edit(path, lambda layer: layer.update(class_name="Lambda", config=settings))
    refused(path, "exec", custom_objects={"own>sin": tf.sin})


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("DropoutWrapper", {"dropout_fn": ["", None, None], "dropout_fn_type": "lambda"}, "Python code"),
        ("VocabularyFileCategoricalColumn", {"vocabulary_file": "words.txt"}, "from a file outside"),
        ("EmbeddingColumn", {"ckpt_to_load_from": "other"}, "from a file outside"),
        ("TensorFlowOpLayer", {"node_def": {"op": "RecordInput"}}, "runs the op 'RecordInput'"),
        ("TensorFlowOpLayer", {"node_def": {"op": "PartitionedCall"}}, "runs the op"),
        ("TensorFlowOpLayer", {"node_def": "\x12\tWriteFile"}, "runs the op"),
        ("TFOpLambda", {"function": "raw_ops.FixedUnigramCandidateSampler"}, "calls 'tf.raw_ops"),
    ],
)
def test_a_setting_is_audited_by_the_class_that_reads_it(tmp_path, kind, settings, message):
    path = saved(sequence(tf_keras, tf_keras.layers.Dense(2)), tmp_path / "model.h5")
    edit(path, lambda layer: layer.update(class_name=kind, config=settings))
    refused(path, message)


@every_suffix
@pytest.mark.parametrize("kind", ["TFSMLayer", "TorchModuleWrapper", "JaxLayer"])
def test_a_class_that_is_no_plain_layer_needs_trust(tmp_path, suffix, kind):
    path = saved(sequence(keras, keras.layers.Dense(2)), tmp_path / f"model{suffix}")
    edit(path, lambda layer: layer.update(class_name=kind))
    refused(path, f"is a {kind}.*--trust-code")


@every_keras
def test_a_subclass_reads_settings_as_its_base_does(tmp_path, k):
    class Words(k.layers.StringLookup):
        pass

    path = saved(sequence(k, Words(vocabulary=["elm"]), dtype="string"), tmp_path / "model.keras")
    edit(path, lambda layer: layer["config"].update(vocabulary=str(tmp_path / "words.txt")))
    refused(path, "from a file outside", custom_objects={"Words": Words})


@every_keras
@every_suffix
def test_a_users_own_settings_may_have_any_name(tmp_path, k, suffix):
    own = {"rate_type": "lambda", "vocabulary": "abc", "filepath": "a/b", "labels": {"class_name": "x", "module": "y"}}

    class Tagged(k.layers.Layer):
        def __init__(self, **settings):
            super().__init__(**{key: value for key, value in settings.items() if key not in own})

        def get_config(self):
            return super().get_config() | own

        def call(self, x):
            return -x

    path = saved(sequence(k, Tagged()), tmp_path / f"model{suffix}")
    assert_same(run(yobx.to_onnx(path, custom_objects={"Tagged": Tagged}).proto, X), [-X])


def saved_on_theano(model, path):
    with h5py.File(saved(randomised(model), path), "r+") as file:
        file.attrs["backend"] = "theano"
    return path


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_theano_flips_its_kernels(tmp_path, padding):
    layer = tf_keras.layers.Conv1D(1, 3, padding=padding, use_bias=False)
    path = saved_on_theano(sequence(tf_keras, sequence(tf_keras, layer, shape=(9, 1)), shape=(9, 1)), tmp_path / "m.h5")
    x = floats(1, 9, 1)
    want = np.convolve(x.ravel(), layer.kernel.numpy().ravel(), padding)
    assert_same(run(yobx.to_onnx(path).proto, x), [want[None, :, None]])


@pytest.mark.parametrize(
    "make",
    [
        lambda layers: layers.Conv2DTranspose(2, 3, 2, padding="same"),
        lambda layers: layers.UpSampling2D(interpolation="bilinear"),
    ],
)
def test_what_theano_computed_in_its_own_way_is_refused(tmp_path, make):
    refused(saved_on_theano(sequence(tf_keras, make(tf_keras.layers), shape=(8, 8, 2)), tmp_path / "m.h5"), "Theano")


def subclassed(k, function, **options):
    class Net(k.Model):
        def __init__(self, **settings):
            super().__init__(**options | settings)
            dtype = {"dtype": self.dtype}
            self.first, self.second = (getattr(k.layers, kind)(*args, **dtype) for kind, *args in function.layers)

        def call(self, x):
            return function(x, self.first, self.second)

    return Net


def using(*layers):
    return lambda function: setattr(function, "layers", layers) or function


@pytest.mark.parametrize(("k", "dtype"), [(keras, "float32"), (keras, "float64"), (tf_keras, "float32")])
def test_a_subclassed_model_that_computes_on_floats_takes_its_own_dtype(tmp_path, k, dtype):
    function = using(("Masking",), ("GRU", 3))(lambda x, mask, gru: gru(mask(x * 2 - 1)) + x[:, 0])
    model, x = subclassed(k, function, dtype=dtype)(), floats(2, 4, 3, dtype=dtype)
    want = model(x).numpy()
    converted = yobx.to_onnx(saved(model, tmp_path / "model.keras"), custom_objects={"Net": type(model)})
    assert_same(run(converted.proto, x), [want])


def ids_model():
    function = using(("Embedding", 10, 2), ("Dense", 2))(lambda x, table, dense: dense(table(keras.ops.mod(x, 10))))
    return subclassed(keras, function)


def test_a_subclassed_model_that_may_take_integers_needs_their_dtype(tmp_path):
    model, x = ids_model()(), np.int64([[16777217, 20000001]])
    want, objects = model(x).numpy(), {"Net": type(model)}
    refused(path := saved(model, tmp_path / "model.keras"), "inputs=.*--feeds", custom_objects=objects)
    assert_same(run(yobx.to_onnx(path, [x], custom_objects=objects).proto, x), [want])

    np.savez(tmp_path / "feeds.npz", x=x)
    (tmp_path / "net.py").write_text(f"from {__name__} import ids_model\nNet = ids_model()\nNet.__module__ = __name__")
    options = "-o", tmp_path / "model.onnx", "--import", tmp_path / "net.py", "--feeds", tmp_path / "feeds.npz"
    result = CliRunner().invoke(app, ["convert", str(path), *map(str, options)])
    assert result.exit_code == 0, result.output
    assert_same(run(tmp_path / "model.onnx", x.repeat(3, 0)), [want.repeat(3, 0)])


@every_suffix
def test_an_adapted_discretization_of_keras_2_keeps_its_bins(tmp_path, suffix):
    layer = tf_keras.layers.Discretization(num_bins=4)
    layer.adapt(floats(50, 3))
    model = sequence(tf_keras, sequence(tf_keras, layer))
    assert model(X).numpy().any()
    assert_same(run(yobx.to_onnx(saved(model, tmp_path / f"model{suffix}")).proto, X), [model(X).numpy()])


def test_no_output_replaces_a_vocabulary_that_a_trusted_file_names(tmp_path):
    (words := tmp_path / "words.txt").write_text("oak\nelm\n")
    model = sequence(tf_keras, tf_keras.layers.StringLookup(vocabulary=str(words)), dtype="string")
    path = saved(model, tmp_path / "model.keras")
    result = CliRunner().invoke(app, ["convert", str(path), "--trust-code", "-o", str(words)])
    assert result.exit_code == 1 and "would overwrite" in result.output, result.output
    assert words.read_text() == "oak\nelm\n"
