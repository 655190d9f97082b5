"""The TFLite part of what `yobx ops` prints, and of the page docs/ops.md."""

from __future__ import annotations

from collections.abc import Iterator

from yobx.frontend.op_catalog import OpEntry, entries_for, page_sections
from yobx.tflite import ops  # noqa: F401  (Importing it registers the built-in converters.)
from yobx.tflite.registry import BUILT_IN
from yobx.tflite.schema import OP_CODES
from yobx.tflite.translation.op_limits import LIMITS, REFUSED, reason_against

_INTRODUCTION = """\
## TFLite

An op converts on floats, and on each kind of quantised tensor that LiteRT runs it on. [TFLite](tflite.md#limits) has
the limits that hold for all.
"""


def entries() -> list[OpEntry]:
    """Returns an entry for each built-in op of the installed schema, and for each custom op that has a converter."""
    return [
        OpEntry(op, op in BUILT_IN, "; ".join(entries_for(op, LIMITS)) if op in BUILT_IN else reason_against(op))
        for op in sorted((BUILT_IN.keys() | OP_CODES.keys()) - {"CUSTOM"})
    ]


def page_lines() -> Iterator[str]:
    yield _INTRODUCTION
    yield from page_sections(entries(), REFUSED)
