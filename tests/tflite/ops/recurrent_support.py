"""Builds the operands of recurrent ops, and compares several calls with LiteRT."""

from itertools import count

import numpy as np

from tests.support import assert_same, floats, ints, run, session_for
from tests.tflite.loading.files import packed, unpacked
from tests.tflite.loading.test_reader import compressed
from tests.tflite.support import LiteRT, constant, convert, feed_for, tensor
from yobx.tflite.schema import tables

NONE, RELU, RELU6, TANH = 0, 1, 3, 4


class Weights:
    """Makes random weights, which differ from call to call and are the same in every run."""

    def __init__(self, kind="float"):
        self.kind, self._seeds = kind, count()

    def floats(self, *shape):
        return constant(floats(*shape, low=-0.6, high=0.6, seed=next(self._seeds)))

    def levels(self, *shape, dtype=np.int8, largest=127, reach=0.6):
        seed = next(self._seeds)
        levels = ints(*shape, low=-largest, high=largest + 1, seed=seed).astype(dtype)
        return constant(levels, scale=reach / largest * floats(low=0.7, high=1.3, seed=seed))

    def matrix(self, *shape):
        if self.kind == "float":
            return self.floats(*shape)
        return self.levels(*shape, dtype=np.uint8 if self.kind == "uint8" else np.int8)


def state(*shape, **quantization):
    return tensor(shape, is_variable=True, **quantization)


def made_sparse(content, name):
    """Keeps only the first 16 columns of the int8 matrix with this name, as one block in each row."""
    model = unpacked(content)
    (stored,) = (x for x in model.subgraphs[0].tensors if x.name == name.encode())
    (rows, columns), buffer = stored.shape, model.buffers[stored.buffer]
    buffer.data = buffer.data.reshape(rows, columns)[:, :16].flatten()
    levels = [tables.DimensionMetadataT(denseSize=rows), compressed(range(rows + 1), [0] * rows)]
    stored.sparsity = tables.SparsityParametersT([0, 1, 2], [1], [*levels, tables.DimensionMetadataT(denseSize=16)])
    return packed(model)


def check_series(content, *series, atol=2e-6):
    """Runs each series of feeds from the first state. Levels must be equal.

    The feeds of a series have one shape, since LiteRT resets the state when a shape changes.
    """
    converted = convert(content)
    session = session_for(converted.proto)
    for feeds in series:
        litert, states = LiteRT(content), converted.initial_state.values()
        for feed in feeds:
            want, got = litert(*feed), run(session, *feed, *states)
            assert_same(got[: len(want)], want, atol=atol)
            states = got[len(want) :]
    return converted


def check_calls(content, calls=3, atol=2e-6):
    """Runs random series of two lengths. The state carries any fault on to the next call."""
    series = ([feed_for(content, length, seed) for seed in range(calls)] for length in (1, 6))
    return check_series(content, *series, atol=atol)
