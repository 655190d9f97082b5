"""Parses the values of options, and reads the files that `--feeds` names."""

from __future__ import annotations

import re
from collections.abc import Sequence

import typer

Sizes = list[int | str]
#: One entry of `--inputs`: a name, optional sizes in brackets, and a comma or the end of the text.
_TENSOR = re.compile(r"\s*(?P<name>[^,\[\]]*[^,\[\]\s])\s*(?:\[(?P<sizes>[^\[\]]*)\])?\s*(?:,|$)")


def parse_names(values: Sequence[str] | None) -> list[str]:
    """Returns the names in an option that may be repeated, and may hold a list with commas."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def parse_tensors(values: Sequence[str] | None) -> dict[str, Sizes | None]:
    """Parses `x:0[1,-1,3],y` into each tensor's sizes by name, with None for a tensor that has no brackets."""
    text = ",".join(values or ())
    if _TENSOR.sub("", text):
        raise typer.BadParameter(f"{text!r} is not like x:0[1,-1,3],y:0", param_hint="--inputs")
    entries = (match.group("name", "sizes") for match in _TENSOR.finditer(text))
    return {name: None if sizes is None else _sizes(sizes) for name, sizes in entries}


def parse_shapes(values: Sequence[str] | None) -> dict[str, Sizes]:
    """Parses values such as `x=batch,224,224,3` into each tensor's sizes by name."""
    pairs = [value.rpartition("=") for value in values or ()]
    if not all(name for name, _, _ in pairs):
        raise typer.BadParameter("give a name and its sizes, as in image=batch,224,224,3", param_hint="--shape")
    return {name.strip(): _sizes(sizes.strip(" []()")) for name, _, sizes in pairs}


def _sizes(text: str) -> Sizes:
    """Parses a list of sizes. A word names a dynamic size, and `?` and `None` become -1."""
    words = ("-1" if word in ("?", "None") else word for word in parse_names([text]))
    return [int(word) if re.fullmatch(r"-?\d+", word) else word for word in words]


def parse_metadata(values: Sequence[str] | None) -> dict[str, str]:
    entries = [value.partition("=") for value in values or ()]
    if not all(key and sign for key, sign, _ in entries):
        raise typer.BadParameter("give a key and its value, as in labels=cat,dog", param_hint="--metadata")
    return {key: value for key, _, value in entries}


def parse_new_names(values: Sequence[str] | None, option: str) -> list[str] | dict[str, str]:
    """Parses `a,b` into a list, or `old=a,other=b` into a dict. `option` is the flag that an error names."""
    names = parse_names(values)
    pairs = {old.strip(): new.strip() for old, sign, new in (name.partition("=") for name in names) if sign}
    if pairs and len(pairs) != len(names):
        raise typer.BadParameter("give either new names in order, or OLD=NEW for each", param_hint=option)
    return pairs or names
