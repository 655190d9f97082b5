"""Compares a converted file with PyTorch, which runs in the test."""

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import yobx
from tests.support import assert_same, floats, ints, run, run_by_specification, session_for


def rand(*shape, **options):
    return torch.from_numpy(floats(*shape, **options))


def whole(*shape, low=-9, high=10, **options):
    return torch.from_numpy(ints(*shape, low=low, high=high, dtype=np.int64, **options))


def spoiled(x):
    """With NaN, both infinities and zero among its elements."""
    x, special = x.clone(), torch.tensor([torch.nan, torch.inf, -torch.inf, 0], dtype=x.dtype)
    x.view(-1)[torch.linspace(0, x.numel() - 1, 4).long()] = special
    return x


def as_numpy(value):
    if not torch.is_tensor(value):
        return np.asarray(value)
    value = value.detach().resolve_conj().resolve_neg()
    return (torch.view_as_real(value) if value.is_complex() else value).numpy().copy(order="C")


def expected(source, feed):
    return [as_numpy(y) for y in tree_leaves(source(*(x.clone() for x in feed))) if y is not None]


def varying_axes(feeds):
    """Axes whose sizes agree in every feed share a name."""
    return [
        {
            axis: "n" + "_".join(map(str, sizes))
            for axis, sizes in enumerate(zip(*(x.shape for x in xs), strict=True))
            if len(set(sizes)) > 1
        }
        for xs in zip(*feeds, strict=True)
    ]


def check(source, *feeds, rtol=1e-5, atol=2e-6, warns=False, reference_engine=True, **options):
    """Converts on the first feed, with each axis dynamic whose size differs between the feeds, and runs them all."""
    feeds = [feed if isinstance(feed, tuple) else (feed,) for feed in feeds]
    source = source.eval() if isinstance(source, torch.nn.Module) else source
    converted = yobx.to_onnx(source, feeds[0], **{"dynamic_shapes": varying_axes(feeds)} | options)
    assert bool(converted.warnings) == warns, converted.warnings
    session = session_for(converted.proto)
    for feed in feeds:
        want = expected(source, feed)
        assert_same(run(session, *map(as_numpy, feed)), want, rtol, atol)
        if reference_engine:
            assert_same(run_by_specification(converted.proto, *map(as_numpy, feed)), want, rtol, atol)
    return converted


class Module(torch.nn.Module):
    """A function of `(self, *inputs)`, with layers, and tensors that are buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            (self.register_buffer if type(part) is torch.Tensor else self.__setattr__)(name, part)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def alive(module):
    """With statistics and scales that are not the neutral ones."""
    for index, (name, x) in enumerate(module.state_dict().items()):
        if x.is_floating_point():
            x.copy_(rand(*x.shape, low=0.5 if "var" in name else -0.6, high=0.6 + ("var" in name), seed=index))
    return module.eval()
