"""Random ops. They draw from ONNX's generators, so nothing that only makes a seed is converted."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import ml_dtypes
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.lowering.distributions import Draws
from yobx.builder.lowering.segments import splits_of
from yobx.builder.lowering.terms import Term, arange, concat, maximum, minimum, stack, vector, where
from yobx.tensorflow.bindings import numpy_dtype
from yobx.tensorflow.nesting import before_identities
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, results_of, run_eagerly, term
from yobx.tensorflow.registry import RANDOM, Match, built_in, matcher

_SEED_INPUTS = frozenset({"seed", "key", "counter", "alg", "algorithm", "resource"})
#: Up to this many values from a constant seed are stored, and so are TensorFlow's own.
_MOST_STORED = 4096

_Distribution = Callable[..., Term | Sequence[Term]]


def draws_for(op: Op, like: Term) -> Draws:
    like.g.warn(f"{op.type} is random: the file draws other values than TensorFlow, from the same distribution.")
    seeds = attribute(op, "seed", 0), attribute(op, "seed2", 0)
    return Draws(zlib.crc32(repr(seeds).encode()) if any(seeds) else None)


def _inputs(op: Op, *, seeds: bool) -> list[tf.Tensor]:
    return [x for x, arg in zip(op.inputs, op.op_def.input_arg, strict=True) if (arg.name in _SEED_INPUTS) == seeds]


def _seed_of(op: Op) -> tf.Tensor:
    """The tensor that the user gave a stateless op as its seed."""
    seed = before_identities(_inputs(op, seeds=True)[0])
    return before_identities(seed.op.inputs[0]) if seed.op.type.startswith("StatelessRandomGetKeyCounter") else seed


def _evaluated(tensor: tf.Tensor) -> Any:
    """The value of a tensor that follows from constants and stateless random ops alone, or None."""
    value, op = tf.get_static_value(tensor), tensor.op
    if value is not None or not op.type.startswith("StatelessRandomGetKeyCounter"):
        return value
    return (results := _run(op, [_evaluated(x) for x in op.inputs])) and results[tensor.value_index]


def _run(op: Op, values: list[Any]) -> list[Any] | None:
    return None if any(value is None for value in values) else run_eagerly(op, values)


def _from_constants(g: Builder, sts: State, op: Op) -> list[str] | None:
    if any(not y.shape.is_fully_defined() or y.shape.num_elements() > _MOST_STORED for y in op.outputs):
        return None
    results = _run(op, [g.get_constant(sts[x.name]) if x.name in sts else _evaluated(x) for x in op.inputs])
    return None if results is None else [g.constant(y) for y in results]


def _random(*op_types: str) -> Callable[[_Distribution], _Distribution]:
    """Registers `function(op, draws, *inputs)`, whose inputs leave out the seeds."""

    def register(function: _Distribution) -> _Distribution:
        def draw(g: Builder, sts: State, op: Op) -> list[str | None]:
            inputs = [term(g, sts, x) for x in _inputs(op, seeds=False)]
            return results_of(op, function(op, draws_for(op, inputs[0]), *inputs))

        @built_in(*op_types)
        def convert(g: Builder, sts: State, outputs: list[str], op: Op) -> Any:
            if not op.type.startswith("Stateless"):
                return draw(g, sts, op)
            # The same seed gives the same values, as when an image and its mask are flipped together.
            seed = tf.get_static_value(_seed_of(op))
            given = tuple(sts[x.name] for x in _inputs(op, seeds=False))
            key: Hashable = op.type, op.outputs[0].dtype, _seed_of(op).name if seed is None else seed.tobytes(), given
            if key not in sts.draws:
                sts.draws[key] = _from_constants(g, sts, op) or draw(g, sts, op)
            return sts.draws[key]

        matcher(*op_types)(lambda op: Match([op], _inputs(op, seeds=False), convert))
        RANDOM.update(op_types)
        return function

    return register


RANDOM.update({"ExtractGlimpse", "ExtractGlimpseV2"})


@built_in("SobolSample")
def convert_sobol_sample(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    results = _run(op, [g.get_constant(sts[x.name]) for x in op.inputs])
    if results is None:
        raise ConversionError("its sizes and its start must be known at conversion time")
    return g.constant(results[0])


@_random("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")
def _uniform(op: Op, draws: Draws, shape: Term) -> Term:
    levels = 2.0 ** ml_dtypes.finfo(numpy_dtype(op.outputs[0].dtype)).nmant  # So that none rounds up to 1.
    return (draws.uniform(shape) * levels).floor() / levels


@_random("RandomUniformInt", "StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def _integers(op: Op, draws: Draws, shape: Term, low: Term, high: Term) -> Term:
    return draws.integers(shape, low, high)


@_random("StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2", "StatefulUniformFullInt")
def _bits(op: Op, draws: Draws, shape: Term) -> Term:
    return draws.bits(shape)


@_random("RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2")
def _normal(op: Op, draws: Draws, shape: Term) -> Term:
    return draws.normal(shape)


@_random("TruncatedNormal", "StatelessTruncatedNormal", "StatelessTruncatedNormalV2")
def _truncated_normal(op: Op, draws: Draws, shape: Term) -> Term:
    return draws.truncated_normal(shape, shape.constant(-2, "float64"), shape.constant(2, "float64"))


@_random("StatelessParameterizedTruncatedNormal")
def _bounded_normal(op: Op, draws: Draws, shape: Term, *parameters: Term) -> Term:
    mean, spread, low, high = (x.float64() for x in parameters)
    return mean + spread * draws.truncated_normal(shape, (low - mean) / spread, (high - mean) / spread)


@_random("RandomShuffle", "StatelessShuffle")
def _shuffle(op: Op, draws: Draws, x: Term) -> Term:
    return x.take(draws.permutation(x.size(0))) if x.rank else x


@_random("Multinomial", "StatelessMultinomial")
def _categorical(op: Op, draws: Draws, logits: Term, count: Term) -> Term:
    return draws.categorical(logits.float64(), count)


def _spread(op: Op, shape: Term, parameter: Term) -> Term:
    """The shape of a stateless op's result includes its parameter's, and another's goes before it."""
    return parameter.float64().expand(shape, *([] if op.type.startswith("State") else [parameter.shape]))


@_random("RandomGamma", "StatelessRandomGammaV2", "StatelessRandomGammaV3")
def _gamma(op: Op, draws: Draws, shape: Term, alpha: Term) -> Term:
    return draws.gamma(_spread(op, shape, alpha))


@_random("RandomPoisson", "RandomPoissonV2", "StatelessRandomPoisson")
def _poisson(op: Op, draws: Draws, shape: Term, rate: Term) -> Term:
    return draws.poisson(_spread(op, shape, rate))


@_random("StatelessRandomBinomial", "StatefulRandomBinomial")
def _binomial(op: Op, draws: Draws, shape: Term, count: Term, p: Term) -> Term:
    return draws.binomial(_spread(op, shape, count), _spread(op, shape, p))


@_random("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2", "StatelessSampleDistortedBoundingBox")
def _distorted_box(op: Op, draws: Draws, size: Term, boxes: Term, covered: Term | None = None) -> list[Term]:
    """Makes all attempts at once. The first that fits counts, and the whole image stands last."""
    extent, attempts = size[:2].float64(), size.constant([op.get_attr("max_attempts")], "int64")
    (narrowest, widest), (height, width) = op.get_attr("aspect_ratio_range"), (extent[0], extent[1])
    least, most = (height * width * share for share in op.get_attr("area_range"))
    ratio = narrowest + (widest - narrowest) * draws.uniform(attempts)
    tallest = minimum((most / ratio).sqrt().round(), ((width + 0.4999999) / ratio).floor(), height)
    tall = minimum((least / ratio).sqrt().round(), tallest)
    tall = tall + (draws.uniform(attempts) * (tallest - tall + 1)).floor()
    tall = where(tall * (tall * ratio).round() < least, tall + 1, tall)
    tall = where(tall * (tall * ratio).round() > most, tall - 1, tall)
    sizes = stack([tall, (tall * ratio).round()], 1)
    starts = (draws.uniform(sizes.shape) * (extent - sizes)).floor()
    objects = concat([boxes.float64().reshape(boxes.count / 4, 2, 2), [[[0.0, 0.0], [1.0, 1.0]]]])
    objects = (objects[: maximum(boxes.count / 4, 1)] * extent).floor()
    shared = minimum((starts + sizes)[:, None], objects[:, 1]) - maximum(starts[:, None], objects[:, 0])
    areas, needed = (objects[:, 1] - objects[:, 0]).prod(1), attribute(op, "min_object_covered")
    covers = (areas >= 1) & (maximum(shared, 0).prod(2) / areas >= (needed if covered is None else covered.float64()))
    fits = covers.any(1) & (sizes.prod(1) >= least) & (sizes.prod(1) <= most) & ~((sizes > extent) | (sizes < 1)).any(1)
    first = concat([fits.int64(), [1]]).argmax(0)
    start, chosen = starts.pad(0, 0, 1)[first], concat([sizes, extent[None]])[first]
    return [vector(start, 0), vector(chosen, -1), concat([start / extent, (start + chosen) / extent])[None, None]]


@_random("FractionalAvgPool", "FractionalMaxPool")
def _fractional_pool(op: Op, draws: Draws, x: Term) -> list[Term]:
    sequences, is_max = [], op.type == "FractionalMaxPool"
    x = x if is_max else x.float64()
    for axis in (1, 2):
        size = x.size(axis)
        count = (size.float32() / op.get_attr("pooling_ratio")[axis]).floor().int64()
        edges = _fractional_edges(op, draws, size, count)
        last = minimum(edges[1:] - int(not op.get_attr("overlapping")), size - 1)[:, None]
        places = edges[:-1, None] + arange(size / count + 2)
        values = x.take(minimum(places, last), axis)
        is_inside = (places <= last).cast(x.dtype)[(..., *[None] * (3 - axis))]
        x = values.max(axis + 1) if is_max else (values * is_inside).sum(axis + 1) / is_inside.sum(1)
        sequences.append(edges)
    return [x, *sequences]


def _fractional_edges(op: Op, draws: Draws, size: Term, count: Term) -> Term:
    if not op.get_attr("pseudo_random"):
        return splits_of(size / count + (draws.permutation(count) < size % count).int64())
    alpha, whole = size.float64() / count.float64(), (size / count).float64()
    most = minimum((whole + 2) / alpha - 1, (size.float64() + 1 - whole) / alpha - (count - 1).float64())
    inner = (alpha * (arange(count)[1:].float64() + most * draws.uniform(size.constant([1])))).ceil() - 1
    return vector(0, inner, size)
