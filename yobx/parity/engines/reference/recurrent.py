"""Replacements for LSTM, GRU and RNN, which in `onnx.reference` ignore `sequence_lens` and most activations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

Array = np.ndarray
Activation = Callable[[Array], Array]

#: For each activation, its function, and the defaults of the parameters (alpha, beta) that it takes.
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
    """Computes an LSTM, GRU or RNN node. Past a row's length, its outputs are 0 and its states stay unchanged."""
    kernel, recurrent_kernel, *optional = operands
    bias, lengths, hidden, cell, peepholes = (*optional, *[None] * 5)[:5]
    starts = [hidden, cell] if op_type == "LSTM" else [hidden]
    if is_batch_first := attributes.get("layout"):
        x, starts = x.swapaxes(0, 1), [None if start is None else start.swapaxes(0, 1) for start in starts]
    steps, batch, _ = x.shape
    directions, width, units = recurrent_kernel.shape
    bias = np.zeros((directions, 2 * width)) if bias is None else bias
    peepholes = np.zeros((directions, 3 * units)) if peepholes is None else peepholes
    states = np.array([np.zeros((directions, batch, units)) if s is None else s for s in starts], np.float64)
    activations = [*_activations(op_type, directions, attributes)]
    count = len(_DEFAULT_ACTIVATIONS[op_type])
    y = np.zeros((steps, directions, batch, units))
    for direction in range(directions):
        input_bias, recurrent_bias = np.split(bias[direction], 2)
        inputs = x.astype(np.float64) @ kernel[direction].T + input_bias
        weights = recurrent_kernel[direction].T, recurrent_bias, peepholes[direction]
        step = partial(_STEPS[op_type], attributes, activations[direction * count : (direction + 1) * count], *weights)
        is_reversed = direction == 1 or attributes.get("direction") == "reverse"
        for time in reversed(range(steps)) if is_reversed else range(steps):
            rows = slice(None) if lengths is None else time < lengths
            states[:, direction, rows] = step(inputs[time, rows], *states[:, direction, rows])
            y[time, direction, rows] = states[0, direction, rows]
    results = (y.transpose(2, 0, 1, 3), *states.swapaxes(1, 2)) if is_batch_first else (y, *states)
    return tuple(result.astype(x.dtype) for result in results)


def _activations(op_type: str, directions: int, attributes: dict[str, Any]) -> Iterator[Activation]:
    """Yields the node's activations. Each consumes the next alpha or beta only if it has such a parameter."""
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
    gate, activate = activations
    x_update, x_reset, x_new = np.split(x, 3, -1)
    h_update, h_reset, h_new = np.split(h @ kernel + bias, 3, -1)
    update, reset = gate(x_update + h_update), gate(x_reset + h_reset)
    linear_before_reset = attributes.get("linear_before_reset")
    from_state = reset * h_new if linear_before_reset else np.split((reset * h) @ kernel + bias, 3, -1)[2]
    return [(1 - update) * activate(x_new + from_state) + update * h]


def _lstm_step(
    attributes: Any, activations: Sequence[Activation], kernel: Array, bias: Array, peepholes: Array, *values: Array
) -> list[Array]:
    gate, activate_candidate, activate_cell = activations
    x, h, c = values
    input_gate, output, forget, candidate = np.split(x + h @ kernel + bias, 4, -1)
    input_peephole, output_peephole, forget_peephole = np.split(peepholes, 3)
    input_gate = gate(input_gate + input_peephole * c)
    forget = 1 - input_gate if attributes.get("input_forget") else gate(forget + forget_peephole * c)
    c = forget * c + input_gate * activate_candidate(candidate)
    return [gate(output + output_peephole * c) * activate_cell(c), c]


_STEPS: dict[str, Callable[..., list[Array]]] = {"GRU": _gru_step, "LSTM": _lstm_step, "RNN": _rnn_step}
