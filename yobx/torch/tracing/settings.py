"""The settings under which PyTorch traces, so that as many axes as possible stay dynamic."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from yobx.torch.internals.dispatch import replacing_kernels, size_oblivious, without_logged_errors
from yobx.torch.internals.operators import MASKING_FAKE_QUANTIZERS, PLAIN_FAKE_QUANTIZERS
from yobx.torch.internals.symbolic import assume
from yobx.torch.internals.tensors import FakeTensor, is_fake

_aten = torch.ops.aten


def _recurrent(x: torch.Tensor, states: Any, *settings: Any) -> tuple[torch.Tensor, ...]:
    *_, is_bidirectional, _batch_first = settings
    states = states if isinstance(states, list | tuple) else [states]
    width = states[0].shape[-1] * (2 if is_bidirectional else 1)
    return x.new_empty(*x.shape[:2], width), *(state.new_empty(state.shape) for state in states)


def _packed_recurrent(data: torch.Tensor, _: torch.Tensor, states: Any, *settings: Any) -> tuple[torch.Tensor, ...]:
    y, *finals = _recurrent(data[:, None], states, *settings, False)
    return data.new_empty(data.shape[0], y.shape[2]), *finals


def _max_pool1d(x: torch.Tensor, *settings: Any) -> torch.Tensor:
    values, _ = _aten.max_pool1d_with_indices(x, *settings)
    return values


def _take_along_dim(x: torch.Tensor, indices: torch.Tensor, dim: int | None = None) -> torch.Tensor:
    if dim is None:
        return x.new_empty(indices.numel())
    others = [1 if axis == dim % x.ndim else size for axis, size in enumerate(x.shape)]
    return x.new_empty(torch.broadcast_shapes(others, indices.shape))


def _affine_grid(theta: torch.Tensor, size: list[int], align_corners: bool) -> torch.Tensor:
    return theta.new_empty(size[0], *size[2:], len(size) - 2)


def _with_mask(x: torch.Tensor, *settings: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


def _like_input(x: torch.Tensor, *settings: Any) -> torch.Tensor:
    return torch.empty_like(x)


def _squeeze(ones: Collection[Any], x: torch.Tensor, dims: Any = None) -> torch.Tensor:
    """Drops a dynamic axis that has size 1 in this call, or whose size is among `ones`. PyTorch's kernel keeps it."""
    chosen = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    if not all(-max(x.ndim, 1) <= dim < max(x.ndim, 1) for dim in chosen):
        raise IndexError(f"squeeze got the axes {dims} for a tensor that has {x.ndim}")
    kept = []
    for axis, size in enumerate(x.shape):
        is_one = size == 1 if isinstance(size, int) else size.node.hint == 1 or size.node.expr in (1, *ones)
        if is_one and (axis in chosen or axis - x.ndim in chosen):
            assume(size == 1)
        else:
            kept.append(axis)
    return x.as_strided([x.shape[axis] for axis in kept], [x.stride(axis) for axis in kept], x.storage_offset())


def _dropout(x: torch.Tensor, p: float, train: bool) -> torch.Tensor:
    """Returns an alias where the real op returns its input. PyTorch's version copies, and so loses later writes."""
    return _aten.native_dropout(x, p, train)[0] if train and p else _aten.alias(x)


#: Replacements for PyTorch's own kernels for fake tensors, which turn sizes into Python ints and so make them static.
#: Each op remains one node in the graph, so only the shapes of the results matter here.
_KERNELS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((_aten.lstm.input, _aten.gru.input, _aten.rnn_tanh.input, _aten.rnn_relu.input), _recurrent),
    **dict.fromkeys((_aten.lstm.data, _aten.gru.data, _aten.rnn_tanh.data, _aten.rnn_relu.data), _packed_recurrent),
    _aten.affine_grid_generator.default: _affine_grid,
    _aten.max_pool1d.default: _max_pool1d,
    _aten.take_along_dim.default: _take_along_dim,
    _aten.dropout.default: _dropout,
    **dict.fromkeys(MASKING_FAKE_QUANTIZERS, _with_mask),
    **dict.fromkeys(PLAIN_FAKE_QUANTIZERS, _like_input),
}


def _fake_only_kernel(op: Any) -> Callable[..., Any]:
    """Wraps the op's entry in `_KERNELS`, whose values mean nothing, so that it raises on real data."""

    def run(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        is_traced = x.is_meta or is_fake(x)
        if not is_traced:
            raise RuntimeError(f"{op} was traced on real data")
        return _KERNELS[op](x, *args, **kwargs)

    return run


def _data_as_detach() -> AbstractContextManager[Any]:
    """Makes `x.data` an op. Export does not see the attribute being read, and takes its result for a constant."""
    attribute: Any = torch.Tensor.data
    return patch.object(FakeTensor, "data", property(torch.Tensor.detach, attribute.__set__))


@contextmanager
def tracing(ones: Collection[Any] = ()) -> Iterator[None]:
    """Applies this module's settings, and hides the warnings of PyTorch's that a user cannot act on.

    `ones` has the sizes that depend on data, and that `squeeze` takes to be 1.
    """
    kernels = {op: _fake_only_kernel(op) for op in _KERNELS}
    kernels |= dict.fromkeys((_aten.squeeze.default, _aten.squeeze.dim, _aten.squeeze.dims), partial(_squeeze, ones))
    with (
        size_oblivious(),
        _data_as_detach(),
        replacing_kernels(kernels),
        without_logged_errors(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", "The tensor attributes? .*_flat_weights")
        yield
