"""Limits on how deep a file may nest and how far it may expand. A few bytes can describe more than fits in memory."""

from __future__ import annotations

from yobx._errors import ConversionError

MAX_DEPTH = 50
MAX_OPS = 1_000_000
#: The number of bytes by which a model may expand beyond what its file stores.
MAX_GROWTH = 2 << 30


def check_depth(depth: int, what: str) -> None:
    if depth > MAX_DEPTH:
        raise ConversionError(f"the model nests {what} more than {MAX_DEPTH} deep, which is yobx's limit")


def check_op_count(count: int, what: str) -> None:
    if count > MAX_OPS:
        raise ConversionError(f"{what} expands to more than {MAX_OPS:,} ops, which is yobx's limit")


def check_growth(size: int, what: str) -> None:
    if size > MAX_GROWTH:
        raise ConversionError(
            f"{what} would expand by {size / 2**30:,.1f} GiB beyond what the file stores, and yobx's limit is"
            f" {MAX_GROWTH >> 30} GiB"
        )
