"""The StableHLO module inside an XlaCallModule op, which jax2tf and Keras's export from JAX write.

The StableHLO front end does the work. It needs JAX, so it is imported only for a model that has such an op.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.frontend.extras import require_jax

if TYPE_CHECKING:
    from yobx.stablehlo.nested_modules import NestedModule

XLA_CALL = "XlaCallModule"
#: Before this version of the op, the module was stored in a form that later releases of StableHLO need not read.
_FIRST_STABLE_VERSION = 4
_MODULES: WeakKeyDictionary[tf.Operation, dict[str, NestedModule]] = WeakKeyDictionary()


def vet_module(node: Any, trusts: Callable[[str], bool]) -> None:
    """Raises unless the module of a NodeDef does nothing but compute."""
    require_jax()
    from yobx.stablehlo.nested_modules import vet_serialized

    _check_version(node.attr["version"].i)
    vet_serialized(node.attr["module"].s, trusts, node.name.rpartition("/")[0])


def module_of(op: tf.Operation, path: str = "") -> NestedModule:
    """Returns the op's module. The scopes of `path`, which is the op's, go before the paths of the module's ops."""
    require_jax()
    from yobx.stablehlo.nested_modules import NestedModule

    known, scopes = _MODULES.setdefault(op, {}), path.rpartition("/")[0]
    if scopes not in known:
        _check_version(op.get_attr("version"))
        platforms = [name.decode(errors="replace") for name in op.get_attr("platforms")]
        known[scopes] = NestedModule(op.get_attr("module"), platforms, scopes, len(op.inputs), len(op.outputs))
    return known[scopes]


def _check_version(version: int) -> None:
    if version < _FIRST_STABLE_VERSION:
        raise ConversionError(f"the model has an {XLA_CALL} of version {version}, from before 2023: export it again")
