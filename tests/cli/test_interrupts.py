import signal
import subprocess
import sys

import pytest

SCRIPT = """
import runpy, signal, sys

def interrupt(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
runpy.run_module(sys.argv.pop(), run_name="__main__")
"""


@pytest.mark.parametrize("module", ["yobx", "yobx.tf2onnx", "yobx.tf2onnx.convert"])
def test_ctrl_c_during_the_imports_prints_nothing(module):
    result = subprocess.run([sys.executable, "-c", SCRIPT, "ops", module], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (-signal.SIGINT, "")
