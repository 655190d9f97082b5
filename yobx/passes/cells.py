"""Recognises the arithmetic of an LSTM, GRU or simple RNN cell in a Loop's body, however its sums are arranged."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from yobx.builder.lowering.recurrent import Cell
from yobx.passes.loop_reading import LoopReader
from yobx.passes.matching import NoMatch

#: A sum of products. It maps each left factor to its weights [width of the factor, width], `_BIAS` to a vector, and
#: a term that is no matrix product to `_WHOLE`.
_Linear: TypeAlias = dict[str, str]
_BIAS = _WHOLE = ""


class _Activation(NamedTuple):
    name: str
    alpha: float | None = None
    beta: float | None = None


class CellMatcher:
    """Each method takes the names of a new state and of the old one, and gives the cell and its input for one step."""

    def __init__(self, loop: LoopReader) -> None:
        self._loop = loop
        self._g = loop.outer
        self._linears: dict[str, _Linear] = {}

    def simple(self, new: str, old: str) -> tuple[Cell, str]:
        activation, total = self._activation(new)
        return self._cell("RNN", old, [self._linear(total)], [activation])

    def lstm(self, new_h: str, new_c: str, old_h: str, old_c: str) -> tuple[Cell, str]:
        loop = self._loop
        for output, squashed in loop.either_order(new_h, "Mul"):
            for kept, added in loop.either_order(new_c, "Add"):
                for entry, candidate in loop.either_order(added, "Mul"):
                    with suppress(NoMatch):
                        forget = loop.other_operand(kept, "Mul", old_c)
                        kinds, totals = zip(*map(self._activation, (entry, output, forget, candidate)), strict=True)
                        squash, state = self._activation(squashed)
                        if state == new_c and len(set(kinds[:3])) == 1:
                            return self._cell("LSTM", old_h, list(map(self._linear, totals)), [*kinds[2:], squash])
        raise NoMatch

    def gru(self, new: str, old: str) -> tuple[Cell, str]:
        loop = self._loop
        for kept, added in loop.either_order(new, "Add"):
            for rest, candidate in loop.either_order(added, "Mul"):
                with suppress(NoMatch):
                    update, (one, subtracted) = loop.other_operand(kept, "Mul", old), loop.operands(rest, "Sub")
                    if subtracted == update and loop.scalar(one) == 1:
                        return self._gru(old, update, candidate)
        raise NoMatch

    def _gru(self, old: str, update: str, candidate: str) -> tuple[Cell, str]:
        (gate, update_total), (squash, total) = self._activation(update), self._activation(candidate)
        for reset, terms, inner in self._resets(self._linear(total), old):
            with suppress(NoMatch):
                kind, reset_total = self._activation(reset)
                if kind == gate:
                    gates = [self._linear(update_total), self._linear(reset_total), terms]
                    return self._cell("GRU", old, gates, [gate, squash], inner)
        raise NoMatch

    def _resets(self, terms: _Linear, old: str) -> Iterator[tuple[str, _Linear, _Linear | None]]:
        """Each reading of a GRU's candidate: the reset gate, the sum without it, and the part that it scales after."""
        for factor, weights in terms.items():
            others = {key: value for key, value in terms.items() if key != factor}
            for reset, scaled in self._loop.either_order(factor, "Mul") if factor and old not in terms else ():
                if weights != _WHOLE and scaled == old:
                    yield reset, others | {old: weights}, None
                elif weights == _WHOLE:
                    with suppress(NoMatch):
                        inner = self._linear(scaled)
                        if inner.keys() - {_BIAS} == {old}:
                            yield reset, others | {old: inner[old]}, inner

    def _cell(
        self, op_type: str, old: str, gates: list[_Linear], activations: list[_Activation], inner: _Linear | None = None
    ) -> tuple[Cell, str]:
        g = self._g
        inputs = {factor for gate in gates for factor in gate} - {old, _BIAS}
        if len(inputs) != 1 or not all(gate.get(factor) for gate in gates for factor in (*inputs, old)):
            raise NoMatch
        (x,), units = inputs, self._loop.width(gates[0][old])
        if any(g.get_shape(gate[old]) != (units, units) or self._loop.width(gate[x]) != units for gate in gates):
            raise NoMatch
        zeros = g.constant(np.zeros(units, g.get_type(old)))
        biases = [gate.get(_BIAS, zeros) for gate in (*gates, *[{}] * (len(gates) - 1), inner or {})]
        attributes = {
            "activations": [activation.name for activation in activations],
            "activation_alpha": [a.alpha for a in activations if a.alpha is not None] or None,
            "activation_beta": [a.beta for a in activations if a.beta is not None] or None,
            "linear_before_reset": None if inner is None else 1,
        }
        kernels, recurrent = ([g.op.Transpose(gate[factor], perm=[1, 0]) for gate in gates] for factor in (x, old))
        return Cell(op_type, units, kernels, recurrent, biases, attributes), x

    def _activation(self, name: str) -> tuple[_Activation, str]:
        """The function that gives `name`, and its argument. Where there is none, the identity."""
        loop, node = self._loop, self._loop.node(name)
        # The recurrent kernels' Softplus overflows past 88, so such a cell stays a Loop.
        if node is not None and node.kind in ("Sigmoid", "Tanh", "Relu", "Elu", "LeakyRelu"):
            alpha = node.settings.get("alpha", {"Elu": 1.0, "LeakyRelu": 0.01}.get(node.kind))
            return _Activation(node.kind, alpha), loop.operands(name, node.kind)[0]
        with suppress(NoMatch):  # x / (|x| + 1)
            x, divisor = loop.operands(name, "Div")
            size, one = loop.with_scalar(divisor, "Add")
            if one == 1 and loop.operands(size, "Abs") == [x]:
                return _Activation("Softsign"), x
        with suppress(NoMatch):  # clip(x + offset, 0, top) / top
            clipped, top = loop.operands(name, "Div")
            shifted, low, high = loop.operands(clipped, "Clip", 3)
            x, offset = loop.with_scalar(shifted, "Add")
            if loop.scalar(low) == 0 < loop.scalar(high) == loop.scalar(top):
                return _Activation("HardSigmoid", 1 / loop.scalar(top), offset / loop.scalar(top)), x
        with suppress(NoMatch):  # max(min(slope * x + offset, 1), 0)
            capped, low_bound = loop.with_scalar(name, "Max")
            shifted, high_bound = loop.with_scalar(capped, "Min")
            scaled, offset = loop.with_scalar(shifted, "Add")
            x, slope = loop.with_scalar(scaled, "Mul")
            if (low_bound, high_bound) == (0, 1):
                return _Activation("HardSigmoid", slope, offset), x
        return _Activation("Affine", 1.0, 0.0), name

    def _linear(self, name: str) -> _Linear:
        if name not in self._linears:
            self._linears[name] = self._read_linear(name)
        return self._linears[name]

    def _read_linear(self, name: str) -> _Linear:
        g, loop, node = self._g, self._loop, self._loop.node(name)
        if node is None or g.get_rank(name) != 2:
            raise NoMatch
        if node.kind == "Mul":
            return {name: _WHOLE}
        if node.kind == "MatMul":
            left, weights = loop.operands(name, "MatMul")
            return self._product(left, loop.weights(weights))
        if node.kind != "Add":
            whole, start, end = loop.columns(name)
            if _WHOLE in (terms := self._linear(whole)).values():
                raise NoMatch
            return {factor: g.op.Slice(weights, [start], [end], [-1]) for factor, weights in terms.items()}
        total: _Linear = {}
        for operand in loop.operands(name, "Add"):
            for factor, weights in self._summand(operand, loop.width(name)).items():
                if factor in total and _WHOLE in (weights, total[factor]):
                    raise NoMatch
                total[factor] = g.op.Add(total[factor], weights) if factor in total else weights
        return total

    def _summand(self, name: str, width: int) -> _Linear:
        g, loop = self._g, self._loop
        if loop.varies(name):
            if loop.width(name) != width:
                raise NoMatch
            return self._linear(name)
        if (g.get_shape(name) or ())[:-1] not in ((), (1,)):
            raise NoMatch
        return {_BIAS: g.op.Expand(g.op.Reshape(loop.weights(name), [-1]), [width])}

    def _product(self, left: str, weights: str) -> _Linear:
        g, loop, node = self._g, self._loop, self._loop.node(left)
        if (g.get_rank(left), g.get_rank(weights)) != (2, 2):
            raise NoMatch
        if node is None or node.kind != "Concat" or node.settings["axis"] == 0:
            return {left: weights}
        parts = loop.operands(left, "Concat", 2)
        cut = loop.width(parts[0])
        if parts[0] == parts[1]:
            raise NoMatch
        return {parts[0]: g.op.Slice(weights, [0], [cut]), parts[1]: g.op.Slice(weights, [cut], [loop.width(left)])}
