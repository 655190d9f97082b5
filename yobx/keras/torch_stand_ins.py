"""Replacements for the parts of Keras's PyTorch back end that would tie a trace to the sizes of its examples.

They apply only while yobx traces. The model itself still runs Keras's own code, so the trials at other sizes and
`verify` check them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import torch
from keras import tree
from torch import Tensor
from torch.fx.traceback import annotate

from yobx._errors import ConversionError
from yobx.keras import torch_control_flow as control_flow
from yobx.keras.flat_call import VariableScope
from yobx.keras.internals import (
    DRAW_DROPOUT_MASKS,
    SEED_GENERATOR,
    backend_function,
    convolution_helper,
    current_path,
    takes_training,
)
from yobx.tensorflow.internals import all_layers
from yobx.torch.analysis.op_paths import LAYER_KEY
from yobx.torch.internals.tensors import is_fake
from yobx.torch.tracing.threads import patched, redirected


@contextmanager
def traceable_layers() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(patched(keras.Layer, "forward", _naming_nodes))
        stack.enter_context(patched(*DRAW_DROPOUT_MASKS, lambda *_: None))
        for kind in (keras.layers.RNN, keras.layers.LSTM, keras.layers.GRU):
            stack.enter_context(patched(kind, "inner_loop", _recurrent_steps))
        stack.enter_context(patched(keras.layers.TimeDistributed, "call", _time_steps))
        for stand_in in (
            control_flow.cond,
            control_flow.fori_loop,
            control_flow.scan,
            control_flow.switch,
            control_flow.while_loop,
        ):
            stack.enter_context(redirected(backend_function("core", stand_in.__name__), stand_in))
        stack.enter_context(redirected(backend_function("core", "convert_to_tensor"), _as_tensor))
        stack.enter_context(redirected(keras.backend.result_type, _result_type))
        for name in ("ones", "zeros"):
            stack.enter_context(redirected(backend_function("numpy", name), _filled))
        parameters = "inputs", "kernel_size", "strides", "data_format", "padding_mode", "dilation_rate"
        stack.enter_context(redirected(convolution_helper("_apply_same_padding", *parameters), _same_padding))
        # As a matrix product, a 1x1 convolution would need a Transpose on each side, and take in no normalisation.
        stack.enter_context(redirected(convolution_helper("_is_pointwise_kernel", "kernel"), lambda *_: False))
        yield


def with_global_generator() -> AbstractContextManager[Any]:
    """Makes the ops whose draws change from call to call use PyTorch's global generator. A trace can seed no other."""

    def generator(original: Callable[[Any], Any], seed: Any) -> Any:
        if seed is None or isinstance(seed, keras.random.SeedGenerator):
            return None
        if torch.compiler.is_exporting():
            raise ConversionError("a random op has a fixed seed, and ONNX cannot repeat PyTorch's draws")
        return original(seed)

    return patched(*SEED_GENERATOR, generator)


def _naming_nodes(original: Callable[..., Any], layer: keras.Layer, *arguments: Any, **options: Any) -> Any:
    with annotate({LAYER_KEY: current_path()}):
        return original(layer, *arguments, **options)


def _as_tensor(original: Callable[..., Tensor], x: Any, dtype: Any = None, *more: Any, **options: Any) -> Tensor:
    """Keeps a size dynamic as it becomes a tensor, and leaves out the casts that change nothing."""
    if isinstance(x, torch.SymInt | torch.SymFloat):
        default = "int32" if isinstance(x, torch.SymInt) else keras.config.floatx()
        return torch.scalar_tensor(x, dtype=original(0, dtype or default).dtype)
    if isinstance(x, list | tuple) and any(isinstance(item, torch.SymInt | torch.SymFloat) for item in tree.flatten(x)):
        return torch.stack([_as_tensor(original, item, dtype) for item in x])
    value = x.value if isinstance(x, keras.Variable) else x
    if is_fake(value) and value.element_size() < 8 and dtype in (None, str(value.dtype).removeprefix("torch.")):
        return value  # Such casts would be most of the trace. Only 64 bits may be narrowed.
    return original(x, dtype, *more, **options)


def _result_type(original: Callable[..., str], *dtypes: Any) -> str:
    return original(*(int if x is torch.SymInt else float if x is torch.SymFloat else x for x in dtypes))


def _filled(original: Callable[..., Tensor], shape: Any, *more: Any, **options: Any) -> Tensor:
    return original((shape,) if isinstance(shape, torch.SymInt) else shape, *more, **options)


def _recurrent_steps(
    original: Callable[..., Any], layer: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False
) -> tuple[Any, Any, Any]:
    """Runs a layer's cell in one scan, where Keras loops in Python. The `recurrent` pass makes one node of that.

    Returns the last output, all outputs and the last states.
    """
    if layer.unroll:
        return original(layer, sequences, initial_state, mask, training)
    cell = partial(layer.cell, training=training) if takes_training(layer.cell) else layer.cell
    start = tuple(initial_state) if tree.is_nested(initial_state) else (initial_state,)
    flags = tree.flatten(mask)[0]
    steps = [x.transpose(0, 1) for x in (sequences, *([] if flags is None else [flags.bool()]))]
    steps = [x.flip(0) for x in steps] if layer.go_backwards else steps
    with VariableScope():  # In training, this call also makes the cell draw its dropout masks, which all steps share.
        first_output, _ = cell(sequences[:, 0], start)
    repeats_output = flags is not None and not layer.zero_output_for_mask
    previous = [torch.zeros(first_output.shape, dtype=first_output.dtype)] if repeats_output else []

    def step(carried: tuple[Any, list[Tensor]], rows: list[Tensor]) -> tuple[Any, Tensor]:
        old, previous = carried
        output, new = cell(rows[0], old)
        new = tree.pack_sequence_as(old, tree.flatten(new))
        if flags is not None:
            output = _where(rows[1], output, previous[0] if repeats_output else torch.zeros_like(output))
            new = tree.map_structure(partial(_where, rows[1]), new, old)
        return (new, [output] if repeats_output else []), output

    (last_states, _), outputs = control_flow.scanned(step, (start, previous), steps)
    return outputs[-1], outputs.transpose(0, 1), list(last_states)


def _time_steps(
    original: Callable[..., Any], layer: Any, inputs: Tensor, training: Any = None, mask: Any = None
) -> Any:
    """Applies a `TimeDistributed` to a dynamic number of steps, where Keras loops in Python."""
    if isinstance(inputs.shape[1], int):
        return original(layer, inputs, training, mask)
    given = [inputs] if mask is None else [inputs, mask]

    def one_step(rows: Sequence[Tensor]) -> Tensor:
        x, *flags = (row[:, None] for row in rows)
        return original(layer, x, training, *flags)[:, 0]

    if not training and all(map(_keeps_rows_apart, all_layers(layer))):
        return one_step([x.flatten(0, 1) for x in given]).unflatten(0, inputs.shape[:2])
    _, outputs = control_flow.scanned(lambda _, rows: ((), one_step(rows)), (), [x.transpose(0, 1) for x in given])
    return outputs.transpose(0, 1)


def _keeps_rows_apart(layer: keras.Layer) -> bool:
    """Whether each row of the layer's result is sure to depend on one row of its batch, given that of inner layers."""
    if isinstance(layer, keras.Sequential):
        return True
    return type(layer).__module__.startswith("keras.src.layers.") and not isinstance(layer, keras.layers.Lambda)


def _where(flags: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(flags[(..., *[None] * (chosen.ndim - flags.ndim))], chosen, otherwise)


def _same_padding(
    original: Callable[..., Any],
    x: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    data_format: str,
    padding_mode: str = "constant",
    dilation_rate: int | Sequence[int] = 1,
) -> tuple[Tensor, Any]:
    """Pads a channels-first tensor without asking whether both sides get the same, which depends on its size.

    Returns the tensor, and the padding that is left to the convolution or pool.
    """
    rates = [dilation_rate] * len(window) if isinstance(dilation_rate, int) else dilation_rate
    pads = []
    for size, length, stride, rate in zip(x.shape[2:], window, strides, rates, strict=True):
        last_step = 1 if stride == 1 else (size - 1) % stride + 1
        total = torch.sym_max((length - 1) * rate + 1 - last_step, 0)
        pads.append((total // 2, total - total // 2))
    if all(isinstance(before, int) and before == after for before, after in pads):
        return x, [before for before, _ in pads]
    return torch.nn.functional.pad(x, [n for pair in reversed(pads) for n in pair], padding_mode), 0
