"""The project as a newcomer meets it: the example, the code in the docs, and an installed copy."""

import runpy
import subprocess
import sys

import pytest

from tests.support import ROOT, run_code_of
from yobx.tensorflow import registry
from yobx.torch import registry as torch_registry

PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/pretrained.md"})]


def test_the_example_exports_a_model(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["export_keras.py", str(tmp_path / "model.onnx")])
    runpy.run_path(str(ROOT / "examples" / "export_keras.py"), run_name="__main__")
    assert "Parity: matches the source" in capsys.readouterr().out
    assert (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda p: p.name)
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        run_code_of(page.read_text(), tmp_path / f"{page.stem}_examples.py")
    finally:
        registry.USER.clear()
        torch_registry.USER.clear()


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_converts_a_model(route, tmp_path):
    """Installs the last commit without its dependencies, which the test environment has."""

    def python(*arguments, **options):
        subprocess.run([sys.executable, *map(str, arguments)], check=True, cwd=tmp_path, **options)

    requirement = f"git+{ROOT.as_uri()}"
    if route == "wheel":
        python("-m", "pip", "wheel", "--no-deps", requirement)
        (requirement,) = tmp_path.glob("yobx-*.whl")
    python("-m", "pip", "install", "--no-deps", "--target", tmp_path, requirement)
    assert (tmp_path / "yobx" / "py.typed").exists()
    python("-c", "import keras; keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).save('m.keras')")
    python("-c", "import os, yobx; assert yobx.__file__.startswith(os.getcwd())")
    python("-m", "yobx", "convert", "m.keras", "-o", "m.onnx")
    assert (tmp_path / "m.onnx").exists()
