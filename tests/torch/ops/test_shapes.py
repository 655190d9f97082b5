import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import yobx
from tests.support import ports, run
from tests.torch.oracle import Module, check, rand, spoiled, whole

FEEDS = rand(4, 5, 6), spoiled(rand(2, 7, 6)), rand(1, 4, 6), rand(0, 5, 6)

CASES = {
    "cat promotes": lambda x: torch.cat([x, x > 0, x.isnan().long(), x.double()], -2),
    "cat skips an empty vector": lambda x: torch.cat([torch.empty(0), x, x], 1),
    "stack": lambda x: [torch.stack([x, x * 2], dim) for dim in (0, -1, -3)],
    "split": lambda x: [
        *x.split(4, -1),
        *x.split([1, x.shape[1] - 1], 1),
        *x.tensor_split(3, 1),
        *x.tensor_split([1, -1], 1),
    ],
    "chunk": lambda x: [*x.chunk(4, -1), x.chunk(2, 1)[0], *x.unbind(-1)],
    "repeat": lambda x: [x.repeat(2, 1, 3, 1), x.repeat(1, x.shape[1], 0), x.tile(2)],
    "pad": lambda x: [
        F.pad(x, (1, -2, -1, 3), value=-torch.inf),
        F.pad(x > 0, (2, 0), value=1),
        F.pad(x, (0, 0, 0, -x.shape[1] % 4)),
    ],
    "pad by mode": lambda x: [
        F.pad(x, p, mode) for mode in ("reflect", "replicate", "circular") for p in ((2, 3), (-1, 2), (3, -2))
    ],
    "roll": lambda x: [x.roll(7), x.roll((-1, 13), (1, -1)), x.roll(x.shape[1] - 1, 2), x.roll(1, 0)],
    "unfold": lambda x: [x.unfold(1, 3, 2), x.unfold(-1, 6, 1)],
    "repeat_interleave": lambda x: [
        x.repeat_interleave(2),
        x.repeat_interleave(3, 1),
        x.repeat_interleave(torch.tensor([0, 2, 1, 0, 0, 3]), -1),
    ],
    "views": lambda x: [
        x.flatten(1),
        x.unflatten(-1, (-1, 2)),
        x.permute(2, -3, 1),
        x.mT,
        x[None, ..., None].squeeze((0, -1)),
        x.view(-1, 3),
    ],
    "expand": lambda x: [x[:, :1].expand(2, -1, x.shape[1], -1), x[:, :1].expand_as(x)],
    "slices": lambda x: [
        x[1:],
        x[:3],
        x[-2:],
        x[:, 1:-1:2],
        x[:, -1],
        x[:, -9:9],
        x[..., : x.shape[1]],
        x.narrow(1, -3, 2),
        x.flip(0, -1),
    ],
    "diagonals": lambda x: (
        [x.diagonal(k, a, b) for k in (-2, 0, 5) for a, b in ((0, 1), (-1, 1))] + [x.diag_embed(1, 0, 2)]
    ),
    "indices": lambda x: [
        x[:, [0, -1]],
        x[:, [[0], [-2]], [1, -1, 2]],
        x[torch.arange(x.shape[0]), :, -1],
        x[None][[0], :, [1, 2]],
    ],
    "masks": lambda x: [x[x > 0], x[:, x.sum(0) > 0], x[x[:, 0, 0] > 0], x.masked_select(x[:, :1] > 0), x[True]],
    "nonzero": lambda x: [(x > 0).nonzero(), *torch.where(x > 1), x.nonzero(), x.sum().nonzero()],
    "gather": lambda x: [
        x.gather(-1, (x[:, :2, :3] > 0).long()),
        x.index_select(1, torch.tensor([2, 0])),
        x.take_along_dim(torch.tensor([[[1]]]), 1),
    ],
    "as_strided": lambda x: (x * 2).transpose(1, 2).as_strided((x.shape[0], 3), (6, 2), 1),
    "bits of floats": lambda x: x.isnan().int().view(torch.float32),
}


@pytest.mark.parametrize("name", CASES)
def test_shapes_and_indices(name):
    check(CASES[name], *FEEDS)


WRITES = {
    "a slice": lambda y, x: y[:, 1:3].mul_(2),
    "a strided slice": lambda y, x: y.__setitem__((slice(None), slice(1, None, 2)), 5),
    "a row from the end": lambda y, x: y.__setitem__((slice(None), -1), x[:, 0]),
    "a transposed view": lambda y, x: y.transpose(1, 2)[:, 0].add_(1),
    "a reshaped view": lambda y, x: y.view(-1, 2)[:, 1].zero_(),
    "a diagonal": lambda y, x: y.diagonal(1, 1, 2).fill_(9),
    "pieces": lambda y, x: y.split(4, -1)[1].neg_(),
    "a mask": lambda y, x: y.__setitem__(x > 0, -1.0),
    "a mask with values": lambda y, x: y.__setitem__(x > 0, x[x > 0] * 2),
    "a mask of rows": lambda y, x: y.__setitem__(x[..., 0] > 0, torch.arange(6.0)),
    "indices": lambda y, x: y.__setitem__((slice(None), [0, -1], [-2, 1]), x[:, 0, :2]),
    "indices apart": lambda y, x: y.__setitem__((torch.arange(x.shape[0]), slice(None), [2]), x[..., 0]),
    "repeated indices that add": lambda y, x: y.permute(1, 2, 0).index_put_(
        (torch.tensor([1, 1, -1]),), torch.ones(1), accumulate=True
    ),
    "index_add": lambda y, x: y.index_add_(1, torch.tensor([0, 0, 2]), x[:, :3], alpha=2),
    "index_fill": lambda y, x: y.index_fill_(-1, torch.tensor([0, -1]), 3),
    "scatter": lambda y, x: y.scatter_(2, (x[:, :3, :1] > 0).long(), x * 3),
    "scatter_reduce": lambda y, x: y.scatter_reduce_(1, (x > 0).long(), x, "amax", include_self=False),
    "masked_scatter": lambda y, x: y.masked_scatter_(x > 0, x.flip(1)),
    "what contiguous returns": lambda y, x: y.contiguous().add_(1),
    "what dropout returns": lambda y, x: F.dropout(y, training=False).add_(1),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_reaches_every_view(name):
    def function(x):
        y = x * 1
        earlier = y[:, 1:]
        WRITES[name](y, x)
        return y, earlier

    check(function, *FEEDS)


def test_writes_that_nothing_else_sees():
    def function(x):
        y = x + 1
        before = y * 2
        y += x.double()
        return before, y.relu_().pow_(2).clamp_(max=3).lt_(2)

    check(function, *FEEDS)


def test_a_write_to_an_input_warns_and_leaves_the_example():
    x = rand(3)
    assert "writes to its input" in check(lambda x: x.add_(1) * 2, x, rand(5), warns=True).warnings[0]
    assert x.equal(rand(3))


def test_a_squeeze_of_an_axis_that_is_declared_longer_than_one():
    bounded = check(lambda x: x.squeeze(), rand(3, 1), rand(2, 1), dynamic_shapes={0: Dim("batch", min=2)})
    with pytest.raises(Exception, match="squeeze needs a size other than 1"):
        run(bounded.proto, rand(1, 1).numpy())
    check(lambda x: x.squeeze().reshape(-1, 2), rand(3, 1, 2), rand(1, 1, 2))


def test_strides_into_foreign_memory_are_refused():
    with pytest.raises(yobx.UnsupportedOpsError, match="outside the model"):
        yobx.to_onnx(lambda x: x.as_strided((2,), (1,)), whole(3, 3).T)


def test_a_minus_one_beside_a_dynamic_size_keeps_its_name():
    module = Module(lambda self, x: x.view(-1, x.shape[1]) + 1)
    converted = yobx.to_onnx(module, (rand(3, 4),), dynamic_shapes=({0: "batch", 1: "length"},))
    assert ports(converted.proto.graph.output) == {"output_0": ["batch", "length"]}
    check(lambda x: x.view(-1, x.shape[1], 2), rand(3, 4, 6), rand(2, 5, 6), rand(0, 2, 6))
