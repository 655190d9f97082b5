"""The `activations` pass, for float32. The sums and products may be grouped in any way.

x * (1 + Erf(x / sqrt(2))) / 2                               becomes   Gelu(x)
x * (1 + Tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))) / 2   becomes   Gelu(x, approximate="tanh")
Clip(x + 3, 0, 6) / 6                                        becomes   HardSigmoid(x), for other numbers too
x * Clip(x + 3, 0, 6) / 6                                    becomes   HardSwish(x)

PRelu is not used: onnxruntime runs Keras's two Relus faster.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.expansion import ARITHMETIC, Expansion, Polynomial, is_close
from yobx.passes.matching import NoMatch, Plan, number, sweep_ahead

_SLOPE = math.sqrt(2 / math.pi)
_GELU_ARGUMENTS = {"Erf": {"x": math.sqrt(0.5)}, "Tanh": {"x": _SLOPE, "xxx": 0.044715 * _SLOPE}}
_LONGEST_ARGUMENT = 5


def fuse_activations(g: GraphBuilder) -> None:
    sweep_ahead(g, _plan)


def _plan(g: GraphBuilder, node: Node) -> Plan | None:
    if node.kind not in ("Erf", "Tanh", "Clip") or editor.fact(g, node.results[0]).dtype != FLOAT32:
        return None
    match = _hard if node.kind == "Clip" else _gelu
    for x in _inputs_behind(g, node.operands[0]):
        with suppress(NoMatch):
            return match(g, node, x, Expansion(g, {x: "x", node.results[0]: "f"}))
    return None


def _inputs_behind(g: GraphBuilder, argument: str) -> Iterator[str]:
    """The values that `argument` may be a function of, nearest first."""
    value = argument
    for _ in range(_LONGEST_ARGUMENT):
        step = editor.producer(g, value, *ARITHMETIC)
        operands = [name for name in step.operands if not editor.fact(g, name).is_constant] if step else []
        if not operands:
            return
        value = operands[0]
        if g.get_shape(value) is not None and g.get_shape(value) == g.get_shape(argument):
            yield value


def _gelu(g: GraphBuilder, gate: Node, x: str, expansion: Expansion) -> Plan:
    argument, inner = expansion.of(gate.operands[0])
    if not is_close(argument, _GELU_ARGUMENTS[gate.kind]):
        raise NoMatch

    def accept(result: Polynomial, name: str) -> bool | None:
        return (is_close(result, {"x": 0.5, "fx": 0.5}) and g.get_shape(name) == g.get_shape(x)) or None

    last, _ = expansion.furthest(gate, {gate, *inner}, accept)
    return last, lambda: g.op.Gelu(x, approximate="tanh" if gate.kind == "Tanh" else None)


def _hard(g: GraphBuilder, clip: Node, x: str, expansion: Expansion) -> Plan:
    low, high = (number(g, name) if name else None for name in [*clip.operands, "", ""][1:3])
    argument, inner = expansion.of(clip.operands[0])
    if low != 0 or high is None or not 0 < high < math.inf or argument.keys() != {"x", ""}:
        raise NoMatch
    if any(c.size != 1 for c in argument.values()) or not argument["x"]:
        raise NoMatch
    alpha, beta = argument["x"].item() / high, argument[""].item() / high
    is_standard = is_close(argument, {"x": high / 6, "": high / 2})

    def accept(result: Polynomial, name: str) -> str | None:
        kinds = {"HardSigmoid": "f", "HardSwish": "fx"} if is_standard else {"HardSigmoid": "f"}
        found = (kind for kind, term in kinds.items() if is_close(result, {term: 1 / high}))
        return next(found, None) if g.get_shape(name) == g.get_shape(x) else None

    last, kind = expansion.furthest(clip, {clip, *inner}, accept)
    return last, lambda: g.op.HardSwish(x) if kind == "HardSwish" else g.op.HardSigmoid(x, alpha=alpha, beta=beta)
