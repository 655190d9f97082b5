"""Runs the code that a user names with `--import`."""

from __future__ import annotations

import importlib
import importlib.machinery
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
from yobx._text import brief, printable
from yobx.cli.frameworks import prepare_tensorflow
from yobx.frontend.formats import ModelFile

#: The files that Python has opened for reading since the user's code began to run.
_opened: set[str] = set()


def import_all(targets: Sequence[str] | None) -> dict[str, Any]:
    """Runs the user's files or modules, and returns Keras's `custom_objects` for them.

    Those are the functions that the user's own package defines, and the layer classes that Keras does not know already.
    """
    found = {}
    if targets:
        forget_opened_files()
        _watch_opened_files()
    for module in map(_import, targets or ()):
        for name, value in vars(module).items():
            if _is_own_function(value, module) or _is_custom_layer(value):
                found[name] = value
    return found


def forget_opened_files() -> None:
    """Starts a command afresh. The hook outlives an earlier command in this process, and has gone on recording."""
    _opened.clear()


def _is_own_function(value: object, module: ModuleType) -> bool:
    """Whether `value` is a function from the same top-level package as `module`."""
    return inspect.isfunction(value) and value.__module__.partition(".")[0] == module.__name__.partition(".")[0]


def _is_custom_layer(value: object) -> bool:
    """Whether `value` is a class with `from_config` from outside Keras, or from `keras.applications`."""
    if not (inspect.isclass(value) and hasattr(value, "from_config")):
        return False
    return not re.match(r"(tf_)?keras\.src\.(?!applications)", value.__module__)


def code_files(targets: Sequence[str] | None) -> Iterator[str]:
    """Yields the files that `--import` names, the files that the user's code has read, and every imported module."""
    if targets:
        yield from targets
        yield from list(_opened)
    for module in list(sys.modules.values()):
        path = inspect.getattr_static(module, "__file__", None)  # `getattr` would make a lazy module load.
        if isinstance(path, str):
            yield path


@cache
def _watch_opened_files() -> None:
    """Installs an audit hook that fills `_opened`. A hook cannot be removed, so it is installed only once."""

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
        sys.path.append(str(path.absolute().parent))  # The file may import the files beside it.
        loader = importlib.machinery.SourceFileLoader(path.stem, target)
        module = ModuleType(path.stem)
        module.__file__ = target
        sys.modules.setdefault(path.stem, module)
        loader.exec_module(module)
    except Exception as error:
        raise ArgumentError(f"cannot import {printable(target)}: {type(error).__name__}: {brief(error)}") from error
    return module


def loading_arguments(file: Path | ModelFile, imports: Sequence[str] | None, trust_code: bool) -> dict[str, Any]:
    """Runs the code that `--import` names, and returns the keyword arguments that `to_onnx` needs to load the file."""
    if isinstance(file, ModelFile):
        prepare_tensorflow(file, runs_users_code=bool(imports) or trust_code)
    return {"custom_objects": import_all(imports), "trust_code": trust_code}
