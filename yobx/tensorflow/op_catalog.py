"""The TensorFlow part of what `yobx ops` prints, and of the page docs/ops.md."""

from __future__ import annotations

from collections.abc import Iterator

import tensorflow as tf

from yobx.frontend.op_catalog import COMPLEX_TOO, OpEntry, entries_for, page_sections
from yobx.tensorflow import ops  # noqa: F401  (Importing it registers the built-in converters.)
from yobx.tensorflow.analysis.nested_functions import CALLS
from yobx.tensorflow.analysis.planner import PRINTS
from yobx.tensorflow.analysis.seeds import SPLIT_AMONG_THREADS
from yobx.tensorflow.loading.tfjs.fused_ops import FUSED_OPS
from yobx.tensorflow.registry import BUILT_IN, COMPLEX, RANDOM
from yobx.tensorflow.translation.op_limits import LIMITS, REFUSED, reason_against

#: The ops that need no converter. The walk inlines calls, drops prints and NoOps, and binds placeholders to inputs.
_HANDLED = {*CALLS, *PRINTS, "NoOp", "Placeholder"}
_INTRODUCTION = """\
## TensorFlow

Unless its row says otherwise, an op converts at every opset from 13, with every size unknown, and on real values. Most
need the rank of their inputs. [Converting](converting.md#limits) has the limits that hold for all.
"""


def entries() -> list[OpEntry]:
    """Returns an entry for each op of the installed TensorFlow, and for any other op that has a built-in converter."""
    converted = BUILT_IN.keys() | _HANDLED | FUSED_OPS
    op_types = sorted(converted | {name for name in dir(tf.raw_ops) if name[0].isupper()})
    return [OpEntry(op, op in converted, _limits(op) if op in converted else reason_against(op)) for op in op_types]


def _limits(op_type: str) -> str:
    notes = entries_for(op_type, LIMITS)
    if op_type in FUSED_OPS:
        notes.append("only in a TensorFlow.js model")
    if op_type in RANDOM:
        notes.append("random, with a warning, and up to opset 21")
    if op_type in SPLIT_AMONG_THREADS:
        notes.append("the values that TensorFlow gives on one thread")
    if op_type in COMPLEX:
        notes.append(COMPLEX_TOO)
    return "; ".join(notes)


def page_lines() -> Iterator[str]:
    yield _INTRODUCTION
    yield from page_sections(entries(), REFUSED)
