"""LSTM, GRU and RNN in the forms that OpenCV runs: one direction, the usual activations, and no lengths for an LSTM."""

from __future__ import annotations

import math
from typing import Any

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.terms import Term, arange, concat, maximum, names, node, nodes, where
from yobx.targets.onnxruntime.float64.recurrent import LOWERINGS as AS_LOOP

#: The activations that OpenCV has for one direction.
_ACTIVATIONS = {"LSTM": [["Sigmoid", "Tanh", "Tanh"]], "GRU": [["Sigmoid", "Tanh"]], "RNN": [["Tanh"], ["Relu"]]}
#: A gate whose sum is this far from 0 is fully open or shut.
_SATURATION = 1e4

Operands = list[Any]


def _rule(g: GraphBuilder, source: Node) -> list[str] | None:
    operands: Operands = [Term(g, name) if name else None for name in source.operands]
    operands += [None] * (8 - len(operands))
    settings = {key: value for key, value in source.settings.items() if (key, value) != ("clip", math.inf)}
    usual = [one_direction * count for one_direction in _ACTIVATIONS[source.kind] for count in (1, 2)]
    has_clip = source.kind == "LSTM" and ("clip" in settings or settings.get("input_forget"))
    if has_clip or list(settings.get("activations", usual[0])) not in usual or settings.get("layout"):
        results = AS_LOOP[source.kind](*operands, **settings)
    elif source.kind == "RNN" or _fits(source):
        return None
    else:
        kept = {key: value for key, value in settings.items() if key != "direction" and not key.startswith("activ")}
        results = _by_direction(source.kind, operands, settings.get("direction", "forward"), kept)
    return list(names(results[: len(source.results)]))


def _fits(source: Node) -> bool:
    _, _, _, bias, lengths, start = [*source.operands, "", "", ""][:6]
    direction = source.settings.get("direction", "forward")
    if source.kind == "LSTM":
        return not lengths and direction != "reverse"
    is_plain = direction == "forward" and len(source.results) == 1 and "activations" not in source.settings
    return bool(is_plain and bias and start and not lengths)


def _by_direction(kind: str, operands: Operands, direction: str, settings: dict[str, Any]) -> list[Term]:
    x, *_, lengths = operands[:5]
    for value, rank in ((x, 3), (lengths, 1)):
        if value is not None:
            value.g.annotate(value.name, shape=[None] * rank)

    def reverse(sequence: Term) -> Term:
        return sequence[::-1] if lengths is None else node("ReverseSequence", sequence, lengths.int64())

    def run(index: int, is_reversed: bool) -> list[Term]:
        own = [value if value is None or value is lengths else value[index : index + 1] for value in operands[1:]]
        y, *finals = _forward(kind, reverse(x) if is_reversed else x, own, settings)
        return [reverse(y[:, 0])[:, None] if is_reversed else y, *finals]

    reversals = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    ys, *finals = zip(*map(run, range(2), reversals), strict=True)
    return [concat(ys, 1), *map(concat, finals)]


def _forward(kind: str, x: Term, operands: Operands, settings: dict[str, Any]) -> list[Term]:
    """Runs one direction without lengths, and picks the results at the lengths."""
    kernel, recurrent_kernel, bias, lengths, *starts = operands
    units, batch = recurrent_kernel.size(2), x.size(1)
    is_within = None if lengths is None else (arange(x.size(0))[:, None] < lengths.int64()[None])[..., None]
    if kind == "GRU":
        # OpenCV 5 needs a first state for a batch. OpenCV 4 needs every operand, and has only the first result.
        bias = x.zeros(1, 6 * units) if bias is None else bias
        start = x.zeros(1, batch, units) if starts[0] is None else starts[0]
        y = node(kind, x, kernel, recurrent_kernel, bias, None, start, **settings)
        hidden, cells = y[-1], []
    else:
        if is_within is not None:
            x, kernel = _holding_the_cell(x, kernel, is_within, units)
        y, hidden, *cells = nodes(kind, 3, x, kernel, recurrent_kernel, bias, None, *starts, **settings)
    if is_within is None:
        return [y, hidden, *cells]
    y = where(is_within[:, None], y, 0)
    last_steps = maximum(lengths.int64() - 1, 0) * batch + arange(batch)
    return [y, y.reshape(x.size(0) * batch, units).take(last_steps[None]), *cells]


def _holding_the_cell(x: Term, kernel: Term, is_within: Term, units: Term) -> tuple[Term, Term]:
    """Adds a feature that is 1 past a row's length. There it shuts the input gate and opens the forget gate."""
    push = x.constant([[-_SATURATION], [0], [_SATURATION], [0]]).expand(4, units).reshape(1, 4 * units, 1)
    return concat([where(is_within, x, 0), (~is_within).cast(x.dtype)], 2), concat([kernel, push], 2)


RULES: dict[str, editor.Rule] = dict.fromkeys(_ACTIVATIONS, _rule)
