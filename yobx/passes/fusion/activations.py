"""The `activations` pass replaces the arithmetic of an activation with ONNX's operator, which runs as one kernel.

    x * (1 + Erf(x / sqrt(2))) / 2                               becomes   Gelu(x)
    x * (1 + Tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))) / 2   becomes   Gelu(x, approximate="tanh")
    Clip(x + 3, 0, 6) / 6                                        becomes   HardSigmoid(x), for other numbers too
    x * Clip(x + 3, 0, 6) / 6                                    becomes   HardSwish(x)

The values must be float32 or float16, and the sums and products may be grouped in any way. In the polynomials below,
`x` is the activation's input and `f` is the result of the Erf, Tanh or Clip.

`piecewise` first restores Clip, LeakyRelu and Selu. The pass writes no PRelu, since onnxruntime runs Keras's two Relus
faster.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import NoMatch, Plan, number, sweep_ahead
from yobx.passes.analysis.polynomials import ARITHMETIC, Polynomial, PolynomialReader, is_close
from yobx.passes.fusion.floats import FloatReader, has_fused_dtype
from yobx.passes.fusion.piecewise import fuse_piecewise

_SLOPE = math.sqrt(2 / math.pi)
_GELU_ARGUMENTS = {"Erf": {"x": math.sqrt(0.5)}, "Tanh": {"x": _SLOPE, "xxx": 0.044715 * _SLOPE}}
#: The most nodes between an activation's input and its Erf, Tanh or Clip.
_LONGEST_ARGUMENT = 5
#: A coefficient may be the product of two constants that were each rounded to float16.
_FLOAT16_TOLERANCE = 1e-3


def fuse_activations(g: GraphBuilder, gates: Collection[str] = ("Erf", "Tanh", "Clip")) -> None:
    """Fuses the activations that are built around one of the operators in `gates`."""
    editor.sweep(g, fuse_piecewise)
    editor.remove_dead_nodes(g)
    sweep_ahead(g, partial(_plan, gates))


def _plan(gates: Collection[str], g: GraphBuilder, node: Node) -> Plan | None:
    if node.kind not in gates or not has_fused_dtype(g, node.results[0]):
        return None
    match = _plan_hard_activation if node.kind == "Clip" else _plan_gelu
    for x in _candidate_inputs(g, node.operands[0]):
        with suppress(NoMatch):
            return match(g, node, x, FloatReader(g, {x: "x", node.results[0]: "f"}))
    return None


def _candidate_inputs(g: GraphBuilder, argument: str) -> Iterator[str]:
    """Yields the values of the same shape from which arithmetic computes `argument`, nearest first."""
    value = argument
    for _ in range(_LONGEST_ARGUMENT):
        step = editor.producer(g, value, *ARITHMETIC)
        operands = [name for name in step.operands if not editor.fact(g, name).is_constant] if step else []
        if not operands:
            return
        value = operands[0]
        if g.get_shape(value) is not None and g.get_shape(value) == g.get_shape(argument):
            yield value


def _is_close(g: GraphBuilder, x: str, polynomial: Polynomial, wanted: Mapping[str, float]) -> bool:
    """Whether a polynomial in `x` is the `wanted` one, up to the rounding of constants to the dtype of `x`."""
    if g.get_type(x) == FLOAT16:
        return is_close(polynomial, wanted, _FLOAT16_TOLERANCE)
    return is_close(polynomial, wanted)


def _plan_gelu(g: GraphBuilder, gate: Node, x: str, reader: PolynomialReader) -> Plan:
    """Matches a Gelu of `x` around `gate`, which is its Erf or Tanh."""
    argument, inner = reader.read(gate.operands[0])
    if not _is_close(g, x, argument, _GELU_ARGUMENTS[gate.kind]):
        raise NoMatch

    def accept(result: Polynomial, name: str) -> bool | None:
        is_gelu = _is_close(g, x, result, {"x": 0.5, "fx": 0.5}) and g.get_shape(name) == g.get_shape(x)
        return True if is_gelu else None

    last, _ = reader.last_match(gate, {gate, *inner}, accept)
    approximate = "tanh" if gate.kind == "Tanh" else None
    return last, lambda: g.op.Gelu(x, approximate=approximate)


def _plan_hard_activation(g: GraphBuilder, clip: Node, x: str, reader: PolynomialReader) -> Plan:
    """Matches a HardSigmoid or a HardSwish of `x` around `clip`."""
    low, high = (number(g, name) if name else None for name in [*clip.operands, "", ""][1:3])
    argument, inner = reader.read(clip.operands[0])
    if low != 0 or high is None or not 0 < high < math.inf or argument.keys() != {"x", ""}:
        raise NoMatch
    if any(c.size != 1 for c in argument.values()) or not argument["x"]:
        raise NoMatch
    alpha, beta = argument["x"].item() / high, argument[""].item() / high
    fits_hard_swish = _is_close(g, x, argument, {"x": high / 6, "": high / 2})  # HardSwish has a fixed alpha and beta.

    def accept(result: Polynomial, name: str) -> str | None:
        if g.get_shape(name) != g.get_shape(x):
            return None
        if _is_close(g, x, result, {"f": 1 / high}):
            return "HardSigmoid"
        return "HardSwish" if fits_hard_swish and _is_close(g, x, result, {"fx": 1 / high}) else None

    last, kind = reader.last_match(clip, {clip, *inner}, accept)
    if kind == "HardSwish":
        return last, lambda: g.op.HardSwish(x)
    return last, lambda: g.op.HardSigmoid(x, alpha=alpha, beta=beta)
