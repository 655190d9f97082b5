"""Keeps an output from replacing an input, or another output."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from yobx._errors import ArgumentError
from yobx._formats import Format, ModelFile
from yobx._text import printable

#: What belongs to a source, although converting it does not need it.
_COMPANIONS = {Format.SAVED_MODEL: ["saved_model.pbtxt", "assets.extra/**/*", "debug/*"], Format.GRAPH: ["checkpoint"]}


def source_files(source: object) -> list[Path]:
    """The absolute paths of a source's files. A source that is an object in memory has none."""
    if not isinstance(source, ModelFile):
        return []
    companions = (path for pattern in _COMPANIONS.get(source.format, ()) for path in source.path.parent.glob(pattern))
    return [path.absolute() for path in (*source.parts(), *source.named, *companions)]


def check_inputs_survive(inputs: Iterable[str | Path], outputs: Iterable[Path]) -> None:
    """Refuses an output that is one of the inputs under any name, links included, or that is named twice."""
    named: dict[str, Path] = {}
    for output in outputs:
        if (real := os.path.realpath(output)) in named:
            raise ArgumentError(f"the outputs {printable(named[real])} and {printable(output)} are the same file")
        named[real] = output
    replaced = {identity: output for output in named.values() if (identity := _identity(output))}
    for path in inputs if replaced else ():
        if (identity := _identity(path)) in replaced:
            raise ArgumentError(
                f"the output {printable(replaced[identity])} would overwrite the source, or another file that is read"
                f" ({printable(path)}): choose another name"
            )


def _identity(path: str | Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None
