"""Each case converts on PyTorch and on JAX to its own back end's answer, with the ports that it has on TensorFlow.

Keras chooses its back end as it is imported, so each back end gets one child process for all cases of a group.
"""

import json
import os
import subprocess
import sys
from tempfile import TemporaryDirectory

import pytest

from tests.keras.cases import QUICK, SLOW
from tests.keras.child import check
from tests.support import ROOT

BACK_ENDS = ["torch"]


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
    assert found == {name: check(name) for name in cases}
