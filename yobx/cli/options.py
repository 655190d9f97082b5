"""The options that say how to read a source."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import typer

from yobx._errors import ArgumentError
from yobx._formats import ModelFile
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


def prepare_keras(file: ModelFile) -> None:
    """Keras and `tf.keras` read these when they are first imported."""
    if "tensorflow" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        if file.needs_keras_2 and importlib.util.find_spec("tf_keras") is not None:
            os.environ["TF_USE_LEGACY_KERAS"] = "1"


def import_all(targets: Sequence[str] | None) -> dict[str, Any]:
    """Runs the user's files or modules. Returns the layers that they hold and the functions that they define."""
    found = {}
    for module in map(_import, targets or ()):
        for name, value in vars(module).items():
            is_own = (
                inspect.isfunction(value) and value.__module__.partition(".")[0] == module.__name__.partition(".")[0]
            )
            is_layer = inspect.isclass(value) and hasattr(value, "from_config")
            if is_own or (is_layer and not re.match(r"(tf_)?keras\.src\.(?!applications)", value.__module__)):
                found[name] = value
    return found


def _import(target: str) -> ModuleType:
    path = Path(target)
    is_file = path.is_file() or path.suffix.lower() == ".py"
    try:
        if not is_file:
            sys.path.append(str(path.parent.absolute()))
            return importlib.import_module(path.name)
        sys.path.append(str(path.absolute().parent))  # For the files beside it.
        loader = importlib.machinery.SourceFileLoader(path.stem, target)
        module = ModuleType(path.stem)
        module.__file__ = target
        sys.modules.setdefault(path.stem, module)
        loader.exec_module(module)
    except Exception as error:
        raise ArgumentError(f"cannot import {printable(target)}: {type(error).__name__}: {brief(error)}") from error
    return module
