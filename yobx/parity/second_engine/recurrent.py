"""LSTM, GRU and RNN. Those of `onnx.reference` ignore `sequence_lens` and most activations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

Array = np.ndarray
Activation = Callable[[Array], Array]

#: Each function of (x, alpha, beta), with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], dict[str, float]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1, "beta": 0}),
    "elu": (lambda x, alpha: np.where(x >= 0, x, alpha * np.expm1(x)), {"alpha": 1}),
    "hardsigmoid": (lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": (lambda x, alpha: np.where(x >= 0, x, alpha * x), {"alpha": 0.01}),
    "relu": (lambda x: np.maximum(x, 0), {}),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": 1, "beta": 1}),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), {}),
    "softplus": (lambda x: np.logaddexp(x, 0), {}),
    "softsign": (lambda x: x / (1 + np.abs(x)), {}),
    "tanh": (np.tanh, {}),
    "thresholdedrelu": (lambda x, alpha: np.where(x >= alpha, x, 0), {"alpha": 1}),
}
_DEFAULT_ACTIVATIONS = {"GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"], "RNN": ["Tanh"]}


def recurrent_layer(op_type: str, opset: int, x: Array, *operands: Any, **attributes: Any) -> tuple[Array, ...]:
    """Past a row's length its outputs are 0, and its states stay as they are."""
    kernel, recurrent_kernel, *optional = operands
    bias, lengths, hidden, cell, peepholes = (*optional, *[None] * 5)[:5]
    starts = [hidden, cell] if op_type == "LSTM" else [hidden]
    if is_batch_first := attributes.get("layout"):
        x, starts = x.swapaxes(0, 1), [None if start is None else start.swapaxes(0, 1) for start in starts]
    (steps, batch, _), (directions, width, units) = x.shape, recurrent_kernel.shape
    bias = np.zeros((directions, 2 * width)) if bias is None else bias
    peepholes = np.zeros((directions, 3 * units)) if peepholes is None else peepholes
    states = np.array([np.zeros((directions, batch, units)) if s is None else s for s in starts], np.float64)
    activations, count = [*_activations(op_type, directions, attributes)], len(_DEFAULT_ACTIVATIONS[op_type])
    y = np.zeros((steps, directions, batch, units))
    for way in range(directions):
        own_bias, recurrent_bias = np.split(bias[way], 2)
        inputs = x.astype(np.float64) @ kernel[way].T + own_bias
        weights = recurrent_kernel[way].T, recurrent_bias, peepholes[way]
        step = partial(_STEPS[op_type], attributes, activations[way * count : (way + 1) * count], *weights)
        for time in range(steps)[:: -1 if way or attributes.get("direction") == "reverse" else 1]:
            rows = slice(None) if lengths is None else time < lengths
            states[:, way, rows] = step(inputs[time, rows], *states[:, way, rows])
            y[time, way, rows] = states[0, way, rows]
    results = (y.transpose(2, 0, 1, 3), *states.swapaxes(1, 2)) if is_batch_first else (y, *states)
    return tuple(result.astype(x.dtype) for result in results)


def _activations(op_type: str, directions: int, attributes: dict[str, Any]) -> Iterator[Activation]:
    """Each takes the next alpha and beta only if it has such a parameter."""
    given = {name: iter(attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")}
    for name in attributes.get("activations", _DEFAULT_ACTIVATIONS[op_type] * directions):
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = {key: next(given[key], default) for key, default in defaults.items()}
        yield partial(_clipped, partial(function, **parameters), attributes.get("clip", np.inf))


def _clipped(function: Activation, limit: float, x: Array) -> Array:
    return function(np.clip(x, -limit, limit))


def _rnn_step(
    attributes: Any, activations: Sequence[Activation], kernel: Array, bias: Array, peepholes: Array, x: Array, h: Array
) -> list[Array]:
    return [activations[0](x + h @ kernel + bias)]


def _gru_step(
    attributes: Any, activations: Sequence[Activation], kernel: Array, bias: Array, peepholes: Array, x: Array, h: Array
) -> list[Array]:
    gate, squash = activations
    (x_update, x_reset, x_new), (h_update, h_reset, h_new) = np.split(x, 3, -1), np.split(h @ kernel + bias, 3, -1)
    update, reset = gate(x_update + h_update), gate(x_reset + h_reset)
    resets_last = attributes.get("linear_before_reset")
    recalled = reset * h_new if resets_last else np.split((reset * h) @ kernel + bias, 3, -1)[2]
    return [(1 - update) * squash(x_new + recalled) + update * h]


def _lstm_step(
    attributes: Any, activations: Sequence[Activation], kernel: Array, bias: Array, peepholes: Array, *values: Array
) -> list[Array]:
    (gate, squash_input, squash_output), (x, h, c) = activations, values
    entry, output, forget, candidate = np.split(x + h @ kernel + bias, 4, -1)
    entry_peephole, output_peephole, forget_peephole = np.split(peepholes, 3)
    entry = gate(entry + entry_peephole * c)
    forget = 1 - entry if attributes.get("input_forget") else gate(forget + forget_peephole * c)
    c = forget * c + entry * squash_input(candidate)
    return [gate(output + output_peephole * c) * squash_output(c), c]


_STEPS: dict[str, Callable[..., list[Array]]] = {"GRU": _gru_step, "LSTM": _lstm_step, "RNN": _rnn_step}
