"""Repairs the parts of a Keras file on which Keras's own loader fails."""

from __future__ import annotations

import re
from collections.abc import Container
from types import ModuleType
from typing import Any

import tensorflow as tf

from yobx.tensorflow.internals import all_layers, keras_op_class
from yobx.tensorflow.loading.keras_configs import Item, dicts_in
from yobx.tensorflow.loading.keras_symbols import find, is_harmless

#: The modules whose classes Keras saves, but refuses to look up when it loads.
_UNLISTED_CLASSES = re.compile(r"tensorflow\.python\.ops\.init_ops\w*|(tf_)?keras(\.src)?\.applications\.\w+")


def finish_adapted_layers(model: Any, keras_2: ModuleType) -> None:
    """Computes each Discretization's bins again. From a `.keras` file, Keras 2 restores only its summary."""
    for layer in all_layers(model):
        if isinstance(layer, keras_2.layers.Discretization) and hasattr(layer, "summary") and tf.size(layer.summary):
            layer.finalize_state()


class ConfigRepair:
    """Rewrites a Keras config so that Keras can load it."""

    def __init__(self, keras: ModuleType, lacks_modules: bool, custom_objects: Container[str]) -> None:
        """`lacks_modules` says whether the format, like HDF5, may name a class or function without its module."""
        self._keras, self._lacks_modules, self._custom_objects = keras, lacks_modules, custom_objects
        #: The custom objects that Keras needs in order to load the repaired config.
        self.objects: dict[str, Any] = {}

    def apply(self, config: Item) -> None:
        """Repairs a config in place."""
        for item in dicts_in(config):
            # Keras compiles inner models in spite of compile=False.
            if "class_name" in item and item.get("compile_config"):
                del item["compile_config"]
        for item in reversed(list(dicts_in(config))):
            self._register_symbol(item)
            if self._lacks_modules and self._keras.__name__ == "tf_keras":
                self._name_activations(item)
            elif self._lacks_modules:
                self._register_op(item)

    def _register_symbol(self, item: dict[str, Any]) -> None:
        """Makes a custom object of a symbol that Keras saves but will not look up, such as `tf.nn.relu`."""
        module, is_function = str(item.get("module")), item.get("class_name") == "function"
        if is_function and item.get("config") == "softmax_v2":  # Earlier versions of Keras 3 record no module.
            module = "tensorflow.python.ops.nn_ops"
        if not (module.startswith("tensorflow.") if is_function else _UNLISTED_CLASSES.fullmatch(module)):
            return
        name = str(item.get("config" if is_function else "class_name"))
        found = find(self._keras, module, name)
        is_allowed = is_harmless(found) if is_function else hasattr(found, "from_config")
        if is_allowed:
            key = f"{module}>{name}"
            self.objects[key] = found
            item |= {"config": key, "module": "builtins"} if is_function else {"class_name": key}
            item["registered_name"] = key

    def _name_activations(self, item: dict[str, Any]) -> None:
        """Replaces a custom activation's dict with its name. Late versions of Keras 2 cannot read it from HDF5."""
        for key, value in item.items():
            if key.endswith("activation") and isinstance(value, dict) and value.get("class_name") == "function":
                item[key] = str(value.get("config"))
            if key.endswith("activation") and item[key] == "log_softmax_v2":  # TensorFlow's own name for it.
                self.objects[item[key]] = tf.nn.log_softmax

    def _register_op(self, item: dict[str, Any]) -> None:
        """Makes a custom object of an op, such as `x * 2`, that stands among the layers.

        HDF5 records no module for the op, so Keras 3 would find the layer of the same name, or nothing.
        """
        if "inbound_nodes" not in item or "module" in item or "trainable" in item.get("config", ()):
            return
        kind = item.get("class_name", "")
        if ("name" in item["config"] or kind not in self._custom_objects) and (op_class := keras_op_class(kind)):
            item["class_name"] = f"keras.ops>{op_class.__name__}"
            self.objects[item["class_name"]] = op_class
