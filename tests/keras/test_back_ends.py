"""Each case converts on PyTorch and on JAX to its own back end's answer, with the ports that it has on TensorFlow.

Keras chooses its back end as it is imported, so each back end gets one child process for all cases of a group.
"""

import json
import os
import subprocess
import sys
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from tests.keras.cases import QUICK, SLOW
from tests.keras.child import check
from tests.support import ROOT, assert_same, floats, run

BACK_ENDS = ["torch", "jax"]


def reports(backend, *names):
    with TemporaryDirectory() as folder:
        environment = os.environ | {"KERAS_BACKEND": backend, "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-m", "tests.keras.child", "report.json", *names]
        subprocess.run(command, cwd=folder, env=environment, check=True)
        with open(f"{folder}/report.json") as file:
            return json.load(file)


@pytest.mark.parametrize(
    "cases", [pytest.param(QUICK, id="quick"), pytest.param(SLOW, id="all", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("backend", BACK_ENDS)
def test_cases(backend, cases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = reports(backend, *cases)
    failures = [f"{name}: {report}" for name, report in found.items() if isinstance(report, str)]
    assert not failures, "\n".join(failures)
    found = {name: report for name, report in found.items() if report is not None}
    assert found == {name: check(name) for name in found}


OWN_LAYER = """
import keras, {module} as own

class Wave(keras.Layer):
    def call(self, x):
        return own.sin(x)

if __name__ == "__main__":
    keras.Sequential([keras.Input((None, 2), name="x"), Wave()]).save("model.keras")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "module"), [("torch", "torch"), ("jax", "jax.numpy")])
def test_the_commands_run_the_users_code_on_the_back_end_in_keras_json(backend, module, tmp_path):
    def python(*arguments):
        environment = {key: value for key, value in os.environ.items() if key != "KERAS_BACKEND"}
        environment |= {"KERAS_HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    (tmp_path / "keras.json").write_text(json.dumps({"backend": backend}))
    (tmp_path / "wave_layer.py").write_text(OWN_LAYER.format(module=module))
    python("wave_layer.py")
    source = "model.keras", "--import", "wave_layer.py"
    assert "matches the source" in python("-m", "yobx", "convert", *source, "-o", "model.onnx")
    assert "matches the source" in python("-m", "yobx", "verify", *source, "model.onnx")
    assert "[batch, x_dim1, 2]" in python("-m", "yobx", "inspect", *source)
    assert_same(run(tmp_path / "model.onnx", x := floats(3, 4, 2)), [np.sin(x)])


@pytest.mark.slow
def test_a_back_end_that_cannot_trace_is_named(tmp_path):
    script = "import keras, yobx; yobx.to_onnx(keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]))"
    environment = os.environ | {"KERAS_BACKEND": "numpy", "PYTHONPATH": str(ROOT)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "Keras is on its numpy back end" in result.stderr
    assert "KERAS_BACKEND=tensorflow" in result.stderr
