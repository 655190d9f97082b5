"""The project as a newcomer meets it: the example, the code in the docs, and an installed copy."""

import re
import runpy
import subprocess
import sys

import pytest

from tests.support import NEWEST_OPSET, ROOT, code_of, run_code
from yobx._pipeline import passes_for
from yobx.targets import TARGETS

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/pretrained.md"})]


def test_the_example_exports_a_model(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["export_keras.py", str(tmp_path / "model.onnx")])
    runpy.run_path(str(ROOT / "examples" / "export_keras.py"), run_name="__main__")
    assert "Parity: matches the source" in capsys.readouterr().out
    assert (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda p: p.name)
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch, own_registries):
    monkeypatch.chdir(tmp_path)
    run_code(code_of(page.read_text()), tmp_path / f"{page.stem}_examples.py")


def test_the_links_in_the_docs_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {"", *(re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings)}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_page_on_passes_names_each_pass():
    documented = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/passes.md").read_text(), re.MULTILINE)
    assert set(documented) == {step.name for target in TARGETS.values() for step in passes_for(target, NEWEST_OPSET)}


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
