"""The TensorFlow part of what `yobx ops` prints, and of the page docs/ops.md."""

from __future__ import annotations

from collections.abc import Iterator

import tensorflow as tf

from yobx._catalogue import Entry, entries_for, tables
from yobx.tensorflow.limits import LIMITS, REFUSED, reason_against
from yobx.tensorflow.nesting import CALLS
from yobx.tensorflow.planning import PRINTS
from yobx.tensorflow.registry import BUILT_IN, COMPLEX, RANDOM
from yobx.tensorflow.seeds import SPLIT_AMONG_THREADS

#: These need no converter: the walk enters a call, and leaves out what only orders ops or feeds them.
_HANDLED = {*CALLS, *PRINTS, "NoOp", "Placeholder"}
_INTRODUCTION = """\
## TensorFlow

Unless its row says otherwise, an op converts at every opset from 13, with every size unknown, and on real values. Most
need the rank of their inputs. [Converting](converting.md#limits) has the limits that hold for all.
"""


def entries() -> list[Entry]:
    """One for each op of the installed TensorFlow, and for each other that has a converter."""
    converted = BUILT_IN.keys() | _HANDLED
    op_types = sorted(converted | {name for name in dir(tf.raw_ops) if name[0].isupper()})
    return [Entry(op, op in converted, _limits(op) if op in converted else reason_against(op)) for op in op_types]


def _limits(op_type: str) -> str:
    notes = entries_for(op_type, LIMITS)
    notes += ["random, with a warning, and up to opset 21"] * (op_type in RANDOM)
    notes += ["the values that TensorFlow gives on one thread"] * (op_type in SPLIT_AMONG_THREADS)
    return "; ".join(notes + ["complex too"] * (op_type in COMPLEX))


def page_lines() -> Iterator[str]:
    yield _INTRODUCTION
    yield from tables(entries(), REFUSED, "###")
