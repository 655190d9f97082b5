"""The settings under which PyTorch traces, so that as many axes as possible stay dynamic."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.fx.experimental._config
from torch._decomp import global_decomposition_table

_aten = torch.ops.aten


def _recurrent(x: torch.Tensor, states: Any, *settings: Any) -> tuple[torch.Tensor, ...]:
    states = states if isinstance(states, list | tuple) else [states]
    width = states[0].shape[-1] * (2 if settings[-2] else 1)
    return x.new_empty(*x.shape[:2], width), *(state.new_empty(state.shape) for state in states)


def _take_along_dim(x: torch.Tensor, indices: torch.Tensor, dim: int | None = None) -> torch.Tensor:
    if dim is None:
        return x.new_empty(indices.numel())
    others = [1 if axis == dim % x.ndim else size for axis, size in enumerate(x.shape)]
    return x.new_empty(torch.broadcast_shapes(others, indices.shape))


def _affine_grid(theta: torch.Tensor, size: list[int], align_corners: bool) -> torch.Tensor:
    return theta.new_empty(size[0], *size[2:], len(size) - 2)


def _dropout(x: torch.Tensor, p: float, train: bool) -> torch.Tensor:
    """PyTorch's own gives a copy where the real op gives its input, and so loses a later write to either."""
    return _aten.native_dropout(x, p, train)[0] if train and p else _aten.alias(x)


#: These stand in for PyTorch's own versions for tensors without data, which make Python ints of sizes. The ops stay
#: whole in the graph, so only shapes matter here.
_KERNELS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((_aten.lstm.input, _aten.gru.input, _aten.rnn_tanh.input, _aten.rnn_relu.input), _recurrent),
    _aten.affine_grid_generator.default: _affine_grid,
    _aten.max_pool1d.default: lambda *arguments: _aten.max_pool1d_with_indices(*arguments)[0],
    _aten.take_along_dim.default: _take_along_dim,
    _aten.dropout.default: _dropout,
}


def _without_data(op: Any) -> Callable[..., Any]:
    def run(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        is_traced = x.is_meta or torch._subclasses.fake_tensor.is_fake(x)
        if not is_traced:
            raise RuntimeError(f"{op} was traced on real data")
        return _KERNELS[op](x, *args, **kwargs)

    return run


@contextmanager
def _shape_kernels() -> Iterator[None]:
    """They serve only PyTorch's Python dispatcher, which tracing turns on for its own thread."""
    with ExitStack() as stack:
        for op in _KERNELS:
            kernel, keys = _without_data(op), torch.DispatchKey
            own = keys.CompositeImplicitAutograd if op._can_decompose() else keys.Meta
            replaced = [own, *({keys.Autograd} & op.py_kernels.keys())]
            stack.callback(op._dispatch_cache.clear)
            stack.enter_context(patch.dict(op.py_kernels, dict.fromkeys(replaced, kernel)))
            op._dispatch_cache.clear()
        for table in global_decomposition_table.values():
            stack.enter_context(patch.dict(table, {op: _without_data(op) for op in _KERNELS if op in table}))
        yield


def size_oblivious() -> AbstractContextManager[Any]:
    """By default, export assumes that no dynamic size is 0 or 1, and keeps no record of where that mattered."""
    return torch.fx.experimental._config.patch(backed_size_oblivious=True)


@contextmanager
def tracing() -> Iterator[None]:
    with size_oblivious(), _shape_kernels(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", "The tensor attributes? .*_flat_weights")
        yield
