"""Makes packed sequences traceable. PyTorch's own code reads their sizes as Python ints, which a trace does not have.

A packed sequence keeps its real form: `data` has the rows of one step after another, and `batch_sizes` says how many
each step has. Two ops of yobx's own pack and pad it, and take symbolic sizes.
"""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn
from torch.nn.utils.rnn import PackedSequence

from yobx.torch.internals.modules import PACK_SEQUENCES
from yobx.torch.internals.symbolic import assume
from yobx.torch.internals.tensors import FakeTensor
from yobx.torch.tracing.threads import patched, redirected

PACK, PAD = "yobx.pack_padded_sequence.default", "yobx.pad_packed_sequence.default"


@torch.library.custom_op("yobx::pack_padded_sequence", mutates_args=())
def _pack(x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    data, batch_sizes, *_ = rnn.pack_padded_sequence(x, lengths)
    return data, batch_sizes


@_pack.register_fake
def _(x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    rows, steps = (torch.library.get_ctx().new_dynamic_size(min=1) for _ in range(2))
    return x.new_empty(rows, *x.shape[2:]), lengths.new_empty(steps)


@torch.library.custom_op("yobx::pad_packed_sequence", mutates_args=())
def _pad(data: Tensor, batch_sizes: Tensor, steps: int, batch: int, value: float) -> tuple[Tensor, Tensor]:
    return rnn.pad_packed_sequence(PackedSequence(data, batch_sizes), padding_value=value, total_length=steps)


@_pad.register_fake
def _(data: Tensor, batch_sizes: Tensor, steps: int, batch: int, value: float) -> tuple[Tensor, Tensor]:
    return data.new_empty(steps, batch, *data.shape[1:]), batch_sizes.new_empty(batch)


class _Lengths:
    """Stands for `tensor.tolist()` or `tensor.numpy()`. Packing takes it, and any other use fails."""

    __bool__ = __eq__ = __ne__ = None  # type: ignore[assignment]

    def __init__(self, original: Any, tensor: Tensor) -> None:
        self.tensor = tensor

    def tolist(self) -> _Lengths:
        return self


def _pack_with_tensor(original: Any, input: Tensor, lengths: Any, *more: Any, **options: Any) -> PackedSequence:
    if isinstance(lengths, list | tuple) and any(map(torch.is_tensor, lengths)):
        lengths = torch.stack([*map(torch.as_tensor, lengths)])
    return original(input, lengths.tensor if isinstance(lengths, _Lengths) else lengths, *more, **options)


def may_come_from_lengths(error: BaseException) -> bool:
    """Whether a trace may have failed because the model turns its lengths into a list or an array, to pack by them."""
    names = (frame.name for frame in traceback.extract_tb(error.__traceback__))
    return ".numpy()" in str(error) or rnn.pack_padded_sequence.__name__ in names


@contextmanager
def lengths_as_tensors() -> Iterator[None]:
    with (
        patched(FakeTensor, "tolist", _Lengths),
        patched(FakeTensor, "numpy", _Lengths),
        redirected(rnn.pack_padded_sequence, _pack_with_tensor),
    ):
        yield


class _Packing:
    """The replacements for one trace. It remembers the size of each batch that was packed."""

    def __init__(self) -> None:
        self._batches: list[tuple[Tensor, Any]] = []

    def _batch_of(self, sequence: PackedSequence) -> Any:
        if sequence.sorted_indices is not None:
            return sequence.sorted_indices.shape[0]
        for batch_sizes, batch in self._batches:
            if batch_sizes is sequence.batch_sizes:
                return batch
        batch = sequence.batch_sizes[0].item()
        assume(batch >= 1)
        self._batches.append((sequence.batch_sizes, batch))
        return batch

    def pack(self, original: Any, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
        x = x.transpose(0, 1) if batch_first else x
        assume(lengths.shape[0] == x.shape[1])
        data, batch_sizes = _pack(x, lengths)
        self._batches.append((batch_sizes, x.shape[1]))
        return data, batch_sizes

    def pad(
        self,
        original: Any,
        sequence: PackedSequence,
        batch_first: bool = False,
        padding_value: float = 0.0,
        total_length: Any = None,
    ) -> tuple[Tensor, Tensor]:
        steps = sequence.batch_sizes.shape[0] if total_length is None else total_length
        steps = steps.item() if torch.is_tensor(steps) else steps
        padded, lengths = _pad(sequence.data, sequence.batch_sizes, steps, self._batch_of(sequence), padding_value)
        padded = padded.transpose(0, 1) if batch_first else padded
        if (order := sequence.unsorted_indices) is None:
            return padded, lengths
        return padded.index_select(0 if batch_first else 1, order), lengths.index_select(0, order)

    def forward(self, original: Any, layer: Any, input: Any, hx: Any = None) -> Any:
        """Gives a recurrent layer its initial states, whose size it would read from `batch_sizes`."""
        if isinstance(input, PackedSequence) and hx is None:
            sizes = layer.num_layers * (2 if layer.bidirectional else 1), self._batch_of(input)
            hx = input.data.new_zeros(*sizes, layer.proj_size or layer.hidden_size)
            if isinstance(layer, nn.LSTM):
                hx = hx, input.data.new_zeros(*sizes, layer.hidden_size)
        return original(layer, input, hx)


def _check_arguments(original: Any, layer: Any, x: Tensor, states: Any, batch_sizes: Tensor | None) -> None:
    if batch_sizes is None:
        original(layer, x, states, batch_sizes)


@contextmanager
def traceable_packing() -> Iterator[None]:
    packing = _Packing()
    with ExitStack() as stack:
        stack.enter_context(patched(*PACK_SEQUENCES, packing.pack))
        stack.enter_context(redirected(rnn.pad_packed_sequence, packing.pad))
        for kind in (nn.LSTM, nn.GRU, nn.RNN):
            stack.enter_context(patched(kind, "forward", packing.forward))
        for kind in (nn.LSTM, nn.RNNBase):
            stack.enter_context(patched(kind, "check_forward_args", _check_arguments))
        yield
