"""Calls torch.export so that it keeps as many axes dynamic as it can, and records what it assumes of them."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
import torch.fx.experimental._config
from torch._decomp import global_decomposition_table
from torch.export import Dim, ExportedProgram, ShapesCollection

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.torch.arguments import Arguments, example_sizes, resized
from yobx.torch.tensors import static_shape

_aten = torch.ops.aten


def export_module(module: torch.nn.Module, arguments: Arguments) -> ExportedProgram:
    sizes = example_sizes(arguments.leaves)
    limits = {axis.variable: axis.high for leaf in arguments.leaves for axis in leaf.axes.values()}
    # An axis whose example has a size of 0 or 1 would be frozen at it. It gets one that ties it to no other axis.
    taken = {size for leaf in arguments.leaves for size in getattr(leaf.value, "shape", ())}
    free = next(size for size in count(2) if size not in taken)
    larger = {variable: size if size > 1 else min(free, limits[variable] or free) for variable, size in sizes.items()}
    if larger != sizes:
        with suppress(ConversionError):
            program = _export(module, arguments, larger)
            shapes = [static_shape(x) for x in user_inputs(program)]
            axes = (
                (shape[i], axis)
                for shape, x in zip(shapes, arguments.leaves, strict=True)
                for i, axis in x.axes.items()
            )
            if all(size is None or larger[axis.variable] == sizes[axis.variable] for size, axis in axes):
                return program
    return _export(module, arguments, sizes)


def _export(module: torch.nn.Module, arguments: Arguments, sizes: Mapping[Hashable, int]) -> ExportedProgram:
    values, shapes = [resized(leaf, sizes) for leaf in arguments.leaves], ShapesCollection()
    for leaf, value in zip(arguments.leaves, values, strict=True):
        if leaf.axes:  # With AUTO, export records an assumption where it would otherwise reject it.
            shapes[value] = {
                index: Dim.AUTO(a.scale * a.low + a.offset, a.high and a.scale * a.high + a.offset)
                for index, a in leaf.axes.items()
            }
    try:
        with tracing():
            return torch.export.export(module, *arguments.nested(values), dynamic_shapes=shapes if sizes else None)
    except Exception as error:
        raise ConversionError(f"torch.export cannot trace the model: {_own_words(error)}") from error


def _own_words(error: Exception) -> str:
    """Without the advice on debugging PyTorch that stands between the cause and the user's line."""
    cause, _, rest = str(error).partition("\n\n")
    _, marker, call = rest.partition("The following call raised this error:")
    return brief(
        f"{type(error).__name__}: {cause} {call.split('To fix')[0].split('The error above')[0] if marker else rest}"
    )


def user_inputs(program: ExportedProgram) -> list[Any]:
    """What PyTorch inferred for each leaf of the arguments."""
    pairs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    return [node.meta.get("val") for spec, node in pairs if spec.kind.name == "USER_INPUT"]


def size_oblivious() -> AbstractContextManager[Any]:
    """By default, export assumes that no dynamic size is 0 or 1, and keeps no record of where that mattered."""
    return torch.fx.experimental._config.patch(backed_size_oblivious=True)


@contextmanager
def tracing() -> Iterator[None]:
    with size_oblivious(), _whole_recurrences(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", "The tensor attributes? .*_flat_weights")
        yield


@contextmanager
def _whole_recurrences() -> Iterator[None]:
    """Export learns a recurrent layer's shapes by unrolling it, which is slow and freezes the time axis."""
    ops = _aten.lstm.input, _aten.gru.input, _aten.rnn_tanh.input, _aten.rnn_relu.input
    with ExitStack() as stack:
        stack.enter_context(
            patch.dict(global_decomposition_table["post_autograd"], dict.fromkeys(ops, _recurrent_shapes))
        )
        for op in ops:
            stack.callback(op._dispatch_cache.clear)
            stack.enter_context(
                patch.dict(op.py_kernels, {torch.DispatchKey.CompositeImplicitAutograd: _recurrent_shapes})
            )
            op._dispatch_cache.clear()
        yield


def _recurrent_shapes(x: torch.Tensor, states: Any, *settings: Any) -> tuple[torch.Tensor, ...]:
    if not torch._subclasses.fake_tensor.is_fake(x):
        raise ConversionError("a recurrent layer ran on real data while a model was being exported")
    states = states if isinstance(states, list | tuple) else [states]
    width = states[0].shape[-1] * (2 if settings[-2] else 1)
    return x.new_empty(*x.shape[:2], width), *(state.new_empty(state.shape) for state in states)
