"""Parses a module in a process of its own, since MLIR crashes on some damaged ones. A `Worker` calls this."""

from __future__ import annotations

import re

from jax.extend.mlir import deserialize_portable_artifact
from jax.interpreters.mlir import make_ir_context

_HIGH_BYTES = re.compile(r"\\\\|((?:\\[89A-F][0-9A-F])+)")
_BINARY_SETTINGS = re.compile(r"backend_config = .*")


def check(serialized: bytes) -> None:
    with (context := make_ir_context()):
        operation = deserialize_portable_artifact(serialized, context).operation
    operation.verify()
    # The bindings abort on a name that is not UTF-8. MLIR prints its bytes in hexadecimal.
    printed = operation.get_asm(large_elements_limit=0, enable_debug_info=True)
    for escapes in _HIGH_BYTES.findall(_BINARY_SETTINGS.sub("", printed)):
        bytes.fromhex(escapes.replace("\\", "")).decode()
