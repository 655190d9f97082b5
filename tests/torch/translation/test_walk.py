import inspect

import pytest
import torch
from torch import nn

import yobx
from tests.support import op_counts, run
from tests.torch.oracle import Module, check, rand
from yobx.torch import op_catalog, registry
from yobx.torch.analysis.node_arguments import parameters

pytestmark = pytest.mark.usefixtures("own_registries")


@torch.library.custom_op("yobx_tests::halves", mutates_args=())
def halves(x: torch.Tensor, scale: float) -> tuple[torch.Tensor, torch.Tensor]:
    return x.floor() * scale, x.ceil()


halves.register_fake(lambda x, scale: (x.clone(), x.clone()))


def convert_halves(g, sts, outputs, node):
    x = sts[node.args[0].name]
    return g.op.Mul(g.op.Floor(x), node.args[1], outputs=outputs[:1]), g.op.Ceil(x)


def refusal(source, *inputs, **options):
    with pytest.raises(yobx.UnsupportedOpsError) as caught:
        yobx.to_onnx(source, inputs, **options)
    return caught.value


def test_one_report_names_every_op_with_its_layer_and_line():
    class Airy(nn.Module):
        def forward(self, x):
            return torch.special.airy_ai(x)

    first = Airy()
    second = Module(lambda self, x: torch.cond(x.sum() > 0, lambda y: halves(y, 2)[0], lambda y: y.clone(), (x,)))
    error = refusal(
        nn.Sequential(first, nn.ReLU(), nn.Sequential(second), Module(lambda self, x: torch.linalg.eigvals(x))),
        rand(2, 2),
    )
    assert [r.op_type for r in error.refusals] == [
        "aten.special_airy_ai.default",
        "yobx_tests.halves.default",
        "aten.linalg_eigvals.default",
    ]
    assert error.refusals[0].path == "0/special_airy_ai" and error.refusals[0].line.startswith("test_walk.py:")
    assert error.refusals[1].path.startswith("2.0/")
    assert "@yobx.torch.converter('aten.special_airy_ai.default')" in str(error)


def test_an_op_that_no_output_needs_is_not_refused():
    check(lambda x: [torch.special.airy_ai(x), x + 1][1], rand(3))


@pytest.mark.parametrize(
    "op", [halves, torch.ops.yobx_tests.halves, torch.ops.yobx_tests.halves.default, "yobx_tests::halves"], ids=str
)
def test_a_users_converter(op):
    check(lambda x: halves(x, 3), rand(2), rand(5), extra_converters={op: convert_halves})
    yobx.torch.converter(op)(convert_halves)
    check(lambda x: halves(x, 3)[0], rand(2), rand(5))


def test_a_users_converter_replaces_a_built_in_one():
    converters = {"relu": lambda g, sts, outputs, node: g.op.Max(sts[node.args[0].name], 0)}
    assert op_counts(check(nn.ReLU(), rand(3), extra_converters=converters).proto) == {"Max": 1}


@pytest.mark.parametrize(
    ("convert", "reason"),
    [
        (lambda g, x: g.op.Cast(x, to="int64"), "dtype int64 where PyTorch has float32"),
        (lambda g, x: g.op.Unsqueeze(x, [0]), "shape [1, 3] where PyTorch has [3]"),
        (lambda g, x: None, "must give 1 value names"),
        (lambda g, x: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_converters_faults_are_caught_at_its_op(convert, reason):
    converters = {torch.ops.aten.relu: lambda g, sts, outputs, node: convert(g, sts[node.args[0].name])}
    assert reason in refusal(nn.ReLU(), rand(3), extra_converters=converters).refusals[0].reason


def test_an_assertion_fails_in_the_file_too():
    converted = check(lambda x: [torch._assert_async(x.isfinite().all(), "finite"), x * 2][1], rand(3))
    with pytest.raises(Exception, match="_assert_async"):
        run(converted.proto, (rand(3) / 0).numpy())


def test_sizes_that_depend_on_data():
    def function(x):
        kept, count = x[x > 0], (x > 1).sum().item()
        return kept.cumsum(0), kept.new_ones(kept.shape[0], 2), torch.arange(count), x[:count], x * x.max().item()

    check(function, rand(8), -rand(3).abs(), rand(20))


def aten_op(name):
    _, op, overload = name.split(".")
    return getattr(getattr(torch.ops.aten, op), overload)


def test_each_built_in_converter_takes_the_arguments_of_its_op():
    for table in (registry.BUILT_IN, registry.COMPLEX):
        for name, formula in table.items():
            if name.startswith("aten."):
                inspect.signature(formula.function).bind("at", *parameters(aten_op(name)))


def test_the_whole_core_set_converts():
    names = [name.replace("::", ".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    ops = [aten_op(name if name.count(".") == 2 else f"{name}.default") for name in names]
    core = {str(op).split(".")[1] for op in ops if torch.Tag.core in op.tags}
    assert len(core) > 150
    assert not core - {entry.op_type.split(".")[1] for entry in op_catalog.entries() if entry.converts}
