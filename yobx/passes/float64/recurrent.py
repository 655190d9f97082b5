"""RNN, GRU and LSTM in float64, as a Loop for each direction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from yobx._errors import ConversionError
from yobx.builder.lowering.iteration import scan
from yobx.builder.lowering.terms import Term, arange, node, stack, where
from yobx.passes.float64.activations import LOWERINGS as ACTIVATIONS
from yobx.passes.float64.activations import sigmoid

_Activation = Callable[[Term], Term]

#: Each function, with the defaults of the parameters that it takes: alpha, and then beta.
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
    """One direction. Its steps take the input's share of the gates, and the states, and return the new states."""

    recurrent_kernel: Term
    recurrent_bias: Term
    peepholes: Term | None
    activations: Sequence[_Activation]
    settings: dict[str, Any]

    def gates(self, values: Term, count: int) -> list[Term]:
        units = self.recurrent_kernel.size(1)
        return [values.cut(-1, units * index, units * (index + 1)) for index in range(count)]

    def recurrence(self, hidden: Term) -> Term:
        return hidden @ self.recurrent_kernel.T + self.recurrent_bias

    def activate(self, index: int, x: Term) -> Term:
        limit = self.settings.get("clip")
        return self.activations[index](x if limit is None else x.clip(-limit, limit))

    def rnn(self, given: Term, hidden: Term) -> list[Term]:
        return [self.activate(0, given + self.recurrence(hidden))]

    def gru(self, given: Term, hidden: Term) -> list[Term]:
        own = self.recurrence(hidden)
        keep, reset = (self.activate(0, gate) for gate in self.gates(given + own, 2))
        if self.settings.get("linear_before_reset"):
            carried = reset * self.gates(own, 3)[2]
        else:
            carried = self.gates(self.recurrence(reset * hidden), 3)[2]
        return [(1 - keep) * self.activate(1, self.gates(given, 3)[2] + carried) + keep * hidden]

    def lstm(self, given: Term, hidden: Term, cell: Term) -> list[Term]:
        gates = self.gates(given + self.recurrence(hidden), 4)  # Input, output, forget and cell.

        def opened(index: int, cell: Term) -> Term:
            peephole = 0 if self.peepholes is None else self.gates(self.peepholes, 3)[index] * cell
            return self.activate(0, gates[index] + peephole)

        write = opened(0, cell)
        keep = 1 - write if self.settings.get("input_forget") else opened(2, cell)
        cell = keep * cell + write * self.activate(1, gates[3])
        return [opened(1, cell) * self.activations[2](cell), cell]


def _activations(names: Sequence[str], settings: dict[str, Any]) -> Iterator[_Activation]:
    """Each function that has parameters takes the next ones from the node's lists."""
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
    kernels, recurrent_kernels, *optional = rest
    biases, lengths, *starts, peepholes = [*optional, *[None] * 5][:5]
    directions = _DIRECTIONS[settings.get("direction", "forward")]
    activations = list(_activations(settings.get("activations") or defaults * len(directions), settings))
    batch_axis = 0 if settings.get("layout") else 1
    x.g.annotate(x.name, shape=[None] * 3)
    x, width = x.move(batch_axis, 1), kernels.size(1)
    biases = x.zeros(len(directions), 2 * width) if biases is None else biases
    zeros = x.zeros(x.size(1), recurrent_kernels.size(2))
    is_real = None if lengths is None else (arange(x.size(0))[:, None] < lengths.int64())[..., None]
    outputs, finals = [], []
    for index, direction in enumerate(directions):
        own = activations[index * len(defaults) :], settings
        cell = _Cell(
            recurrent_kernels[index], biases[index][width:], None if peepholes is None else peepholes[index], *own
        )
        states = [zeros if start is None else start.take(index, 1 - batch_axis) for start in starts[:state_count]]
        sequences = [x @ kernels[index].T + biases[index][:width], *([] if is_real is None else [is_real])]
        last, (y,) = scan([s.cut(0, step=direction) for s in sequences], states, partial(_advance, partial(step, cell)))
        outputs.append(y.reshape(x.size(0), *zeros.sizes).cut(0, step=direction))
        finals.append(last)
    y = stack(outputs, 1)
    return [y if batch_axis else y.move(2, 0), *(stack(states, 1 - batch_axis) for states in zip(*finals, strict=True))]


def _advance(step: Callable[..., list[Term]], rows: list[Term], *states: Term) -> tuple[list[Term], list[Term]]:
    """Past its length, a sequence keeps its states, and its output is zero."""
    given, *is_real = rows
    updates = step(given, *states)
    if not is_real:
        return updates, updates[:1]
    kept = [where(is_real[0], new, old) for new, old in zip(updates, states, strict=True)]
    return kept, [where(is_real[0], updates[0], 0)]


LOWERINGS = {
    "RNN": partial(_layer, _Cell.rnn, ["Tanh"], 1),
    "GRU": partial(_layer, _Cell.gru, ["Sigmoid", "Tanh"], 1),
    "LSTM": partial(_layer, _Cell.lstm, ["Sigmoid", "Tanh", "Tanh"], 2),
}
