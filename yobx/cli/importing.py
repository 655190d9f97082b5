"""Runs the code that a user names with `--import`."""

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

from yobx._errors import ArgumentError
from yobx._formats import ModelFile
from yobx._text import brief, printable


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
