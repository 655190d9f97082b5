"""How the sweep describes a call, and how it judges the conversion of one."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

import yobx
from tests.support import assert_same, assert_same_distribution, floats, ints, run, session_for
from tests.tensorflow.oracle import expected, signature_of, stored

BATCHES = (2, 5)
_DRAWS = 300


@dataclass(frozen=True)
class Input:
    """An argument that becomes an input of the model. `make(batch, seed)` gives its value."""

    make: object

    def then(self, change):
        return Input(lambda batch, seed: change(self.make(batch, seed)))


def real(*shape, **options):
    return Input(lambda batch, seed: floats(batch, *shape, seed=seed, **options))


def whole(*shape, **options):
    return Input(lambda batch, seed: ints(batch, *shape, seed=seed, **options))


def complex_valued(*shape):
    return real(*shape, 2).then(lambda pairs: pairs[..., 0] + 1j * pairs[..., 1])


def words(*shape, among=("a", "b", "The cat, sat!", "a b", "é", "")):
    return whole(*shape, low=0, high=len(among)).then(lambda picks: np.array(among, object)[picks])


@dataclass(frozen=True)
class Call:
    #: `apply(subject, *args, **kwargs)`, where the subject is the function or layer that is swept.
    apply: object
    args: tuple
    kwargs: dict

    def feeds(self, batches):
        inputs = [leaf for leaf in tf.nest.flatten((self.args, self.kwargs)) if isinstance(leaf, Input)]
        return [[x.make(batch, seed) for seed, x in enumerate(inputs)] for batch in batches]

    def function(self, subject):
        def function(*tensors):
            fed = iter(tensors)
            args, kwargs = tf.nest.map_structure(
                lambda leaf: next(fed) if isinstance(leaf, Input) else leaf, (self.args, self.kwargs)
            )
            results = tf.nest.flatten(self.apply(subject, *args, **kwargs))
            return [y if tf.is_tensor(y) else tf.convert_to_tensor(y) for y in results if y is not None]

        return function


def call(*args, **kwargs):
    return Call(lambda subject, *args, **kwargs: subject(*args, **kwargs), args, kwargs)


def through(apply, *args):
    return Call(apply, args, {})


def for_each(table):
    """Keys that hold several names, as one entry for each."""
    return {name: value for names, value in table.items() for name in names.split()}


def convert_call(subject, how, batches=BATCHES):
    return yobx.convert_tf_function(how.function(subject), signature_of(how.feeds(batches)))


def check_call(subject, how, batches=BATCHES, twin=None):
    """Asserts that one file is right for each batch size. A `twin` gives the answers in the subject's place."""
    feeds = how.feeds(batches)
    oracle = tf.function(how.function(twin or subject), input_signature=signature_of(feeds), autograph=False)
    answers = [expected(oracle, feed) for feed in feeds]
    assert any(y.size and (y.dtype.kind != "f" or np.isfinite(y).any()) for y in answers[-1]), "nothing to compare"
    converted = convert_call(subject, how, batches)
    session = session_for(converted.proto)
    for feed, answer in zip(feeds, answers, strict=True):
        if any("is random" in warning for warning in converted.warnings):
            assert_same_distribution(
                [run(session, *map(stored, feed)) for _ in range(_DRAWS)],
                [expected(oracle, feed) for _ in range(_DRAWS)],
            )
        else:
            scale = max(np.abs(y[np.isfinite(y)]).max(initial=1) if y.dtype.kind == "f" else 1 for y in answer)
            assert_same(run(session, *map(stored, feed)), answer, rtol=1e-4, atol=2e-6 * scale)
