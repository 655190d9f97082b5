"""Random ops that are functions of a seed, or of a generator's state. They give TensorFlow's own values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import ml_dtypes
import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.dtypes import FLOAT64, DType, is_float
from yobx.builder.lowering import rejection, seeded
from yobx.builder.lowering.bits import shift_left
from yobx.builder.lowering.checks import require
from yobx.builder.lowering.distributions import classes_at
from yobx.builder.lowering.philox import Philox, from_words, to_words
from yobx.builder.lowering.terms import Term, arange, broadcast, call, concat, maximum
from yobx.tensorflow.bindings import numpy_dtype
from yobx.tensorflow.ops.common import Builder, Op, State, results_of, run_eagerly
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.seeds import SEEDED, SPLIT_AMONG_THREADS, inputs_beside_seeds, seed_inputs

#: A result that follows from constants is stored up to this size, like a weight. The file computes a larger one.
_MOST_STORED_BYTES = 4 * 2**20
_PHILOX, _AUTO_SELECT = tf.random.Algorithm.PHILOX.value, tf.random.Algorithm.AUTO_SELECT.value

_F = TypeVar("_F", bound=Callable[..., Term | Sequence[Term]])


def seeded_formula(*op_types: str) -> Callable[[_F], _F]:
    """Registers `function(op, stream, *inputs)`. The Philox stream stands for the inputs that hold the seed."""

    def register(function: _F) -> _F:
        @built_in(*op_types)
        def convert(g: Builder, sts: State, outputs: list[str], op: Op) -> Sequence[str | None]:
            if (stored := _from_constants(g, sts, op)) is not None:
                return stored
            inputs = [Term(g, sts[x.name]) for x in inputs_beside_seeds(op)]
            return results_of(op, function(op, _stream(g, sts, op, inputs), *inputs))

        SEEDED.update(op_types)
        return function

    return register


def _from_constants(g: Builder, sts: State, op: Op) -> list[str] | None:
    """Lets TensorFlow compute the results, if the inputs are constants and the results are worth storing."""
    if op.op_def.is_stateful or op.type in SPLIT_AMONG_THREADS or not all(map(_is_worth_storing, op.outputs)):
        return None
    values = [g.get_constant(sts[x.name]) for x in op.inputs]
    if any(value is None for value in values):
        return None
    try:
        return [g.constant(y) for y in run_eagerly(op, values)]
    except tf.errors.OpError:  # The formula names the cause, or makes the file fail only if the op is reached.
        return None


def _is_worth_storing(y: tf.Tensor) -> bool:
    return y.shape.is_fully_defined() and y.shape.num_elements() * y.dtype.size <= _MOST_STORED_BYTES


def _stream(g: Builder, sts: State, op: Op, inputs: list[Term]) -> Philox:
    given = {name: Term(g, sts[x.name]) for name, x in seed_inputs(op).items()}
    if "seed" in given:
        return Philox.from_seed(given["seed"])
    if "key" in given:
        return _philox(given["alg"], given["key"], given["counter"])
    return _advance(sts, op, given["algorithm"], _reserved_outputs(op, *inputs))[0]


def _philox(algorithm: Term, key: Term, counter: Term) -> Philox:
    reason = "TensorFlow runs random algorithms other than Philox only with jit_compile=True"
    if algorithm.known is not None and algorithm.known.item() not in (_PHILOX, _AUTO_SELECT):
        raise ConversionError(reason)
    key = call(require, key, algorithm.equals(_PHILOX) | algorithm.equals(_AUTO_SELECT), reason)
    return Philox(to_words(key[:1]), to_words(counter[:2]))


def _advance(sts: State, op: Op, algorithm: Term, outputs: Term) -> tuple[Philox, Term]:
    """Moves a generator's variable past 256 blocks for each of `outputs`. Gives its stream and its state before."""
    state = Term(algorithm.g, sts.read(algorithm.g, op.inputs[0], tf.int64))
    stream = _philox(algorithm, state[2:], state[:2])
    later = stream.skipped(shift_left(outputs.cast(np.uint64), 8))
    sts.assign(op.inputs[0], concat([from_words(later.counter).int64(), state[2:]]).name)
    return stream, state


def _reserved_outputs(op: Op, shape: Term, *parameters: Term) -> Term:
    if op.type != "StatefulRandomBinomial":
        return _count(shape)
    batches = broadcast(*parameters)[0].count
    return batches * 50 * (_count(shape) / maximum(batches, 1) + 3)


@built_in("RngReadAndSkip", "RngSkip")
def convert_skip(g: Builder, sts: State, outputs: list[str], op: Op) -> str | None:
    _, state = _advance(sts, op, *(Term(g, sts[x.name]) for x in op.inputs[1:]))
    return state[:3].name if op.outputs else None


@built_in("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def convert_key_and_counter(g: Builder, sts: State, outputs: list[str], op: Op) -> Sequence[str | None]:
    if (stored := _from_constants(g, sts, op)) is not None:
        return stored
    seed = Term(g, sts[op.inputs[0].name])
    return results_of(op, [*map(from_words, Philox.from_seed(seed)), seed.constant(_PHILOX)])


@built_in("StatelessRandomGetAlg")
def convert_algorithm(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    return g.constant(_PHILOX, np.int32)


def _dtype(op: Op) -> DType:
    return numpy_dtype(op.outputs[0].dtype)


def _count(shape: Term) -> Term:
    return shape.int64().prod()


@seeded_formula("StatelessRandomUniform", "StatelessRandomUniformV2", "StatefulUniform")
def _uniform(op: Op, stream: Philox, shape: Term) -> Term:
    return seeded.uniform(stream, _count(shape), _dtype(op)).reshape(shape)


@seeded_formula("StatelessRandomNormal", "StatelessRandomNormalV2", "StatefulStandardNormalV2")
def _normal(op: Op, stream: Philox, shape: Term) -> Term:
    return seeded.normal(stream, _count(shape), _dtype(op)).reshape(shape)


@seeded_formula("StatelessTruncatedNormal", "StatelessTruncatedNormalV2", "StatefulTruncatedNormal")
def _truncated_normal(op: Op, stream: Philox, shape: Term) -> Term:
    return seeded.truncated_normal(stream, _count(shape), _dtype(op)).reshape(shape)


@seeded_formula("StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2", "StatefulUniformFullInt")
def _bits(op: Op, stream: Philox, shape: Term) -> Term:
    return seeded.bits(stream, _count(shape), _dtype(op)).reshape(shape)


@seeded_formula("StatelessRandomUniformInt", "StatelessRandomUniformIntV2", "StatefulUniformInt")
def _integers(op: Op, stream: Philox, shape: Term, low: Term, high: Term) -> Term:
    low = call(require, low, (low < high) | _count(shape).equals(0), "minval must be less than maxval")
    return seeded.within(_bits(op, stream, shape), low, high)


@seeded_formula("StatelessShuffle")
def _shuffle(op: Op, stream: Philox, x: Term) -> Term:
    return x.take(seeded.permutation(stream, x.size(0))) if x.rank else x


@seeded_formula("StatelessMultinomial")
def _categorical(op: Op, stream: Philox, logits: Term, count: Term) -> Term:
    rows, count = logits.size(0), count.int64()
    return classes_at(logits.float64(), seeded.uniform(stream, rows * count, FLOAT64).reshape(rows, count))


def _per_result(shape: Term, *parameters: Term) -> list[Term]:
    """Vectors with one element for each result: the number that TensorFlow gives it, and then each parameter.

    The shape ends with that of the parameters. TensorFlow numbers all samples of one parameter before the next.
    """
    places, batches = arange(_count(shape)), maximum(broadcast(*parameters)[0].count, 1)
    numbers = places % batches * (_count(shape) / batches) + places / batches
    return [numbers, *(x.expand(shape).flat() for x in parameters)]


@seeded_formula("StatelessRandomGammaV2", "StatelessRandomGammaV3")
def _gamma(op: Op, stream: Philox, shape: Term, alpha: Term) -> Term:
    numbers, alpha = _per_result(shape, alpha.float64())
    return rejection.gamma(stream, numbers, alpha).reshape(shape)


@seeded_formula("StatelessRandomPoisson")
def _poisson(op: Op, stream: Philox, shape: Term, rate: Term) -> Term:
    dtype, (numbers, rate) = _dtype(op), _per_result(shape, rate.float64())
    largest = float(ml_dtypes.finfo(dtype).max if is_float(dtype) else np.iinfo(dtype).max)
    return rejection.poisson(stream, numbers, rate, largest).reshape(shape)


@seeded_formula("StatelessRandomBinomial", "StatefulRandomBinomial")
def _binomial(op: Op, stream: Philox, shape: Term, trials: Term, chance: Term) -> Term:
    return rejection.binomial(stream, *_per_result(shape, trials, chance)).reshape(shape)


@seeded_formula("StatelessParameterizedTruncatedNormal")
def _bounded_normal(op: Op, stream: Philox, shape: Term, *parameters: Term) -> Term:
    mean, deviation, low, high = (x.flat() for x in broadcast(*parameters))
    is_valid = (deviation > 0) & (low < high) & ((low > -math.inf) | (high < math.inf))
    reason = "stddevs must be positive, minvals less than maxvals, and one of the two finite"
    low = call(require, low, is_valid | _count(shape).equals(0), reason)
    samples = _count(shape) / maximum(mean.size(0), 1)
    return rejection.bounded_normal(stream, samples, mean, deviation, low, high).T.reshape(shape)
