import re
from fnmatch import filter as matching
from pathlib import Path

import pytest
from typer.testing import CliRunner

from yobx.cli import app
from yobx.tensorflow import op_catalog
from yobx.tensorflow.translation.op_limits import LIMITS, REFUSED


def invoke(*arguments):
    return CliRunner().invoke(app, ["ops", *arguments], catch_exceptions=False)


def test_the_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "ops.md"
    assert invoke("--markdown").stdout == page.read_text(), "run: yobx ops --markdown > docs/ops.md"


def test_each_op_has_a_line_with_its_limits_or_the_reason():
    text = invoke().stdout
    for line in ("Relu +converts", "Svd +converts +only the values.*", "DecodePng +refused +.*codecs.*"):
        assert re.search(f"^{line}$", text, re.MULTILINE)


def test_aten_ops_are_listed_too():
    for name, line in (
        ("aten.hann_window", "aten.hann_window +converts"),
        ("aten::relu_", "aten.relu_ +converts"),
        ("aten.squeeze.dim", "aten.squeeze +converts +a dynamic axis gives an If.*"),
        ("cosine_similarity", "aten.cosine_similarity +converts +by PyTorch's decomposition.*"),
        ("linalg_eig", "aten.linalg_eig +refused +the order.*"),
    ):
        assert re.search(f"^{line}$", invoke(name).stdout, re.MULTILINE)


def test_each_pattern_stands_for_an_aten_op():
    from yobx.torch import op_catalog
    from yobx.torch.translation import op_limits

    for table, converts in ((op_limits.LIMITS, True), (op_limits.REFUSED, False)):
        names = [op_limits.short_name(entry.op_type) for entry in op_catalog.entries() if entry.converts == converts]
        assert not [pattern for key in table for pattern in key.split() if not matching(names, pattern)]


def test_a_name_picks_ops_whatever_its_case():
    assert [line.split()[0] for line in invoke("relu6").stdout.splitlines()][:2] == ["Relu6", "Relu6Grad"]
    result = invoke("Nonsense")
    assert result.exit_code == 1
    assert "no op whose name holds 'Nonsense'" in result.stderr
    assert invoke("Relu", "--markdown").exit_code == 2


@pytest.mark.parametrize(("table", "converts"), [(LIMITS, True), (REFUSED, False)], ids=["limits", "refused"])
def test_each_pattern_stands_for_an_op(table, converts):
    op_types = [entry.op_type for entry in op_catalog.entries() if entry.converts == converts]
    unused = [pattern for key in table for pattern in key.split() if not matching(op_types, pattern)]
    assert set(unused) <= {"DecodeJxl", "DecodeWebP"}  # Older TensorFlow lacks them.


def test_no_reason_stands_against_an_op_that_converts():
    converted = [entry.op_type for entry in op_catalog.entries() if entry.converts]
    assert not [op_type for key in REFUSED for pattern in key.split() for op_type in matching(converted, pattern)]


def test_the_fused_ops_of_tensorflow_js_are_listed():
    assert re.search(
        r"_FusedConv2D +converts +only in a TensorFlow.js", CliRunner().invoke(app, ["ops", "_Fused"]).stdout
    )
