"""Mends the parts of a Keras file on which Keras's own loader fails."""

from __future__ import annotations

import importlib
import re
from types import ModuleType
from typing import Any

import tensorflow as tf

from yobx.tensorflow.bounds import check_depth
from yobx.tensorflow.files.keras_symbols import find, is_harmless

_LEVELS_PER_LAYER = 4
_UNLISTED_CLASSES = re.compile(r"tensorflow\.python\.ops\.init_ops\w*|(tf_)?keras(\.src)?\.applications\.\w+")
_OP_FAMILIES = ("numpy", "nn", "math", "core", "image", "linalg")


def finish_adapted_layers(model: Any, keras_2: ModuleType) -> None:
    """From a `.keras` file, Keras 2 restores what a Discretization has seen, but does not work out its bins again."""
    for layer in model._flatten_layers():
        if isinstance(layer, keras_2.layers.Discretization) and hasattr(layer, "summary") and tf.size(layer.summary):
            layer.finalize_state()


class Mending:
    def __init__(self, keras: ModuleType, is_hdf5: bool) -> None:
        self._keras, self._is_hdf5 = keras, is_hdf5
        self.has_changed = False
        #: What the mended description names beyond Keras's layers.
        self.objects: dict[str, Any] = {}

    def mend(self, item: Any, depth: int = 0) -> None:
        check_depth(depth // _LEVELS_PER_LAYER, "layers")
        if isinstance(item, dict):
            was_compiled = "class_name" in item and item.pop("compile_config", None)
            self.has_changed |= bool(was_compiled and depth)  # Keras compiles inner models in spite of compile=False.
            self._bind(item)
        for inner in item.values() if isinstance(item, dict) else item if isinstance(item, list) else ():
            self.mend(inner, depth + 1)
        if isinstance(item, dict) and self._is_hdf5:
            self._name_functions(item) if self._keras.__name__ == "tf_keras" else self._name_op(item)

    def _bind(self, item: dict[str, Any]) -> None:
        """Keras saves such things as `activation=tf.nn.relu`, and then will not look them up."""
        module, is_function = str(item.get("module")), item.get("class_name") == "function"
        if is_function and item.get("config") == "softmax_v2":  # Earlier versions of Keras 3 record no module.
            module = "tensorflow.python.ops.nn_ops"
        if not (module.startswith("tensorflow.") if is_function else _UNLISTED_CLASSES.fullmatch(module)):
            return
        found = find(self._keras, module, name := str(item.get("config" if is_function else "class_name")))
        if is_harmless(found) if is_function else hasattr(found, "from_config"):
            self.objects[key := f"{module}>{name}"], self.has_changed = found, True
            item |= {"config": key, "module": "builtins"} if is_function else {"class_name": key}
            item["registered_name"] = key

    def _name_functions(self, item: dict[str, Any]) -> None:
        """Late versions of Keras 2 write a custom activation in a form that they cannot read from HDF5."""
        for key, value in item.items():
            if key.endswith("activation") and isinstance(value, dict) and value.get("class_name") == "function":
                item[key], self.has_changed = str(value.get("config")), True

    def _name_op(self, item: dict[str, Any]) -> None:
        """In HDF5 an op such as `x * 2` has no module, so Keras 3 takes it for the layer of that name, or for none."""
        if "inbound_nodes" not in item or {"name", "trainable"}.intersection(item.get("config", ())) != {"name"}:
            return
        modules = (importlib.import_module(f"keras.src.ops.{family}") for family in _OP_FAMILIES)
        kind = next(filter(None, (vars(module).get(item.get("class_name", "")) for module in modules)), None)
        if isinstance(kind, type) and kind.__module__.startswith("keras.src.ops."):
            item["class_name"] = f"keras.ops>{kind.__name__}"
            self.objects[item["class_name"]], self.has_changed = kind, True
