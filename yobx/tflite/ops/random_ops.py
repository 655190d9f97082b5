"""Random ops. The file draws from ONNX's generators, anew in each run."""

from __future__ import annotations

from yobx.lowering.distributions import Draws, draws_in_place_of
from yobx.lowering.terms import Term
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import formula


def _draws_for(op: Op, like: Term) -> Draws:
    return draws_in_place_of(like.g, op.type, "LiteRT", (op.option("seed"), op.option("seed2")))


@formula("RANDOM_UNIFORM")
def convert_uniform(op: Op, shape: Term) -> Term:
    return _draws_for(op, shape).uniform_in(op.outputs[0].dtype, shape)


@formula("RANDOM_STANDARD_NORMAL")
def convert_normal(op: Op, shape: Term) -> Term:
    return _draws_for(op, shape).normal(shape)


@formula("MULTINOMIAL")
def convert_multinomial(op: Op, logits: Term, count: Term) -> Term:
    return _draws_for(op, logits).categorical(logits.float64(), count)
