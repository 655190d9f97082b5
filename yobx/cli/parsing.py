"""Reads the values of options."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import typer

from yobx._errors import ArgumentError
from yobx._text import brief, printable

Sizes = list[int | str]


def names_in(values: Sequence[str] | None) -> list[str]:
    """An option may be repeated, or hold a list with commas."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def tensors_in(values: Sequence[str] | None) -> dict[str, Sizes | None]:
    """From `x:0[1,-1,3],y`."""
    text, entry = ",".join(values or ()), r"\s*([^,\[\]]*[^,\[\]\s])\s*(?:\[([^\[\]]*)\])?\s*(?:,|$)"
    if re.sub(entry, "", text):
        raise typer.BadParameter(f"{text!r} is not like x:0[1,-1,3],y:0", param_hint="--inputs")
    return {match[1]: None if match[2] is None else _sizes(match[2]) for match in re.finditer(entry, text)}


def shapes_in(values: Sequence[str] | None) -> dict[str, Sizes]:
    """From `x=batch,224,224,3`."""
    pairs = [value.rpartition("=") for value in values or ()]
    if not all(name for name, _, _ in pairs):
        raise typer.BadParameter("give a name and its sizes, as in image=batch,224,224,3", param_hint="--shape")
    return {name.strip(): _sizes(sizes.strip(" []()")) for name, _, sizes in pairs}


def _sizes(text: str) -> Sizes:
    words = ("-1" if word in ("?", "None") else word for word in names_in([text]))
    return [int(word) if re.fullmatch(r"-?\d+", word) else word for word in words]


def new_names_in(values: Sequence[str] | None, option: str) -> list[str] | dict[str, str]:
    """From `a,b` or `old=a,other=b`."""
    names = names_in(values)
    pairs = {old.strip(): new.strip() for old, sign, new in (name.partition("=") for name in names) if sign}
    if pairs and len(pairs) != len(names):
        raise typer.BadParameter("give either new names in order, or OLD=NEW for each", param_hint=option)
    return pairs or names


def read_feeds(paths: Sequence[Path] | None) -> list[Any] | None:
    """Each file is one run: an archive of arrays by name, or one array."""
    return [*map(_read_feed, paths)] if paths else None


def _read_feed(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return [loaded] if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is no archive of plain arrays" if "pickle" in str(error) else brief(error)
        advice = "" if isinstance(error, OSError) else "; write it with numpy.savez, and strings as dtype str"
        raise ArgumentError(f"cannot read the feeds {printable(path)}: {cause}{advice}") from error
