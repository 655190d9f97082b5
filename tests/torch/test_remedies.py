"""A refusal that options would avoid ends with those options. Each test pastes them."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export

import yobx
from tests.support import assert_same, fails, ports, run
from tests.torch.oracle import Module, check, expected, rand


def pasted(source, inputs=None, **options):
    """Returns the last line of the refusal, and the result of a conversion with it."""
    options = {"inputs": inputs} | options
    with pytest.raises(yobx.ConversionError) as refusal:
        yobx.to_onnx(source, **options)
    line = str(refusal.value).splitlines()[-1].strip()
    assert str(pickle.loads(pickle.dumps(refusal.value))).endswith(line)
    converted = yobx.to_onnx(source, **options | eval(f"dict({line})", {"torch": torch}))
    assert not converted.warnings
    return line.replace("torch.export.", ""), converted


def two_branches(x):
    y = x * 2 if x.shape[0] > 50_000 else x
    return y.flip(1) if x.shape[1] < 3 else y


#: A function, the axes that it is advised to take in place of {0: "batch", 1: "time"}, and a shape that those allow.
SIZE_BRANCHES = {
    "two bounds": (two_branches, "0: Dim('batch', max=50000), 1: Dim('time', min=3)", (9, 3)),
    "even": (lambda x: F.pad(x, (0, 1)) if x.shape[1] % 2 else x, "0: 'batch', 1: 2 * Dim('time')", (1, 8)),
    "a remainder": (lambda x: x if x.shape[1] % 4 == 2 else -x, "0: 'batch', 1: 4 * Dim('time') + 2", (1, 10)),
    "empty": (lambda x: x if x.shape[1] else x.sum(1), "0: 'batch', 1: Dim('time', min=1)", (3, 1)),
    "an error of export": (lambda x: x * {6: 2.0}[x.shape[1]], "0: 'batch'", (3, 6)),
}


@pytest.mark.parametrize("name", SIZE_BRANCHES)
def test_the_advice_rules_out_as_few_sizes_as_it_can(name):
    function, axes, shape = SIZE_BRANCHES[name]
    line, converted = pasted(function, rand(4, 6), dynamic_shapes={0: "batch", 1: "time"})
    assert line == f"dynamic_shapes={{'x': {{{axes}}}}}"
    assert_same(run(converted.proto, rand(*shape)), expected(function, [rand(*shape)]), atol=1e-5)


def test_axes_that_must_be_equal_get_one_name():
    def function(a, b):
        return a + b if a.shape[0] == b.shape[0] else a

    line, _ = pasted(function, (rand(3), rand(3)), dynamic_shapes=({0: "m"}, {0: "n"}))
    assert line == "dynamic_shapes={'a': {0: 'm'}, 'b': {0: 'm'}}"


def attend(x, past, mask):
    keys = torch.cat([past, x])
    y = (x @ keys.T + mask).softmax(-1) @ keys
    return y if x.shape[0] > 1 else y.clone()


def step(new, past):
    return rand(new, 4), rand(past, 4), rand(past + new)


STEP_AXES = {0: "new"}, {0: "past"}, {0: "total"}


@pytest.mark.parametrize("example", [(3, 5), (1, 5), (1, 0)])
def test_a_size_that_the_ops_need_to_be_a_sum_takes_no_option(example):
    converted = check(attend, step(*example), step(1, 7), step(4, 0), step(1, 0), dynamic_shapes=STEP_AXES)
    report = converted.verify()
    assert report.ok and all(len(sizes) > 2 for sizes in report.sizes.values()), report


def test_a_branch_on_a_sum_is_advised_to_name_the_sum():
    def padding(x, past, mask):
        missing = x.shape[0] + past.shape[0] - mask.shape[0]
        return attend(x, past, F.pad(mask, (0, missing)) if missing > 0 else mask)

    line, converted = pasted(padding, step(1, 5), dynamic_shapes=STEP_AXES)
    assert line == "dynamic_shapes={'x': {0: 'new'}, 'past': {0: 'past'}, 'mask': {0: 'new+past'}}"
    for feed in (step(1, 0), step(3, 2)):
        assert_same(run(converted.proto, *feed), expected(padding, feed))
    assert fails(converted.proto, *step(3, 2)[:2], rand(1)) and converted.verify().ok


def test_nested_inputs_keep_their_other_axes():
    def function(parts, scale):
        return parts["pair"][1].sum(0) * len(parts["pair"][1]) * scale + parts["extra"].sum()

    inputs = {"pair": [rand(1), rand(3, 2)], "extra": rand(5)}, 2
    axes = {"parts": {"pair": [None, {0: Dim("rows"), 1: Dim.AUTO}], "extra": {0: "n"}}}
    line, _ = pasted(function, inputs, dynamic_shapes=axes)
    assert line == "dynamic_shapes={'parts': {'pair': [None, {1: Dim.AUTO}], 'extra': {0: 'n'}}}"


@pytest.mark.parametrize(
    ("axes", "shapes"),
    [
        ({0: "batch"}, [["batch", 3], ["batch", 5]]),
        (({0: "batch", 1: "n"},), [["batch", "n"], ["batch", 5]]),
        ({"imgs": {0: "batch"}, "mask": {0: "batch"}}, [["batch", 3], ["batch", 5]]),
        (({0: "batch", 1: "n"}, {0: "batch", 1: "n"}, None), [["batch", "n"], ["batch", "mask_dim1"]]),
        (({0: "batch", 2: "n"}, ["batch"], {0: "k"}), [["batch", 3], ["batch", 5]]),
        (
            ({0: "batch", 1: "batch+1"}, {0: "batch", 1: "batch+2"}, None),
            [["batch", "batch+1"], ["batch", "mask_dim1"]],
        ),
    ],
)
def test_axes_that_do_not_fit_the_inputs_are_mended(axes, shapes):
    def function(images, mask, scale):
        return images.sum(1) * mask.sum(1) * scale

    _, converted = pasted(function, (rand(2, 3), rand(2, 5), 2.0), dynamic_shapes=axes)
    assert [*ports(converted.proto.graph.input).values()] == shapes


def test_the_axes_of_a_cache_are_mended():
    from transformers import DynamicCache

    def function(x, cache):
        cache.update(x, x, 0)
        return cache

    inputs = rand(2, 1, 1, 4), DynamicCache([(rand(2, 1, 3, 4), rand(2, 1, 3, 4))])
    line, _ = pasted(function, inputs, dynamic_shapes=({0: "batch"}, [[{0: "batch", 2: "past"}]] * 2))
    assert line == "dynamic_shapes={'x': {0: 'batch'}, 'cache': {'decoder': {0: 'batch', 2: 'past'}}}"


@pytest.mark.parametrize(
    "layer", [nn.Linear(3, 2), nn.Conv2d(3, 2, 3), nn.Embedding(4, 2), nn.GRU(3, 2).double()], ids=str
)
def test_missing_inputs_are_guessed(layer):
    line, converted = pasted(nn.Sequential(layer).eval())
    assert line.startswith("inputs=(torch.ones(2, ") and len(converted.proto.graph.input) == 1


def test_a_program_needs_no_axes():
    program = export(nn.Linear(3, 2).eval(), (rand(2, 3),))
    assert pasted(program, dynamic_shapes=({0: Dim("batch")},))[0] == "dynamic_shapes=None"


def test_a_squeeze_inside_a_branch_takes_static_axes():
    def function(x, y):
        return torch.cond(x.sum() > 0, lambda x: x.squeeze() + 1, lambda x: x.squeeze() - 1, (x,)), y * 2

    line, _ = pasted(function, (rand(2, 3), rand(4)), dynamic_shapes=({0: "batch"}, {0: "n"}))
    assert line == "dynamic_shapes={'y': {0: 'n'}}"


class Opaque:
    pass


@pytest.mark.parametrize(
    ("function", "extra", "message"),
    [
        (
            lambda x: x if x.sum() > 0 else -x,
            (),
            r"data-dependent value.*test_remedies.py:\d+ \(.*x.sum\(\) > 0.*torch.cond",
        ),
        (lambda x: torch.tensor(x.numpy()), (), r"NumPy array.*test_remedies.py.*Compute with tensors"),
        (lambda x: (x, Opaque()), (), r"returns an object.*Opaque.*Return tensors"),
        (lambda x, other: x, (Opaque(),), r"an argument is an object.*Opaque.*Pass tensors"),
        (Module(lambda self, x: self.layer(x), layer=nn.Linear(5, 2)), (), r"test_remedies.py.*runs on the example"),
    ],
)
def test_an_error_of_export_is_explained(function, extra, message):
    with pytest.raises(yobx.ConversionError, match=f"(?s){message}") as refusal:
        yobx.to_onnx(function, (rand(2, 3), *extra), dynamic_shapes=({0: "batch"}, *[None] * len(extra)))
    assert "dynamic_shapes=" not in str(refusal.value) and "draft_export" not in str(refusal.value)
