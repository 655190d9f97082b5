"""Says which random ops are functions of a seed, and which of their inputs hold that seed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

#: The op types that take a seed, a key and a counter, or a generator's variable. Their converters fill this set.
SEEDED: set[str] = set()
#: For a large input, these kernels start each thread at its own place in the random stream, so their values depend on
#: the number of threads. The ONNX model gives the values that one thread would.
SPLIT_AMONG_THREADS = frozenset({"StatelessMultinomial", "StatelessParameterizedTruncatedNormal"})

_SEED_ARGUMENTS = frozenset({"seed", "key", "counter", "alg", "algorithm", "resource"})


def seed_inputs(op: tf.Operation) -> dict[str, tf.Tensor]:
    """Returns the inputs that hold the op's seed, by the names that the op's definition gives them."""
    return {arg.name: x for arg, x in zip(op.op_def.input_arg, op.inputs, strict=True) if arg.name in _SEED_ARGUMENTS}


def inputs_beside_seeds(op: tf.Operation) -> list[tf.Tensor]:
    return [x for arg, x in zip(op.op_def.input_arg, op.inputs, strict=True) if arg.name not in _SEED_ARGUMENTS]


def on_one_thread(function: Callable[[], Any]) -> Any:
    """Calls a function of TensorFlow ops with one thread for each op. Only tf.data can set that for a single call."""
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1
    untouched = tf.autograph.experimental.do_not_convert(lambda _: function())
    return next(iter(tf.data.Dataset.range(1).map(untouched).with_options(options)))  # Only an iterator has options.
