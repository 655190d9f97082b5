"""A `squeeze` of a dynamic axis gives the source's rank and values at size 1, as at other sizes."""

import pytest
import torch
from torch import nn
from torch.export import Dim, export

import yobx
from tests.support import assert_same, fails, nested_op_counts, op_counts, run
from tests.torch.oracle import Module, alive, check, expected, rand


def restoring_the_batch(x):
    y = x.squeeze()
    return (y[None] if y.dim() == 1 else y).softmax(1)


def in_place(x):
    return (x * 2).squeeze_().cumsum(0)


FUNCTIONS = {
    "last": lambda x: x.squeeze(),
    "broadcast": lambda x: x[:, 0] + torch.squeeze(x),
    "another axis": lambda x: x.squeeze().sum(0),
    "a size that is read": lambda x: (y := x.squeeze()).reshape(y.size(0), -1),
    "a branch on the rank": restoring_the_batch,
    "a branch on the size": lambda x: x.squeeze()[None] if x.shape[0] == 1 else x.squeeze(),
    "one axis": lambda x: x.squeeze(-3).flip(0),
    "several results": lambda x: (x.relu(), x.squeeze((0, 1)).argmax(-1), x.squeeze().dim()),
    "only the rank": lambda x: x * x.squeeze().dim(),
    "in place": in_place,
    "a decomposition before it": lambda x: torch.lerp(x, x.flip(0).roll(1), 0.3).tile(2).squeeze(),
    "complex": lambda x: torch.complex(x, -x).squeeze().sum(0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_squeeze_of_the_batch(name):
    converted = check(FUNCTIONS[name], rand(2, 1, 3), rand(1, 1, 3), rand(3, 1, 3))
    report = converted.verify()
    assert report.ok and 1 in next(iter(report.sizes.values())), report


def test_an_example_of_size_one_and_an_empty_input():
    check(torch.squeeze, rand(1, 1), rand(4, 1), rand(0, 1))


def test_each_dynamic_axis_decides_for_itself():
    feeds = rand(2, 3, 1), rand(1, 3, 1), rand(2, 1, 1), rand(1, 1, 1), rand(4, 4, 1)
    assert check(lambda x: x.squeeze() * 2, *feeds).verify().ok


def test_axes_of_one_name_decide_together():
    converted = check(lambda x, y: x.squeeze() - y.squeeze(), *((rand(n, 1), rand(n, 1, seed=1)) for n in (3, 1)))
    assert nested_op_counts(converted.proto)["If"] == 1
    assert not any("needs" in node.name for node in converted.proto.graph.node)


def test_what_comes_before_the_squeeze_is_computed_once():
    def forward(self, x):
        y = self.body(x * torch.tensor([2.0]).sqrt()).view(x.size(0), 4, -1)
        return self.head(y.mean(2, keepdim=True).squeeze())

    body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
    converted = check(alive(Module(forward, body=body, head=nn.Linear(4, 2))), rand(2, 3, 5, 6), rand(1, 3, 7, 4))
    assert op_counts(converted.proto)["Conv"] == nested_op_counts(converted.proto)["Conv"] == 1


@pytest.mark.parametrize("lengths", [(9, 4, 7, 8), (5, 4, 8, 13)])
def test_a_size_that_is_computed(lengths):
    check(lambda x: nn.functional.avg_pool1d(x, 4).squeeze().sum(-1), *(rand(2, 3, n) for n in lengths))


def test_a_size_that_depends_on_data():
    def function(x):
        places = (x > 0).nonzero().squeeze()
        return places, x[places[None] if places.dim() == 0 else places].sum(0)

    feeds = [torch.tensor(values) for values in ([1.0, -1, 2], [-1.0, 3], [-1.0, -2], [5.0])]
    assert check(function, *feeds).verify().ok


def test_the_file_fails_at_a_rank_that_the_source_rejects():
    converted = check(lambda x: x.squeeze().softmax(1), rand(2, 1, 3), rand(3, 1, 3))
    assert fails(converted.proto, rand(1, 1, 3)) and converted.verify().ok


def test_a_branch_behind_the_other_rank_is_found():
    def function(x):
        y = x.squeeze(0)
        return y * 2 if y.dim() == 1 and y.shape[0] > 40 else y

    with pytest.raises(yobx.ConversionError, match="at batch = 1, time = 41 the model does something else"):
        yobx.to_onnx(function, rand(2, 3), dynamic_shapes={0: "batch", 1: "time"})


def test_state_passes_through_both_ranks():
    def forward(self, x):
        self.total.add_(x.squeeze().mean(0).sum())
        return self.total * 1

    converted = yobx.to_onnx(Module(forward, total=torch.zeros(())), rand(2, 3), dynamic_shapes={0: "batch"})
    for x in (rand(1, 3), rand(4, 3)):
        assert_same(run(converted.proto, x, torch.tensor(1.0)), [1 + x.squeeze().mean(0).sum()] * 2)


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_exported_program(is_saved, tmp_path):
    module = Module(lambda self, x: self.layer(x).squeeze().cumsum(0), layer=nn.Linear(3, 2))
    program = export(module, (rand(4, 3),), dynamic_shapes=(({0: Dim("batch")},),))
    torch.export.save(program, tmp_path / "model.pt2")
    converted = yobx.to_onnx(tmp_path / "model.pt2" if is_saved else program)
    for x in (rand(1, 3), rand(5, 3)):
        assert_same(run(converted.proto, x), expected(module, [x]))
    assert converted.verify().ok
