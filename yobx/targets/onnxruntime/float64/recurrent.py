"""RNN, GRU and LSTM in float64, as a Loop for each direction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from yobx._errors import ConversionError
from yobx.lowering.iteration import scan
from yobx.lowering.terms import Term, arange, node, stack, where
from yobx.targets.onnxruntime.float64.activations import LOWERINGS as ACTIVATIONS
from yobx.targets.onnxruntime.float64.activations import sigmoid

_Activation = Callable[[Term], Term]

#: Each activation, with the defaults of the parameters that it takes: alpha, and then beta.
_FUNCTIONS: dict[str, tuple[Callable[..., Term], Sequence[float]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1, 0)),
    "elu": (ACTIVATIONS["Elu"], (1,)),
    "hardsigmoid": (ACTIVATIONS["HardSigmoid"], (0.2, 0.5)),
    "leakyrelu": (ACTIVATIONS["LeakyRelu"], (0.01,)),
    "relu": (ACTIVATIONS["Relu"], ()),
    "scaledtanh": (lambda x, alpha, beta: alpha * node("Tanh", beta * x), (1, 1)),
    "sigmoid": (sigmoid, ()),
    "softplus": (ACTIVATIONS["Softplus"], ()),
    "softsign": (ACTIVATIONS["Softsign"], ()),
    "tanh": (partial(node, "Tanh"), ()),
    "thresholdedrelu": (ACTIVATIONS["ThresholdedRelu"], (1,)),
}


@dataclass(frozen=True)
class _Cell:
    """The weights and settings of one direction of a layer.

    `rnn`, `gru` and `lstm` each compute one time step. They take `projected`, which is the step's input times the input
    weights plus the input bias, and then the states. They return the new states, with the hidden state first.
    """

    recurrent_kernel: Term
    recurrent_bias: Term
    peepholes: Term | None
    activations: Sequence[_Activation]
    settings: dict[str, Any]

    def gates(self, values: Term, count: int) -> list[Term]:
        """Returns the first `count` gates, which lie side by side on the last axis of `values`."""
        units = self.recurrent_kernel.size(1)
        return [values.cut(-1, units * index, units * (index + 1)) for index in range(count)]

    def recurrence(self, hidden: Term) -> Term:
        return hidden @ self.recurrent_kernel.T + self.recurrent_bias

    def activate(self, index: int, x: Term) -> Term:
        """Applies the activation at `index`, after clipping `x` if the node asks for that."""
        limit = self.settings.get("clip")
        return self.activations[index](x if limit is None else x.clip(-limit, limit))

    def rnn(self, projected: Term, hidden: Term) -> list[Term]:
        return [self.activate(0, projected + self.recurrence(hidden))]

    def gru(self, projected: Term, hidden: Term) -> list[Term]:
        recurrent = self.recurrence(hidden)
        keep, reset = (self.activate(0, gate) for gate in self.gates(projected + recurrent, 2))
        if self.settings.get("linear_before_reset"):
            carried = reset * self.gates(recurrent, 3)[2]
        else:
            carried = self.gates(self.recurrence(reset * hidden), 3)[2]
        return [(1 - keep) * self.activate(1, self.gates(projected, 3)[2] + carried) + keep * hidden]

    def lstm(self, projected: Term, hidden: Term, cell: Term) -> list[Term]:
        gates = self.gates(projected + self.recurrence(hidden), 4)  # Input, output, forget and cell.

        def gate_value(index: int, cell: Term) -> Term:
            peephole = 0 if self.peepholes is None else self.gates(self.peepholes, 3)[index] * cell
            return self.activate(0, gates[index] + peephole)

        write = gate_value(0, cell)
        keep = 1 - write if self.settings.get("input_forget") else gate_value(2, cell)
        cell = keep * cell + write * self.activate(1, gates[3])
        return [gate_value(1, cell) * self.activations[2](cell), cell]


def _activations(names: Sequence[str], settings: dict[str, Any]) -> Iterator[_Activation]:
    """Yields each named activation, bound to the next unused values of `activation_alpha` and `activation_beta`."""
    lists = [iter(settings.get(key, ())) for key in ("activation_alpha", "activation_beta")]
    for name in names:
        if name.lower() not in _FUNCTIONS:
            raise ConversionError(f"{name!r} is not one of its activations")
        function, defaults = _FUNCTIONS[name.lower()]
        values = (next(given, default) for given, default in zip(lists, defaults, strict=False))
        yield partial(function, **dict(zip(("alpha", "beta"), values, strict=False)))


#: For each direction of a layer, the step by which it slices the time axis.
_DIRECTIONS: dict[str, list[int | None]] = {"forward": [None], "reverse": [-1], "bidirectional": [None, -1]}


def _layer(
    step: Callable[..., list[Term]], defaults: list[str], state_count: int, x: Term, *rest: Any, **settings: Any
) -> list[Term]:
    """Lowers an RNN, GRU or LSTM node, whose operands after `x` are `rest`.

    `step` is the method of `_Cell` for one time step. `defaults` names the default activations of one direction.
    """
    kernels, recurrent_kernels, *optional = rest
    biases, lengths, initial_hidden, initial_cell, peepholes = [*optional, *[None] * 5][:5]
    starts = [initial_hidden, initial_cell][:state_count]
    directions = _DIRECTIONS[settings.get("direction", "forward")]
    activations = list(_activations(settings.get("activations") or defaults * len(directions), settings))
    batch_axis = 0 if settings.get("layout") else 1
    x.g.annotate(x.name, shape=[None] * 3)
    x = x.move(batch_axis, 1)
    width = kernels.size(1)
    biases = x.zeros(len(directions), 2 * width) if biases is None else biases
    zeros = x.zeros(x.size(1), recurrent_kernels.size(2))
    is_within_length = None if lengths is None else (arange(x.size(0))[:, None] < lengths.int64())[..., None]
    outputs, finals = [], []
    for index, direction in enumerate(directions):
        cell = _Cell(
            recurrent_kernel=recurrent_kernels[index],
            recurrent_bias=biases[index][width:],
            peepholes=None if peepholes is None else peepholes[index],
            activations=activations[index * len(defaults) :],
            settings=settings,
        )
        states = [zeros if start is None else start.take(index, 1 - batch_axis) for start in starts]
        sequences = [x @ kernels[index].T + biases[index][:width]]
        if is_within_length is not None:
            sequences.append(is_within_length)
        last, (y,) = scan([s.cut(0, step=direction) for s in sequences], states, partial(_advance, partial(step, cell)))
        outputs.append(y.reshape(x.size(0), *zeros.sizes).cut(0, step=direction))
        finals.append(last)
    y = stack(outputs, 1)
    return [y if batch_axis else y.move(2, 0), *(stack(states, 1 - batch_axis) for states in zip(*finals, strict=True))]


def _advance(step: Callable[..., list[Term]], rows: list[Term], *states: Term) -> tuple[list[Term], list[Term]]:
    """Runs one time step for `scan`. Past its length, a sequence keeps its states, and its output is zero."""
    updates = step(rows[0], *states)
    if len(rows) == 1:  # The node has no sequence lengths.
        return updates, updates[:1]
    is_within_length = rows[1]
    kept = [where(is_within_length, new, old) for new, old in zip(updates, states, strict=True)]
    return kept, [where(is_within_length, updates[0], 0)]


LOWERINGS = {
    "RNN": partial(_layer, _Cell.rnn, ["Tanh"], 1),
    "GRU": partial(_layer, _Cell.gru, ["Sigmoid", "Tanh"], 1),
    "LSTM": partial(_layer, _Cell.lstm, ["Sigmoid", "Tanh", "Tanh"], 2),
}
