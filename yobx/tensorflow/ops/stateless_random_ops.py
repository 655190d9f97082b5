"""Random ops that are functions of a seed, or of a generator's state. They give TensorFlow's own values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import ml_dtypes
import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.dtypes import FLOAT64, DType, is_float
from yobx.lowering import rejection_samplers, seeded_draws
from yobx.lowering.bits import shift_left
from yobx.lowering.checks import require
from yobx.lowering.distributions import classes_at
from yobx.lowering.philox import Philox, from_words, to_words
from yobx.lowering.terms import Term, arange, broadcast, call, concat, maximum
from yobx.tensorflow.analysis.seeds import SEEDED, SPLIT_AMONG_THREADS, inputs_beside_seeds, seed_inputs
from yobx.tensorflow.ops.common import Builder, Op, State, results_of, run_eagerly
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.bindings import numpy_dtype

#: A result that depends only on constants is stored like a weight, up to this size. The file computes a larger result.
_MOST_STORED_BYTES = 4 * 2**20
_PHILOX, _AUTO_SELECT = tf.random.Algorithm.PHILOX.value, tf.random.Algorithm.AUTO_SELECT.value

_F = TypeVar("_F", bound=Callable[..., Term | Sequence[Term]])


def seeded_formula(*op_types: str) -> Callable[[_F], _F]:
    """Makes a decorator that registers `function(op, stream, *inputs)`.

    `stream` is the op's Philox stream, and `inputs` leaves out the inputs that hold the seed or the state.
    """

    def register(function: _F) -> _F:
        @built_in(*op_types)
        def convert(g: Builder, sts: State, outputs: list[str], op: Op) -> Sequence[str | None]:
            if (stored := _fold_constants(g, sts, op)) is not None:
                return stored
            inputs = [Term(g, sts[x.name]) for x in inputs_beside_seeds(op)]
            return results_of(op, function(op, _stream(g, sts, op, inputs), *inputs))

        SEEDED.update(op_types)
        return function

    return register


def _fold_constants(g: Builder, sts: State, op: Op) -> list[str] | None:
    """Computes the results in TensorFlow, if the inputs are constants and the results are small. Else returns None."""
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
    """Returns the op's Philox stream: from a seed, from a key and a counter, or from a generator's variable."""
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
    """Advances a generator's variable by 256 Philox blocks for each of `outputs`.

    It returns the stream and the state from before that step.
    """
    state = Term(algorithm.g, sts.read(algorithm.g, op.inputs[0], tf.int64))
    stream = _philox(algorithm, state[2:], state[:2])
    later = stream.skipped(shift_left(outputs.cast(np.uint64), 8))
    sts.assign(op.inputs[0], concat([from_words(later.counter).int64(), state[2:]]).name)
    return stream, state


def _reserved_outputs(op: Op, shape: Term, *parameters: Term) -> Term:
    """Returns the number of outputs for which TensorFlow advances the generator when it runs this op."""
    if op.type != "StatefulRandomBinomial":
        return _element_count(shape)
    batches = broadcast(*parameters)[0].count
    return batches * 50 * (_element_count(shape) / maximum(batches, 1) + 3)


@built_in("RngReadAndSkip", "RngSkip")
def convert_skip(g: Builder, sts: State, outputs: list[str], op: Op) -> str | None:
    _, state = _advance(sts, op, *(Term(g, sts[x.name]) for x in op.inputs[1:]))
    return state[:3].name if op.outputs else None


@built_in("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def convert_key_and_counter(g: Builder, sts: State, outputs: list[str], op: Op) -> Sequence[str | None]:
    if (stored := _fold_constants(g, sts, op)) is not None:
        return stored
    seed = Term(g, sts[op.inputs[0].name])
    return results_of(op, [*map(from_words, Philox.from_seed(seed)), seed.constant(_PHILOX)])


@built_in("StatelessRandomGetAlg")
def convert_algorithm(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    return g.constant(_PHILOX, np.int32)


def _dtype(op: Op) -> DType:
    return numpy_dtype(op.outputs[0].dtype)


def _element_count(shape: Term) -> Term:
    return shape.int64().prod()


def _draw_tensor(draw: Callable[[Philox, Term, DType], Term], op: Op, stream: Philox, shape: Term) -> Term:
    """Returns a tensor of `shape` in the op's dtype. `draw` draws its elements as a vector."""
    return draw(stream, _element_count(shape), _dtype(op)).reshape(shape)


for _draw, _op_types in {
    seeded_draws.uniform: ("StatelessRandomUniform", "StatelessRandomUniformV2", "StatefulUniform"),
    seeded_draws.normal: ("StatelessRandomNormal", "StatelessRandomNormalV2", "StatefulStandardNormalV2"),
    seeded_draws.truncated_normal: (
        "StatelessTruncatedNormal",
        "StatelessTruncatedNormalV2",
        "StatefulTruncatedNormal",
    ),
    seeded_draws.bits: ("StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2", "StatefulUniformFullInt"),
}.items():
    seeded_formula(*_op_types)(partial(_draw_tensor, _draw))


@seeded_formula("StatelessRandomUniformInt", "StatelessRandomUniformIntV2", "StatefulUniformInt")
def _integers(op: Op, stream: Philox, shape: Term, low: Term, high: Term) -> Term:
    low = call(require, low, (low < high) | _element_count(shape).equals(0), "minval must be less than maxval")
    return seeded_draws.within(_draw_tensor(seeded_draws.bits, op, stream, shape), low, high)


@seeded_formula("StatelessShuffle")
def _shuffle(op: Op, stream: Philox, x: Term) -> Term:
    return x.take(seeded_draws.permutation(stream, x.size(0))) if x.rank else x


@seeded_formula("StatelessMultinomial")
def _categorical(op: Op, stream: Philox, logits: Term, count: Term) -> Term:
    rows, count = logits.size(0), count.int64()
    return classes_at(logits.float64(), seeded_draws.uniform(stream, rows * count, FLOAT64).reshape(rows, count))


def _per_result(shape: Term, *parameters: Term) -> list[Term]:
    """Returns vectors with an element for each result: its index in TensorFlow's order, and then each parameter.

    `shape` ends with the shape of the parameters. TensorFlow numbers all the samples for one set of parameters before
    those for the next.
    """
    indices, batches = arange(_element_count(shape)), maximum(broadcast(*parameters)[0].count, 1)
    numbers = indices % batches * (_element_count(shape) / batches) + indices / batches
    return [numbers, *(x.expand(shape).flat() for x in parameters)]


@seeded_formula("StatelessRandomGammaV2", "StatelessRandomGammaV3")
def _gamma(op: Op, stream: Philox, shape: Term, alpha: Term) -> Term:
    numbers, alpha = _per_result(shape, alpha.float64())
    return rejection_samplers.gamma(stream, numbers, alpha).reshape(shape)


@seeded_formula("StatelessRandomPoisson")
def _poisson(op: Op, stream: Philox, shape: Term, rate: Term) -> Term:
    dtype = _dtype(op)
    numbers, rate = _per_result(shape, rate.float64())
    largest = float(ml_dtypes.finfo(dtype).max if is_float(dtype) else np.iinfo(dtype).max)
    return rejection_samplers.poisson(stream, numbers, rate, largest).reshape(shape)


@seeded_formula("StatelessRandomBinomial", "StatefulRandomBinomial")
def _binomial(op: Op, stream: Philox, shape: Term, trials: Term, chance: Term) -> Term:
    return rejection_samplers.binomial(stream, *_per_result(shape, trials, chance)).reshape(shape)


@seeded_formula("StatelessParameterizedTruncatedNormal")
def _bounded_normal(op: Op, stream: Philox, shape: Term, *parameters: Term) -> Term:
    mean, deviation, low, high = (x.flat() for x in broadcast(*parameters))
    is_valid = (deviation > 0) & (low < high) & ((low > -math.inf) | (high < math.inf))
    reason = "stddevs must be positive, minvals less than maxvals, and one of the two finite"
    low = call(require, low, is_valid | _element_count(shape).equals(0), reason)
    samples = _element_count(shape) / maximum(mean.size(0), 1)
    return rejection_samplers.bounded_normal(stream, samples, mean, deviation, low, high).T.reshape(shape)
