"""The matcher for an LSTM, GRU or simple RNN cell in a Loop's body, however the cell's sums are arranged."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from yobx.lowering.recurrent import Cell
from yobx.passes.analysis.loop_bodies import LoopReader
from yobx.passes.analysis.patterns import NoMatch

#: A sum of matrix products, such as `x @ W + h @ R + b`. It maps each left factor to its weights, whose shape is
#: [width of the factor, width of the sum]. The key `_BIAS` maps to the bias vector. A summand that is not a matrix
#: product is a key too, and maps to `_NO_WEIGHTS`.
_Linear: TypeAlias = dict[str, str]
_BIAS = ""
_NO_WEIGHTS = ""


class _Activation(NamedTuple):
    """An activation function, as the attributes of ONNX's recurrent operators describe it."""

    name: str
    alpha: float | None = None
    beta: float | None = None


class CellMatcher:
    """Matches the update of a Loop's states as a standard cell.

    Each public method takes the new and the old value of each state. It returns the cell and the cell's input for one
    step, or raises `NoMatch`.
    """

    def __init__(self, loop: LoopReader) -> None:
        self._loop = loop
        self._g = loop.outer
        self._linears: dict[str, _Linear] = {}

    def simple(self, new: str, old: str) -> tuple[Cell, str]:
        """Matches `new = activation(x @ W + old @ R + b)`."""
        activation, total = self._activation(new)
        return self._cell("RNN", old, [self._linear(total)], [activation])

    def lstm(self, new_h: str, new_c: str, old_h: str, old_c: str) -> tuple[Cell, str]:
        """Matches `new_c = forget_gate * old_c + input_gate * candidate` and `new_h = output_gate * f(new_c)`."""
        loop = self._loop
        for output_gate, activated_c in loop.either_order(new_h, "Mul"):
            for kept, added in loop.either_order(new_c, "Add"):
                for input_gate, candidate in loop.either_order(added, "Mul"):
                    with suppress(NoMatch):
                        forget_gate = loop.other_operand(kept, "Mul", old_c)
                        gates = input_gate, output_gate, forget_gate, candidate  # This is ONNX's order.
                        activations, totals = zip(*map(self._activation, gates), strict=True)
                        *for_gates, for_candidate = activations
                        for_state, state = self._activation(activated_c)
                        if state == new_c and len(set(for_gates)) == 1:
                            linears = [self._linear(total) for total in totals]
                            return self._cell("LSTM", old_h, linears, [for_gates[-1], for_candidate, for_state])
        raise NoMatch

    def gru(self, new: str, old: str) -> tuple[Cell, str]:
        """Matches `new = update_gate * old + (1 - update_gate) * candidate`, or the same with the two exchanged."""
        for gate, open_value, closed_value in self._blends(new):
            with suppress(NoMatch):
                if old in (open_value, closed_value):
                    return self._gru(old, gate, closed_value if open_value == old else open_value, open_value != old)
        raise NoMatch

    def _blends(self, name: str) -> Iterator[tuple[str, str, str]]:
        """Yields gate, a and b for each way to read `name` as `gate * a + (1 - gate) * b` or `gate * (a - b) + b`."""
        loop = self._loop
        for first, second in loop.either_order(name, "Add"):
            for gate, a in loop.either_order(first, "Mul"):
                with suppress(NoMatch):
                    minuend, subtrahend = loop.operands(a, "Sub")
                    if subtrahend == second:
                        yield gate, minuend, second
                for complement, b in loop.either_order(second, "Mul"):
                    with suppress(NoMatch):
                        one, subtracted = loop.operands(complement, "Sub")
                        if subtracted == gate and loop.scalar(one) == 1:
                            yield gate, a, b

    def _gru(self, old: str, update_gate: str, candidate: str, is_exchanged: bool) -> tuple[Cell, str]:
        gate_activation, update_total = self._activation(update_gate)
        update = self._linear(update_total)
        if is_exchanged:  # 1 - Sigmoid(t) is Sigmoid(-t).
            if gate_activation.name != "Sigmoid" or _NO_WEIGHTS in update.values():
                raise NoMatch
            update = {factor: self._g.op.Neg(weights) for factor, weights in update.items()}
        candidate_activation, candidate_total = self._activation(candidate)
        for reset_gate, terms, reset_part in self._reset_gates(self._linear(candidate_total), old):
            with suppress(NoMatch):
                reset_activation, reset_total = self._activation(reset_gate)
                if reset_activation == gate_activation:
                    gates = [update, self._linear(reset_total), terms]
                    return self._cell("GRU", old, gates, [gate_activation, candidate_activation], reset_part)
        raise NoMatch

    def _reset_gates(self, terms: _Linear, old: str) -> Iterator[tuple[str, _Linear, _Linear | None]]:
        """Yields each way to find a reset gate r in `terms`, the sum inside a GRU's candidate.

        Each item holds r, the sum with r left out, and the part that r scales. That part is `old @ R + b` for the form
        `r * (old @ R + b)`, which is ONNX's `linear_before_reset`, and None for the form `(r * old) @ R`.
        """
        if old in terms:
            return
        for factor, weights in terms.items():
            if factor == _BIAS:
                continue
            others = {key: value for key, value in terms.items() if key != factor}
            for reset_gate, scaled in self._loop.either_order(factor, "Mul"):
                if weights != _NO_WEIGHTS and scaled == old:
                    yield reset_gate, others | {old: weights}, None
                elif weights == _NO_WEIGHTS:
                    with suppress(NoMatch):
                        reset_part = self._linear(scaled)
                        if reset_part.keys() - {_BIAS} == {old}:
                            yield reset_gate, others | {old: reset_part[old]}, reset_part

    def _cell(
        self,
        op_type: str,
        old: str,
        gates: list[_Linear],
        activations: list[_Activation],
        reset_part: _Linear | None = None,
    ) -> tuple[Cell, str]:
        """Builds the cell from the sum inside each gate. Every sum must read the state `old` and one shared input."""
        g = self._g
        inputs = {factor for gate in gates for factor in gate} - {old, _BIAS}
        if len(inputs) != 1 or not all(gate.get(factor) for gate in gates for factor in (*inputs, old)):
            raise NoMatch
        (x,) = inputs
        units = self._loop.width(gates[0][old])
        if g.get_rank(x) != g.get_rank(old):
            raise NoMatch
        if any(g.get_shape(gate[old]) != (units, units) or self._loop.width(gate[x]) != units for gate in gates):
            raise NoMatch
        zeros = g.constant(np.zeros(units, g.get_type(old)))
        input_biases = [gate.get(_BIAS, zeros) for gate in gates]
        # Only a bias that the reset gate scales has to be a recurrent bias. It belongs to the last gate.
        recurrent_biases = [zeros] * (len(gates) - 1) + [(reset_part or {}).get(_BIAS, zeros)]
        attributes = {
            "activations": [activation.name for activation in activations],
            "activation_alpha": [a.alpha for a in activations if a.alpha is not None] or None,
            "activation_beta": [a.beta for a in activations if a.beta is not None] or None,
            "linear_before_reset": None if reset_part is None else 1,
        }
        kernels = [g.op.Transpose(gate[x], perm=[1, 0]) for gate in gates]
        recurrent_kernels = [g.op.Transpose(gate[old], perm=[1, 0]) for gate in gates]
        return Cell(op_type, units, kernels, recurrent_kernels, input_biases + recurrent_biases, attributes), x

    def _activation(self, name: str) -> tuple[_Activation, str]:
        """Returns the activation that computes `name` and its argument, or else the identity and `name`."""
        loop, node = self._loop, self._loop.node(name)
        # Softplus is left out: in the recurrent kernels it overflows past 88, so such a cell stays a Loop.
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
        """Returns `name` as a sum of matrix products, with the weights computed before the Loop."""
        if name not in self._linears:
            self._linears[name] = self._read_linear(name)
        return self._linears[name]

    def _read_linear(self, name: str) -> _Linear:
        g, loop, node = self._g, self._loop, self._loop.node(name)
        if node is None or g.get_rank(name) not in (1, 2):
            raise NoMatch
        if node.kind == "Reshape":
            return self._vector_product(name)
        if node.kind == "Gather":
            x, weights, biases = loop.projection(name)
            vectors = [self._bias(bias, loop.width(name)) for bias in biases]
            return {x: weights} | ({_BIAS: reduce(g.op.Add, vectors)} if vectors else {})
        if node.kind == "Mul":
            return {name: _NO_WEIGHTS}
        if node.kind == "MatMul":
            left, weights = loop.operands(name, "MatMul")
            return self._product(left, loop.weights(weights))
        if node.kind == "Gemm":
            return self._dense(name, node.settings)
        if node.kind != "Add":  # Some columns of a sum are the same sum with those columns of the weights.
            whole, start, end = loop.columns(name)
            terms = self._linear(whole)
            if _NO_WEIGHTS in terms.values():
                raise NoMatch
            return {factor: g.op.Slice(weights, [start], [end], [-1]) for factor, weights in terms.items()}
        total: _Linear = {}
        for operand in loop.operands(name, "Add"):
            for factor, weights in self._summand(operand, loop.width(name)).items():
                if factor in total and _NO_WEIGHTS in (weights, total[factor]):
                    raise NoMatch
                total[factor] = g.op.Add(total[factor], weights) if factor in total else weights
        return total

    def _dense(self, name: str, settings: Mapping[str, Any]) -> _Linear:
        """Reads a Gemm, which is what TFLite's fully connected layer becomes."""
        g, loop = self._g, self._loop
        left, weights, *biases = loop.operands(name, "Gemm")
        if settings.get("transA") or (settings.get("alpha", 1), settings.get("beta", 1)) != (1, 1):
            raise NoMatch
        weights = loop.weights(weights)
        terms = self._product(left, g.op.Transpose(weights, perm=[1, 0]) if settings.get("transB") else weights)
        return terms | (self._summand(loop.outside(biases[0]), loop.width(name)) if biases else {})

    def _summand(self, name: str, width: int) -> _Linear:
        """Reads one operand of an Add that has `width` columns. A loop-invariant operand is a bias."""
        g, loop = self._g, self._loop
        if loop.varies(name):
            if loop.width(name) != width:
                raise NoMatch
            return self._linear(name)
        if (g.get_shape(name) or ())[:-1] not in ((), (1,)):
            raise NoMatch
        return {_BIAS: self._bias(loop.weights(name), width)}

    def _bias(self, name: str, width: int) -> str:
        return self._g.op.Expand(self._g.op.Reshape(name, [-1]), [width])

    def _vector_product(self, name: str) -> _Linear:
        """Reads the product of a matrix and a vector, which is reshaped to a row or a column and back."""
        g, loop = self._g, self._loop
        left, right = loop.operands(loop.operands(name, "Reshape")[0], "MatMul")
        is_row = loop.varies(left)
        reshaped, weights = (left, right) if is_row else (right, left)
        vector = loop.operands(reshaped, "Reshape")[0]
        shape = (1, loop.width(vector)) if is_row else (loop.width(vector), 1)
        if (g.get_rank(name), g.get_rank(vector), g.get_shape(reshaped), g.get_rank(weights)) != (1, 1, shape, 2):
            raise NoMatch
        weights = loop.weights(weights)
        return self._product(vector, weights if is_row else g.op.Transpose(weights, perm=[1, 0]))

    def _product(self, left: str, weights: str) -> _Linear:
        """Reads `left @ weights`. `Concat(x, h) @ weights` is read as two products, each with its own rows."""
        g, loop, node = self._g, self._loop, self._loop.node(left)
        if g.get_rank(left) not in (1, 2) or g.get_rank(weights) != 2:
            raise NoMatch
        if node is None or node.kind != "Concat" or node.settings["axis"] not in (-1, (g.get_rank(left) or 0) - 1):
            return {left: weights}
        parts = loop.operands(left, "Concat", 2)
        cut = loop.width(parts[0])
        if parts[0] == parts[1]:
            raise NoMatch
        return {parts[0]: g.op.Slice(weights, [0], [cut]), parts[1]: g.op.Slice(weights, [cut], [loop.width(left)])}
