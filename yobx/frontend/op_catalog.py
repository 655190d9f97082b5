"""The form in which a front end lists its ops, for `yobx ops` and for the page docs/ops.md."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import groupby
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

NO_CONVERTER = "there is no converter for it"
#: The note of an op that also takes complex values.
COMPLEX_TOO = "complex too"
_PAGE_WIDTH = 120
_T = TypeVar("_T")


class OpEntry(NamedTuple):
    op_type: str
    converts: bool
    #: The op's limits if it converts, and otherwise the reason why it does not.
    note: str = ""


@runtime_checkable
class HasOpsPage(Protocol):
    """A front end that has a section in docs/ops.md."""

    def ops_page(self) -> Iterable[str]:
        """Returns the section's lines of Markdown."""


def entries_for(op_type: str, table: Mapping[str, _T]) -> list[_T]:
    """Returns the table's entries for an op. Each key is a list of op types, in which * stands for any text."""
    return [entry for key, entry in table.items() if any(fnmatchcase(op_type, pattern) for pattern in key.split())]


def refusal_reason(op_type: str, refused: Mapping[str, str]) -> str:
    """Returns why an op has no converter: its first entry in the table `refused`, or else `NO_CONVERTER`."""
    return next(iter(entries_for(op_type, refused)), NO_CONVERTER)


def page_sections(entries: Iterable[OpEntry], refused: Mapping[str, str], quote: str = "") -> Iterator[str]:
    """Yields Markdown lines for the ops without limits, for those with limits, and for the refused ones."""
    by_note: dict[str, list[str]] = {}
    for entry in entries:
        if entry.converts:
            by_note.setdefault(entry.note, []).append(entry.op_type)
    yield from (f"### Converted ({sum(map(len, by_note.values()))})", "", "These ops have no limits of their own:", "")
    yield from _by_initial(by_note.pop("", []), quote)
    if COMPLEX_TOO in by_note:
        yield from ("", "These also take complex values:", "")
        yield from _wrapped(_listed(by_note.pop(COMPLEX_TOO), quote), "")
    yield from ("", "These have limits:", "", "| Ops | Limits |", "|---|---|")
    for note, op_types in sorted(by_note.items(), key=lambda group: group[1]):
        yield f"| {_listed(op_types, quote)} | {note} |"
    yield from ("", "### Refused", "", "| Ops | Reason |", "|---|---|")
    for patterns, reason in refused.items():
        yield f"| {_listed(patterns.split(), '`')} | {reason} |"
    yield f"| Any other | {NO_CONVERTER}, and you can [write one](converters.md) |"


def _by_initial(op_types: Iterable[str], quote: str) -> Iterator[str]:
    for _, group in groupby(sorted(op_types, key=str.casefold), key=lambda op_type: op_type[0].casefold()):
        yield from _wrapped(f"- {_listed(group, quote)}", "  ")


def _listed(op_types: Iterable[str], quote: str) -> str:
    return ", ".join(f"{quote}{op_type}{quote}" for op_type in op_types)


def _wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(text, _PAGE_WIDTH, subsequent_indent=indent)
