"""Keeps an output from replacing an input, or another output."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from yobx._errors import ArgumentError
from yobx._text import printable
from yobx.frontend.formats import Format, ModelFile

#: Patterns for the files that belong to a source, although a conversion does not read them.
_COMPANIONS = {Format.SAVED_MODEL: ["saved_model.pbtxt", "assets.extra/**/*", "debug/*"], Format.GRAPH: ["checkpoint"]}


def source_files(source: object) -> list[Path]:
    """Returns the absolute paths of a source's files. A source that is an object in memory has none."""
    if isinstance(source, Path):  # A front end accepted the path without identifying a format.
        return [path.absolute() for path in (source, *source.rglob("*"))]
    if not isinstance(source, ModelFile):
        return []
    companions = (path for pattern in _COMPANIONS.get(source.format, ()) for path in source.path.parent.glob(pattern))
    return [path.absolute() for path in (*source.parts(), *source.named, *companions)]


def check_inputs_survive(inputs: Iterable[str | Path], outputs: Iterable[Path]) -> None:
    """Refuses an output that is named twice, or that is one of the inputs under any name, links included."""
    named: dict[str, Path] = {}
    for output in outputs:
        real = os.path.realpath(output)
        if real in named:
            raise ArgumentError(f"the outputs {printable(named[real])} and {printable(output)} are the same file")
        named[real] = output
    replaced = {identity: output for output in named.values() if (identity := _identity(output))}
    if not replaced:
        return
    for path in inputs:
        identity = _identity(path)
        if identity in replaced:
            raise ArgumentError(
                f"the output {printable(replaced[identity])} would overwrite the source, or another file that is read"
                f" ({printable(path)}): choose another name"
            )


def _identity(path: str | Path) -> tuple[int, int] | None:
    """Returns the device and the inode, which all names of a file share, or None if there is no such file."""
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None
