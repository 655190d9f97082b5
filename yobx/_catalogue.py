"""The form of the front ends' lists of ops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

NO_CONVERTER = "there is no converter for it"


class Entry(NamedTuple):
    op_type: str
    converts: bool
    #: Its limits, or the reason against it.
    note: str


def entries_for(op_type: str, table: Mapping[str, str]) -> list[str]:
    """Each key of the table is a list of op types, in which * stands for any text."""
    return [text for key, text in table.items() if any(fnmatchcase(op_type, pattern) for pattern in key.split())]


def tables(entries: Iterable[Entry], refused: Mapping[str, str], level: str, quote: str = "") -> Iterator[str]:
    """Markdown lines: the ops that convert, grouped by their limits, and then the reasons against the others."""
    groups: dict[str, list[str]] = {}
    for entry in entries:
        if entry.converts:
            groups.setdefault(entry.note, []).append(f"{quote}{entry.op_type}{quote}")
    yield from (f"{level} Converted ({sum(map(len, groups.values()))})", "", "| Ops | Limits |", "|---|---|")
    for note, op_types in sorted(groups.items(), key=lambda group: (group[0] not in ("", "complex too"), group[1])):
        yield f"| {', '.join(op_types)} | {note} |"
    yield from ("", f"{level} Refused", "", "| Ops | Reason |", "|---|---|")
    for patterns, reason in refused.items():
        yield f"| {', '.join(f'`{pattern}`' for pattern in patterns.split())} | {reason} |"
    yield f"| Any other | {NO_CONVERTER}, and you can [write one](converters.md) |"
