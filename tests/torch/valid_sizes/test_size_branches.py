"""A Python branch on a size converts correctly, is refused, or makes the file fail. It never gives a wrong answer."""

import collections

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export

import yobx
from tests.support import assert_same, fails, op_counts, run
from tests.torch.oracle import Module, check, expected, rand, whole

BRANCHES = {
    "one": lambda x: x * 2 if x.shape[0] == 1 else x,
    "above one": lambda x: x - x.mean(0) if x.shape[0] > 1 else x,
    "a threshold": lambda x: x[:100] if x.shape[0] > 100 else x,
    "paths that agree at first": lambda x: x[:101] if x.shape[0] > 100 else x,
    "paths that agree on small values": lambda x: x.clamp(max=1e6) if x.shape[0] > 9 else x,
    "parity": lambda x: F.pad(x, (0, 0, 0, 1)) if x.shape[0] % 2 else x,
    "past 8192": lambda x: x * 2 if x.shape[0] > 8192 else x,
    "too large to run": lambda x: x * 2 if x.shape[0] > 10**8 else x,
    "a count of elements": lambda x: x * 2 if x.numel() > 10**7 else x,
    "behind another branch": lambda x: (x * 2 if x.shape[0] > 500 else x.clone()) if x.shape[0] > 8 else x,
    "a count of pieces": lambda x: sum(piece.amax(0) for piece in x.split(16)),
    "a count of long pieces": lambda x: sum(piece.amax(0) for piece in x.split(10**6)),
    "empty": lambda x: x.sum() if x.numel() else x.new_ones(()),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_another_path_is_refused(name):
    with pytest.raises(yobx.ConversionError, match=r"followed the model where .*batch.*, and at batch = "):
        yobx.to_onnx(BRANCHES[name], torch.zeros(4, 2), dynamic_shapes={0: "batch"})


def test_an_example_of_ones_hides_no_path():
    module = Module(lambda self, x: self.table(x[:, -16:] if x.shape[1] > 16 else x).mean(1), table=nn.Embedding(9, 4))
    with pytest.raises(yobx.ConversionError, match=r"t <= 16 \(test_size_branches.py:\d+\), and at t = 17"):
        yobx.to_onnx(module, torch.ones(2, 8, dtype=torch.long), dynamic_shapes={1: "t"})


def test_a_branch_on_equal_sizes():
    def function(a, b):
        return a.sum() if a.shape[0] == b.shape[0] else a.sum() + b.relu().sum()

    with pytest.raises(yobx.ConversionError, match="does something else"):
        yobx.to_onnx(function, (whole(3, low=-5, high=0),) * 2, dynamic_shapes=({0: "m"}, {0: "n"}))
    check(function, (rand(3), rand(3)), (rand(5), rand(5)))


def test_a_branch_is_tried_near_the_example_where_small_sizes_fail():
    with pytest.raises(yobx.ConversionError, match="at n = 63 the model does something else"):
        yobx.to_onnx(lambda x: (x.flip(0) if x.shape[0] % 2 else x)[40], rand(64), dynamic_shapes={0: "n"})


def masked_from_two(x):
    scores = x @ x.mT
    if x.shape[1] > 1:
        scores = scores + torch.full(scores.shape[1:], -torch.inf).triu(1)
    return scores.softmax(-1) @ x


SAME = {
    "a copy": lambda x: x.clone() if x.shape[1] > 8 else x,
    "a broadcast": lambda x: x + (x[:1].expand(x.shape[0], -1, -1) if x.shape[0] != 1 else x[:1]),
    "a mask": masked_from_two,
    "a causal flag": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=bool(x.shape[1] > 1)),
    "before an If": lambda x: F.max_pool1d(x.contiguous() if x.shape[0] > 1 else x, 2),
}


@pytest.mark.parametrize("name", SAME)
def test_paths_that_are_one_graph_convert_without_a_check(name):
    converted = check(SAME[name], rand(2, 4, 6), rand(1, 1, 6), rand(3, 1, 6), rand(1, 9, 6))
    assert not any("needs" in node.name for node in converted.proto.graph.node)


def asserting(x):
    assert x.shape[0] < 50
    return x * 2


@pytest.mark.parametrize(
    ("function", "axis", "good", "bad"),
    [
        (asserting, "n", 49, 50),
        (BRANCHES["a threshold"], Dim("n", max=100), 100, 101),
        (BRANCHES["one"], Dim("n", min=2), 2, 1),
        (BRANCHES["parity"], 2 * Dim("n"), 6, 5),
        (BRANCHES["a count of pieces"], Dim("n", max=16), 16, 17),
        (BRANCHES["empty"], Dim("n", min=1), 1, 0),
        (lambda x: x.squeeze(0), Dim("n", min=2), 2, 1),
    ],
)
def test_the_file_fails_at_sizes_that_are_ruled_out(function, axis, good, bad):
    converted = check(function, rand(4, 2), rand(good, 2), dynamic_shapes={0: axis})
    assert fails(converted.proto, rand(bad, 2)) and converted.verify().ok


def test_a_bound_that_no_branch_needs_costs_nothing():
    converted = check(torch.relu, rand(4), rand(1), rand(20), dynamic_shapes={0: Dim("n", min=2, max=8)})
    assert op_counts(converted.proto) == {"Relu": 1}


Pair = collections.namedtuple("Pair", "first second")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_size_branches.Pair")


class Nested(nn.Module):
    def forward(self, scale, parts, *, options):
        x, y = parts["pair"].second, options[1]
        return scale * x.sum() if x.shape[0] % 3 == 1 and y.shape[0] > x.shape[0] else y.sum()


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    ("name", "axis", "good", "bad"),
    [
        ("a threshold", Dim.AUTO, 100, 101),
        ("past 8192", Dim("n", max=8192), 8192, 8193),
        ("parity", Dim.AUTO, 6, 5),
        ("a count of pieces", Dim.AUTO, 16, 17),
    ],
)
def test_the_file_of_a_program_fails_where_the_program_does(name, axis, good, bad, is_saved, tmp_path):
    module = Module(lambda self, x: BRANCHES[name](x) + 1)
    program = export(module, (rand(4, 2),), dynamic_shapes=(({0: axis},),))
    torch.export.save(program, tmp_path / "model.pt2")
    converted = yobx.to_onnx(tmp_path / "model.pt2" if is_saved else program)
    assert_same(run(converted.proto, rand(good, 2)), expected(module, [rand(good, 2)]))
    assert fails(converted.proto, rand(bad, 2)) and converted.verify().ok and not converted.warnings


def test_the_guards_of_nested_inputs():
    free = {0: Dim.AUTO}
    shapes = {"scale": None, "parts": {"pair": Pair(None, free)}, "options": [None, free]}
    arguments = (2, {"pair": Pair(rand(1), rand(4))}), {"options": [rand(1), rand(6)]}
    proto = yobx.to_onnx(export(Nested(), *arguments, dynamic_shapes=shapes)).proto
    assert_same(run(proto, rand(1), rand(7), rand(1), rand(8)), [2 * rand(7).sum()])
    assert fails(proto, rand(1), rand(6), rand(1), rand(8)) and fails(proto, rand(1), rand(7), rand(1), rand(7))


def test_a_branch_that_a_program_asserts():
    module, shapes = Module(lambda self, x: BRANCHES["parity"](x) + 1), (({0: Dim("n")},),)
    program = export(module, (rand(4, 2),), dynamic_shapes=shapes, prefer_deferred_runtime_asserts_over_guards=True)
    program._guards_code = []  # As in a file from a version that had none.
    proto = yobx.to_onnx(program).proto
    assert fails(proto, rand(5, 2)) and not fails(proto, rand(6, 2))
