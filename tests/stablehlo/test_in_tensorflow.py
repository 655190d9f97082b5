"""XlaCallModule, among ordinary TensorFlow ops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import jax2tf

import yobx
from tests.support import assert_same, floats, run

SPEC = tf.TensorSpec([None, 3], name="x")


class Exported(tf.Module):
    """Like Keras's export, it assigns every variable, whether or not JAX has changed it."""

    def __init__(self):
        self.kernel, self.total = tf.Variable(floats(3, 3), name="kernel"), tf.Variable(floats(3), name="total")

    @tf.function(input_signature=[SPEC], autograph=False)
    def __call__(self, x):
        def step(kernel, total, x):
            with jax.named_scope("dense"):
                return jnp.sin(x @ kernel) + total, kernel, total + x.sum(0)

        call = jax2tf.convert(
            step, polymorphic_shapes=[None, None, "b, 3"], native_serialization_platforms=["tpu", "cpu"]
        )
        y, kernel, total = call(self.kernel, self.total, tf.nn.relu(x))
        self.kernel.assign(kernel)
        self.total.assign(total)
        return tf.tanh(y)


def test_a_saved_model(tmp_path):
    tf.saved_model.save(model := Exported(), str(tmp_path))
    converted = yobx.to_onnx(tmp_path)
    assert list(converted.initial_state) == ["total_in"]
    for x in (floats(1, 3), floats(4, 3)):
        assert_same(run(converted.proto, x, model.total.numpy()), [model(x).numpy(), model.total.numpy()])
    assert converted.verify(locate=True).ok


def test_the_diagnosis_goes_inside_the_module():
    wrong = {"sine": lambda g, sts, outputs, op: g.op.Cos(sts[op.inputs[0].name])}
    model = Exported()
    found = yobx.to_onnx(model.__call__, extra_converters=wrong).verify([floats(2, 3)]).divergence
    assert (found.op_type, found.path) == ("sine", "dense/sin")
    assert found.line.startswith("test_in_tensorflow.py:")


@pytest.mark.parametrize(("target", "reason"), [("my_kernel", "does not know"), ("xla_python_cpu_callback", "Python")])
def test_a_custom_call_is_refused_before_the_model_is_loaded(target, reason, tmp_path, monkeypatch):
    def unused(x):
        return jax.ffi.ffi_call(target, x, has_side_effect=target == "my_kernel")(x)

    call = jax2tf.convert(
        unused,
        with_gradient=False,
        native_serialization_disabled_checks=[jax2tf.DisabledSafetyCheck.custom_call(target)],
    )
    function = tf.function(call, autograph=False).get_concrete_function(tf.TensorSpec([2], np.float32))
    tf.saved_model.save(tf.Module(), str(tmp_path), function)
    monkeypatch.setattr(tf.saved_model, "load", None)
    with pytest.raises(yobx.UnsupportedOpsError, match=f"{target}.*{reason}"):
        yobx.to_onnx(tmp_path)
