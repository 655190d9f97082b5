"""Programs that follow the released docs keep working. `examples/` has the Python blocks of those docs."""

import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

import yobx
from tests.support import assert_same, code_of, floats, run, run_code

#: The examples on pretrained models need downloads, so `tests/pretrained` runs those.
PAGES = sorted(page for page in Path(__file__).with_name("examples").iterdir() if page.name != "pretrained.md")
PASS_NAMES = """
    recurrent branches casts broadcasts sizes dilations upsampling activations normalizations squeezes layout pooling
    padding reshapes weights residuals duplicates attention
"""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_released_example_runs(page, tmp_path, monkeypatch, own_registries):
    monkeypatch.chdir(tmp_path)
    run_code(code_of(page.read_text()), tmp_path / f"released_{page.stem}.py")


def test_each_released_pass_can_be_skipped_by_its_name():
    converted = yobx.convert_tf_function(tf.nn.relu, [tf.TensorSpec([None])], skip_passes=PASS_NAMES.split())
    assert_same(run(converted.proto, floats(5)), [tf.nn.relu(floats(5))])


def test_the_front_ends_are_attributes_of_the_package():
    script = "import yobx; yobx.tensorflow.ops.shape_ops, yobx.tensorflow.converter, yobx.torch.converter, yobx.tf2onnx"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
