"""Random ops whose state is internal to TensorFlow. The file draws from ONNX's generators, anew in each run."""

from __future__ import annotations

from collections.abc import Callable

from yobx._errors import ConversionError
from yobx.lowering.distributions import Draws, draws_in_place_of
from yobx.lowering.terms import Term
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, run_eagerly
from yobx.tensorflow.registry import RANDOM, built_in
from yobx.tensorflow.translation.bindings import numpy_dtype

_Distribution = Callable[..., Term]


def draws_for(op: Op, like: Term) -> Draws:
    """Returns the op's source of random values, and warns that they will differ from TensorFlow's.

    `like` is any term of the graph that is being built.
    """
    return draws_in_place_of(like.g, op.type, "TensorFlow", (attribute(op, "seed", 0), attribute(op, "seed2", 0)))


def _random(*op_types: str) -> Callable[[_Distribution], _Distribution]:
    """Makes a decorator that registers `function(op, draws, *inputs)` as the formula of a random op."""

    def register(function: _Distribution) -> _Distribution:
        @formula(*op_types)
        def convert(op: Op, *inputs: Term) -> Term:
            return function(op, draws_for(op, inputs[0]), *inputs)

        RANDOM.update(op_types)
        return function

    return register


RANDOM.update({"ExtractGlimpse", "ExtractGlimpseV2"})


@built_in("SobolSample")
def convert_sobol_sample(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    values = [g.get_constant(sts[x.name]) for x in op.inputs]
    if any(value is None for value in values):
        raise ConversionError("its sizes and its start must be known at conversion time")
    return g.constant(run_eagerly(op, values)[0])


@_random("RandomUniform")
def _uniform(op: Op, draws: Draws, shape: Term) -> Term:
    return draws.uniform_in(numpy_dtype(op.outputs[0].dtype), shape)


@_random("RandomUniformInt")
def _integers(op: Op, draws: Draws, shape: Term, low: Term, high: Term) -> Term:
    return draws.integers(shape, low, high)


@_random("RandomStandardNormal")
def _normal(op: Op, draws: Draws, shape: Term) -> Term:
    return draws.normal(shape)


@_random("TruncatedNormal")
def _truncated_normal(op: Op, draws: Draws, shape: Term) -> Term:
    return draws.truncated_normal(shape)


@_random("RandomShuffle")
def _shuffle(op: Op, draws: Draws, x: Term) -> Term:
    return x.take(draws.permutation(x.size(0))) if x.rank else x


@_random("Multinomial")
def _categorical(op: Op, draws: Draws, logits: Term, count: Term) -> Term:
    return draws.categorical(logits.float64(), count)


@_random("RandomGamma")
def _gamma(op: Op, draws: Draws, shape: Term, alpha: Term) -> Term:
    return draws.gamma(alpha.float64().expand(shape, alpha.shape))


@_random("RandomPoisson", "RandomPoissonV2")
def _poisson(op: Op, draws: Draws, shape: Term, rate: Term) -> Term:
    return draws.poisson(rate.float64().expand(shape, rate.shape))
