"""Lets yobx run inside a script of TensorFlow 1, which has a default graph, a session, or no eager execution."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import tensorflow as tf

from yobx.tensorflow.internals import eager_mode


@contextmanager
def as_tensorflow_2() -> Iterator[None]:
    """Runs the block eagerly and with plain numbers in shapes, and leaves the script's own graph as it is."""
    with ExitStack() as restoring:
        if not tf.executing_eagerly():
            restoring.enter_context(tf.Graph().as_default())
            restoring.enter_context(eager_mode())
        if not isinstance(tf.TensorShape([1])[0], int):
            tf.compat.v1.enable_v2_tensorshape()
            restoring.callback(tf.compat.v1.disable_v2_tensorshape)
        yield
