"""The StableHLO part of what `yobx ops` prints, and of the page docs/ops.md."""

from __future__ import annotations

from collections.abc import Iterator

from yobx.frontend.op_catalog import COMPLEX_TOO, OpEntry, entries_for, page_sections
from yobx.stablehlo import ops  # noqa: F401  (Importing it registers the built-in converters.)
from yobx.stablehlo.registry import BUILT_IN, COMPLEX
from yobx.stablehlo.translation.op_limits import LIMITS, REFUSED

_INTRODUCTION = """\
## StableHLO

These are the ops of [JAX](jax.md)'s exports, without the prefix `stablehlo.`. A custom call stands under the name of
its target. A composite without a converter converts by its decomposition.
"""


def entries() -> list[OpEntry]:
    refused = [OpEntry(op, False, reason) for patterns, reason in REFUSED.items() for op in patterns.split()]
    return [*(OpEntry(op, True, _note(op)) for op in sorted(BUILT_IN.keys() | COMPLEX.keys())), *refused]


def _note(op_type: str) -> str:
    return "; ".join([*entries_for(op_type, LIMITS), *([COMPLEX_TOO] if op_type in COMPLEX else [])])


def page_lines() -> Iterator[str]:
    yield _INTRODUCTION
    yield from page_sections(entries(), REFUSED, "`")
