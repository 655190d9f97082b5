"""Learns from recorded runs of the source what each of its inputs is used for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from yobx.builder.dtypes import BOOL, STRING, is_integer
from yobx.frontend.operand_roles import Cut, Dividend, Index, Keys, Landmarks, Need, Requirement, Threshold
from yobx.frontend.signature import Port
from yobx.frontend.tape import Value, steps_leading_to
from yobx.parity.inputs.dependencies import Dependencies, numbers_in
from yobx.parity.inputs.input_profile import IdRanges, InputProfile
from yobx.parity.inputs.input_response import InputResponse, Line

_MAX_COLUMNS = 256
_MAX_LEVELS = 256
#: A threshold beyond this only guards against overflow.
_MAX_THRESHOLD = 1e9

_InputRole = Index | Threshold | Landmarks | Dividend | Keys | Requirement


class Survey:
    """Keeps an `InputProfile` for each input, and adds to it the roles that each recorded run shows."""

    def __init__(self, ports: Sequence[Port], examples: Sequence[np.ndarray | None]) -> None:
        self._ports = ports
        self.profiles = [InputProfile(port.name, x) for port, x in zip(ports, examples, strict=True)]
        self._seen: set[Hashable] = set()

    @property
    def count_of_constraints(self) -> int:
        """A number that grows whenever earlier feeds may turn out not to have been valid."""
        return sum(len(profile.ranges_by_op) + (profile.need is not None) for profile in self.profiles)

    def learn(self, run: Dependencies, feed: Sequence[np.ndarray], is_free: Callable[[int], bool]) -> None:
        """Adds the roles that no earlier run has shown. An input that `is_free` may hold any values, unlike splits."""
        roles = [(key, role) for key, role in _input_roles(run) if key not in self._seen]
        self._seen.update(key for key, _ in roles)
        self._add(self.profiles, roles, run, feed, is_free)

    def at_rejected_sizes(self, run: Dependencies, feed: Sequence[np.ndarray]) -> list[InputProfile]:
        """Returns the profiles with the id ranges of this run, which differ if ids index an axis that is dynamic."""
        roles = [(key, role) for key, role in _input_roles(run) if isinstance(role, Index)]
        fresh = [InputProfile(profile.name, None) for profile in self.profiles]
        self._add(fresh, roles, run, feed, lambda position: bool(self.profiles[position].ranges_by_op))
        pairs = zip(self.profiles, fresh, strict=True)
        return [replace(known, ranges_by_op=known.ranges_by_op | now.ranges_by_op) for known, now in pairs]

    def _add(
        self,
        profiles: list[InputProfile],
        roles: Sequence[tuple[Hashable, _InputRole]],
        run: Dependencies,
        feed: Sequence[np.ndarray],
        is_free: Callable[[int], bool],
    ) -> None:
        for position, (profile, port, given) in enumerate(zip(profiles, self._ports, run.tape.inputs, strict=False)):
            own = [(key, role) for key, role in roles if position in run.inputs_of(role.operand)]
            if port.dtype == STRING:
                for _, role in own:
                    _add_to_text(profile, role)
            elif own and port.dtype != BOOL and given.is_array and is_free(position):
                steps = steps_leading_to(role.operand for _, role in own)
                response = InputResponse(given, steps, run.dependents_of(position))
                width = port.shape[-1] if port.shape and given.data.shape == feed[position].shape else None
                has_columns = isinstance(width, int) and 1 < width <= _MAX_COLUMNS
                for key, role in own:
                    lines = list(response.lines(role.operand))
                    if isinstance(role, Index) and lines:
                        columns = response.columns(role.operand, lines[0]) if has_columns else None
                        ranges = _id_ranges(lines[0], role.size, columns, given.data)
                        profile.ranges_by_op.setdefault(key, {}).update(ranges)  # A loop may read column by column.
                    for line in lines:
                        _add_to_numbers(profile, role, line, given.data)


def _input_roles(run: Dependencies) -> Iterator[tuple[Hashable, _InputRole]]:
    """Yields each role of a value that depends on the inputs' elements, with a key that is the same in every run."""
    counts: dict[Hashable, int] = {}
    for use in run.uses:
        role = use.role
        if isinstance(role, Cut) or not run.inputs_of(role.operand) or not role.operand.is_array:
            continue
        counts[use.key] = counts.get(use.key, 0) + 1
        if counts[use.key] <= _MAX_COLUMNS and not (isinstance(role, Threshold) and run.inputs_of(role.at)):
            yield use.key, role
    for branch in run.tape.branches:
        if branch.selector.is_array and is_integer(branch.selector.data.dtype):
            yield branch.origin.path, Index(branch.selector, branch.count)


def _add_to_text(profile: InputProfile, role: _InputRole) -> None:
    if isinstance(role, Requirement) and role.need is Need.NUMERALS:
        profile.need = role.need
    words = role.keys if isinstance(role, Keys) else None
    if isinstance(role, Threshold) and isinstance(role.at, Value):
        words = role.at.data
    if isinstance(words, np.ndarray) and words.dtype == STRING and words.size:
        texts = (word.decode(errors="replace") if isinstance(word, bytes) else word for word in words.flat)
        profile.keys.append(np.array(list(texts), STRING))


def _add_to_numbers(profile: InputProfile, role: _InputRole, line: Line, given: np.ndarray) -> None:
    if isinstance(role, Requirement):
        is_whole_input = line.slope.size >= given.size and not np.isnan(line.slope).any()
        profile.need = role.need if is_whole_input and role.need is not Need.NUMERALS else profile.need
    elif isinstance(role, Keys) and role.keys.dtype != STRING and role.keys.size:
        first = np.flatnonzero(~np.isnan(line.slope))[0]
        slope, offset = line.slope.flat[first], line.offset.flat[first]
        keys = (role.keys if (slope, offset) == (1, 0) else (role.keys - offset) / slope).astype(given.dtype)
        if not any(np.array_equal(keys, known) for known in profile.keys):
            profile.keys.append(keys)
    elif isinstance(role, Dividend):
        profile.is_dividend |= is_integer(given.dtype)
    elif isinstance(role, Landmarks) and not is_integer(given.dtype):
        profile.thresholds.update(level for value in role.values for level in _distinct(line.input_for(value)))
        profile.not_finite = [value for value in role.values if not np.isfinite(value)] or profile.not_finite
    elif isinstance(role, Threshold) and (at := numbers_in(role.at)) is not None:
        levels = _distinct(line.input_for(at))
        profile.is_length |= getattr(role.at, "varies", False) and is_integer(given.dtype)
        (profile.sentinels if role.is_equality else profile.thresholds).update(levels)
        if not role.is_equality and (line.slope.size < given.size or given.size == 1):
            profile.overall_thresholds.update(levels)


def _distinct(levels: np.ndarray) -> list[float]:
    found = np.unique(levels[np.abs(levels) <= _MAX_THRESHOLD])
    return list((found[:: len(found) // _MAX_LEVELS + 1] + 0.0).tolist())


def _id_ranges(line: Line, size: Any, columns: np.ndarray | None, given: np.ndarray) -> IdRanges:
    """Returns the inputs at which the indices on this line are from 0 to `size` - 1."""
    ends = np.broadcast_arrays(line.input_for(0), line.input_for(np.asarray(size) - 1))
    lows, highs = np.minimum(*ends), np.maximum(*ends)
    is_known = ~np.isnan(lows)
    overall: IdRanges = {None: (float(lows[is_known].max()), float(highs[is_known].min()))}
    if columns is None or not np.isin(columns[is_known], np.arange(given.shape[-1])).all():
        return overall
    ranges: IdRanges = {}
    for column in np.unique(columns[is_known]):
        ranges[int(column)] = float(lows[columns == column].max()), float(highs[columns == column].min())
    return overall if len(ranges) == given.shape[-1] and len(set(ranges.values())) == 1 else ranges
