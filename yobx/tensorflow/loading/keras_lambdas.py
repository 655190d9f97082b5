"""Lambda layers, whose functions a Keras file stores as the bytecode of the Python that saved it."""

from __future__ import annotations

import base64
import builtins
import dis
import marshal
import re
import sys
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from yobx._errors import ConversionError
from yobx.tensorflow.internals import globals_of_loaded_lambdas
from yobx.tensorflow.loading.keras_configs import Item, objects_in


def stand_in_name(layer: str) -> str:
    """Returns the name of the custom object that takes the place of a Lambda layer's stored function."""
    return "function_of_" + re.sub(r"\W", "_", layer)


def use_stand_ins(config: Item, custom_objects: Mapping[str, Any]) -> None:
    """Points each Lambda layer at the function that the user gave for it, under the layer's name or the function's."""
    for settings in _lambdas(config):
        names = (stand_in_name(str(settings.get("name"))), str(settings.get("function")))
        if (name := next(filter(custom_objects.__contains__, names), None)) is None:
            continue
        settings["function"] = {"module": "builtins", "class_name": "function", "config": name, "registered_name": name}
        if "function_type" in settings:
            settings["function_type"] = "function"
        if name == names[0] and _bytecode(settings, "output_shape"):  # Keras infers the shape instead.
            settings |= {"output_shape": None} | ({"output_shape_type": "raw"} if "function_type" in settings else {})


def check_bytecode(config: Item) -> None:
    """Refuses bytecode of another Python, which would fail, crash or compute something else. It needs trust."""
    foreign = [
        str(settings.get("name"))
        for settings in _lambdas(config)
        if not all(_is_native(code) for field in ("function", "output_shape") if (code := _bytecode(settings, field)))
    ]
    if foreign:
        functions = ", ".join(f"`def {stand_in_name(layer)}(x)`" for layer in foreign)
        raise ConversionError(
            f"the Lambda layers {foreign} hold the bytecode of another Python than {sys.version.split()[0]}, which"
            f" cannot run it. Write their functions again, as {functions}, and name that file with --import, or pass"
            " them as custom_objects="
        )


def check_global_names(config: Item) -> None:
    """Refuses a function that needs a name of the script that made it, such as `tf`. Keras 3 restores none of those."""
    known = {*vars(builtins), *globals_of_loaded_lambdas()}
    for settings in _lambdas(config):
        if (code := _bytecode(settings, "function")) and (lost := sorted(_globals_always_read(code) - known)):
            layer = str(settings.get("name"))
            raise ConversionError(
                f"the Lambda layer {layer!r} uses the global names {lost}, which a Keras file does not store. Write its"
                f" function again, as `def {stand_in_name(layer)}(x)`, and name that file with --import, or pass it as"
                " custom_objects="
            )


def _globals_always_read(encoded: str) -> set[str]:
    """Returns the global names that the bytecode reads before its first branch."""
    instructions = dis.get_instructions(marshal.loads(base64.b64decode(encoded)))
    before_branch = takewhile(lambda instruction: instruction.opcode not in dis.hasjrel, instructions)
    return {instruction.argval for instruction in before_branch if instruction.opname == "LOAD_GLOBAL"}


def _lambdas(config: Item) -> Iterator[dict[str, Any]]:
    return (settings for item, settings in objects_in(config) if item["class_name"] == "Lambda")


def _bytecode(settings: dict[str, Any], field: str) -> str | None:
    stored = settings.get(field)
    if isinstance(stored, dict) and stored.get("class_name") == "__lambda__":
        return str(stored["config"]["code"])
    if settings.get(f"{field}_type") != "lambda":
        return None
    parts = stored.get("items") or stored["config"]["value"] if isinstance(stored, dict) else stored
    return str(parts[0] if isinstance(parts, list) else parts)


def _is_native(encoded: str) -> bool:
    """Whether this Python reads the bytecode as it was written. A file does not say which Python saved it.

    Python blanks the cache that follows an instruction, and each version has caches of other sizes.
    """
    try:
        stored = base64.b64decode(encoded)
        code = marshal.loads(stored)
        names = [instruction.opname for instruction in dis.get_instructions(code)]
    except (ValueError, EOFError, TypeError, IndexError, KeyError, SystemError):
        return False
    return code.co_code in stored and "RESUME" in names and all(x != "CACHE" and x.isidentifier() for x in names)
