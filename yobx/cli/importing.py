"""Runs the code that a user names with `--import`."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from yobx._errors import ArgumentError
from yobx._formats import ModelFile
from yobx._text import brief, printable

#: What Python has opened for reading since the user's code began to run.
_opened: set[str] = set()


def prepare_keras(file: ModelFile) -> None:
    """Keras and `tf.keras` read these when they are first imported."""
    if "tensorflow" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        if file.needs_keras_2 and importlib.util.find_spec("tf_keras") is not None:
            os.environ["TF_USE_LEGACY_KERAS"] = "1"


def import_all(targets: Sequence[str] | None) -> dict[str, Any]:
    """Runs the user's files or modules. Returns the layers that they hold and the functions that they define."""
    found = {}
    if targets:
        _opened.clear()
        _watch_opened_files()
    for module in map(_import, targets or ()):
        for name, value in vars(module).items():
            is_own = (
                inspect.isfunction(value) and value.__module__.partition(".")[0] == module.__name__.partition(".")[0]
            )
            is_layer = inspect.isclass(value) and hasattr(value, "from_config")
            if is_own or (is_layer and not re.match(r"(tf_)?keras\.src\.(?!applications)", value.__module__)):
                found[name] = value
    return found


def code_files(targets: Sequence[str] | None) -> Iterator[str]:
    """The files that `--import` names, those of all imported modules, and those that the user's code has read."""
    yield from targets or ()
    yield from list(_opened) if targets else ()
    for module in list(sys.modules.values()):
        if isinstance(path := inspect.getattr_static(module, "__file__", None), str):  # It wakes no lazy module.
            yield path


@cache
def _watch_opened_files() -> None:
    def record(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            _opened.add(os.path.abspath(os.fsdecode(arguments[0])))

    sys.addaudithook(record)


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
