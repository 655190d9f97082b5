"""The commands in docs/installing.md, which keep another build of TensorFlow or onnxruntime."""

import json
import re
import shlex
import subprocess
import tomllib
import venv

import pytest

from tests.support import ROOT

BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/installing.md").read_text(), re.DOTALL)
COMMANDS = [shlex.split(line) for block in BLOCKS for line in block.splitlines()]
SAVE_MODELS = """
import keras, tf_keras
for k, path in ((keras, "new.keras"), (tf_keras, "old.h5")):
    k.Sequential([k.Input((3,)), k.layers.Dense(2)]).save(path)
"""


def test_the_commands_name_each_dependency():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    named = [re.sub("-[cg]pu", "", word) for command in COMMANDS for word in command if ">=" in word]
    assert sorted(named) == sorted(declared)


@pytest.mark.slow
def test_the_commands_keep_the_other_builds(tmp_path):
    """Installs the last commit, in an environment that has the two builds already."""

    def run(program, *arguments):
        command = [tmp_path / "env/bin" / program, *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    def builds():
        packages = json.loads(run("pip", "list", "--format=json"))
        return {x["name"]: x["version"] for x in packages if x["name"].startswith(("tensorflow", "onnxruntime"))}

    venv.create(tmp_path / "env", with_pip=True)
    run("pip", "install", "--no-compile", "tensorflow-cpu==2.22.*", "onnxruntime-gpu")
    before = builds()
    for command in COMMANDS:
        run(*(word.replace("/path/to/clone", f"git+{ROOT.as_uri()}") for word in command))
    assert builds() == before
    assert {name.replace("_", "-") for name in before} == {"tensorflow-cpu", "onnxruntime-gpu"}
    assert "CUDA" in run("python", "-c", "import onnxruntime; print(onnxruntime.get_available_providers())")
    run("python", "-c", SAVE_MODELS)
    for source in ("new.keras", "old.h5"):
        assert "Parity: matches the source" in run("yobx", "convert", source, "-o", "model.onnx")
