"""No module imports what another keeps private. ruff checks attributes, and import-linter the layers and cycles."""

import ast

from tests.support import ROOT

PACKAGE = ROOT / "yobx"


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def private_imports(source):
    """yobx's own private modules, such as `yobx._errors`, are private to the package and not to a module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = [*filter(None, getattr(node, "module", "").split(".")), *alias.name.split(".")]
                if any(map(is_private, parts[2:] if parts[0] == "yobx" else parts)):
                    yield ".".join(parts)


def test_the_check_finds_private_imports():
    source = "from yobx._text import brief\nfrom yobx.cli import _x\nimport torch._ops\nfrom a._b import c"
    assert list(private_imports(source)) == ["yobx.cli._x", "torch._ops", "a._b.c"]


def test_only_the_internals_modules_import_private_names():
    modules = [path for path in PACKAGE.rglob("*.py") if "internals" not in path.relative_to(PACKAGE).as_posix()]
    assert not [(path.name, name) for path in modules for name in private_imports(path.read_text())]


def test_no_other_package_imports_a_private_part_of_pytorch():
    modules = [path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE / "torch/internals"]
    imported = [(path.name, name) for path in modules for name in private_imports(path.read_text())]
    assert not [(file, name) for file, name in imported if name.startswith("torch.")]


def test_each_package_says_what_it_holds():
    assert not [path for path in PACKAGE.rglob("__init__.py") if not ast.get_docstring(ast.parse(path.read_text()))]
