"""Turns an input's profile into the edits that exercise what the model does with that input."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from yobx.builder.dtypes import BOOL, STRING, DType
from yobx.parity.inputs import edits
from yobx.parity.inputs.input_profile import InputProfile
from yobx.parity.inputs.random_values import are_whole_ids, saturating_cast
from yobx.parity.inputs.source_runner import Edit

#: A small input is drawn again until it has had this many values, in up to this many more runs.
ENOUGH_VALUES, MAX_REPEATS = 48, 12
#: Where a value sets a size, no threshold beyond this is aimed at.
_SAFE_THRESHOLD = 256
_MAX_SENTINELS, _MAX_OVERALL_LEVELS = 3, 4
_MAX_POOL = 2**20


class Aim(NamedTuple):
    """An edit of one input that is meant to reach one behaviour of the model, such as the far side of a clip."""

    #: Aims of one kind at different inputs can share a run.
    kind: Hashable
    edit: Edit
    #: What the aim was made from. Together with `kind`, it tells whether an earlier run had the same aim.
    basis: Hashable = None
    is_extreme: bool = False
    #: Whether the run only repeats an earlier aim, so that it is skipped once the budget is spent.
    is_optional: bool = False
    #: Whether the run needs the start's sizes, because a sum depends on them.
    at_start: bool = False


def aims_at(profile: InputProfile, dtype: DType, count: int, values_set_sizes: bool) -> Iterator[Aim]:
    """Yields the aims for one input. `count` is the number of its elements in one run."""
    if dtype == BOOL:
        for share in (0, 1) if count == 1 else (0.4,):
            yield Aim(("flags", share), partial(edits.flags, share), is_extreme=count > 1)
    if dtype in (BOOL, STRING):
        return
    ids = profile.id_ranges
    may_pad_with_zero = ids.get(None, (1,))[0] == 0 or profile.is_mask
    for number, sentinel in enumerate(
        sorted(profile.sentinels | ({0.0} if may_pad_with_zero else set()))[:_MAX_SENTINELS]
    ):
        for is_at_end in (True, False):
            yield Aim(("padded", number, is_at_end), partial(edits.padded, sentinel, is_at_end), sentinel)
        yield Aim(("blank", number), partial(edits.blank_rows, sentinel), sentinel, is_extreme=True)
    for value in profile.not_finite:
        yield Aim(str(value), partial(edits.sprinkled, value))
    if profile.is_dividend and (ids or not values_set_sizes):
        yield Aim("digits", edits.wide_integers, is_extreme=True)
    levels = tuple(
        x for x in sorted(profile.thresholds | profile.sentinels) if abs(x) <= _SAFE_THRESHOLD or not values_set_sizes
    )
    for repeat in range(1 + min(ENOUGH_VALUES * len(levels) // max(count, 1), MAX_REPEATS) if levels else 0):
        yield Aim(("around", repeat), partial(edits.around, levels, ids), levels, is_optional=repeat > 0)
    for number, level in enumerate([x for x in levels if x in profile.overall_thresholds][:_MAX_OVERALL_LEVELS]):
        for side in (0.5, -0.5, 0.02, -0.02):
            is_large = abs(level) > _SAFE_THRESHOLD
            yield Aim(("near", number, side), partial(edits.all_near, level, side), level, is_large, at_start=True)
    # A model that clips its ids, or counts negative ones from the end, accepts more than its table's.
    if profile.need is None and not values_set_sizes:
        for side, ends in enumerate(zip(*ids.values(), strict=True)):
            yield Aim(("outside", side), partial(edits.around, (*ends, *levels), {}), ends, is_extreme=True)


def pools_of(profile: InputProfile, dtype: DType) -> Mapping[int | None, np.ndarray]:
    """Returns the keys, or the ids of each column, with the last and the first in front and the others shuffled."""
    pools: dict[int | None, np.ndarray] = {}
    if profile.need is not None:
        return pools
    if (keys := profile.vocabulary) is not None:
        pools[None] = keys
    for column, (low, high) in profile.id_ranges.items():
        if are_whole_ids(low, high, dtype) and (count := math.floor(high) - math.ceil(low) + 1) > 0:
            pools[column] = saturating_cast(np.linspace(math.ceil(low), math.floor(high), min(count, _MAX_POOL)), dtype)
    rng = np.random.default_rng(0)
    return {
        column: np.concatenate([pool[-1:], pool[:-1][:1], rng.permutation(pool[1:-1])])
        for column, pool in pools.items()
    }
