"""Reads a Keras file's description of its layers before Keras does, since that names Python objects to call.

Keras's own safe mode does not cover HDF5 files in every version, nor the imports and TensorFlow calls of Keras 2.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

import h5py
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.tensorflow.bounds import check_growth
from yobx.tensorflow.internals import exported_symbol
from yobx.tensorflow.vetting import objection

_PACKAGES = ("keras", "tf_keras", "keras_hub", "keras_nlp", "keras_cv")
_TENSORFLOW = ("tensorflow.python.ops.", "tensorflow.python.framework.")
#: The modules whose functions only compute.
_HARMLESS = re.compile(
    r"(tf_)?keras\.src\.(activations|losses|metrics|ops|random)(\..*)?"
    r"|tensorflow\.python\.ops\.(ragged|linalg|signal|numpy_ops\.np_(array|math)_ops|losses)(\..*)?"
    r"|tensorflow\.python\.ops\.(gen_)?(array|bincount|bitwise|clip|image|linalg|manip|math|nn|random|sets|shape|sort"
    r"|sparse|special_math|spectral|stateless_random|string|weak_tensor|histogram|embedding|tensor_getitem)\w*"
    r"|tensorflow\.python\.framework\.(tensor_conversion|constant_op|sparse_tensor)"
)
_HARMLESS_NAMES = re.compile(r"ensure_shape|debugging\.assert_\w+|compat\.v1\.(convert_to_tensor|assert_\w+)")
#: The settings that layers take as the path of a file to read, where they are text.
_PATH_SETTINGS = ("vocabulary", "merges", "proto", "filepath")
_TRUST = "If you trust the file, pass --trust-code or trust_code=True"


def vet_weights(file: h5py.File) -> None:
    """HDF5 can take a dataset from any other file, and fill one that it does not store."""
    growth = 0

    def visit(name: str, link: Any) -> str | None:
        nonlocal growth
        if not isinstance(link, h5py.HardLink):
            return name
        if isinstance(item := file[name], h5py.Dataset):
            growth += max(item.nbytes - item.id.get_storage_size(), 0)
            return name if item.is_virtual or item.external else None
        return None

    if (name := file.visititems_links(visit)) is not None:
        raise ConversionError(f"the weights {name!r} are a link, and a model may read no file but its own")
    check_growth(growth, "the weights")


class ConfigVetting:
    def __init__(self, keras: ModuleType, custom_objects: Mapping[str, Any], trust_code: bool) -> None:
        self._keras, self._trust_code = keras, trust_code
        self._custom = {**keras.saving.get_custom_objects(), **custom_objects}
        self._short_names = {name.rpartition(">")[2] for name in self._custom}
        #: The classes and functions that the file names, and that neither Keras nor the user has.
        self.unknown: dict[str, None] = {}

    def vet(self, item: Any, layer: str = "") -> None:
        if isinstance(item, dict):
            if "class_name" in item or "module" in item:
                settings = item.get("config")
                layer = str(settings.get("name", layer)) if isinstance(settings, dict) else layer
                self._object(item, settings if isinstance(settings, dict) else {}, layer)
            if "lambda" in (kind for key, kind in item.items() if key.endswith("_type")):
                self._needs_trust(layer, "holds Python code, as a Lambda layer does")
            item = list(item.values())
        for inner in item if isinstance(item, list) else ():
            self.vet(inner, layer)

    def _needs_trust(self, layer: str, deed: str) -> None:
        if not self._trust_code:
            raise ConversionError(f"the layer {layer!r} {deed}, which could do anything when it runs. {_TRUST}")

    def _object(self, item: dict[str, Any], settings: dict[str, Any], layer: str) -> None:
        kind = str(item.get("class_name")).rpartition(">")[2]
        if kind in ("__lambda__", "TorchModuleWrapper"):
            self._needs_trust(layer, "holds Python code, as a Lambda layer does")
        elif "class_name" in item and item.get("module") is not None:
            self._named(item, layer)
        elif kind == "Lambda" and settings.get("function_type") == "function":
            self._function(str(settings.get("module")), str(settings.get("function")), layer)
        if kind in ("TFOpLambda", "SlicingOpLambda", "ClassMethod"):
            name = str(settings.get("cls_symbol" if kind == "ClassMethod" else "function"))
            if not _HARMLESS_NAMES.fullmatch(name) and not is_harmless(exported_symbol(name)):
                self._needs_trust(layer, f"calls {f'tf.{name}'!r}")
        if kind in ("InstanceMethod", "InstanceProperty", "ClassMethod"):
            name = str(settings.get("method_name" if kind == "ClassMethod" else "attr_name"))
            if name.startswith("_") or not (hasattr(tf.RaggedTensor, name) or hasattr(tf.SparseTensor, name)):
                self._needs_trust(layer, f"calls the method {name!r}")
        if kind == "TensorFlowOpLayer":
            node = tf.compat.v1.NodeDef(op=settings["node_def"]["op"])
            if node.op == "PrintV2" or objection(node, frozenset()):
                self._needs_trust(layer, f"runs the op {node.op!r}")
        for key in _PATH_SETTINGS:
            if not self._trust_code and _is_path(settings.get(key)) and kind not in self._short_names:
                raise ConversionError(f"the layer {layer!r} reads its {key} from a file outside the model. {_TRUST}")

    def _named(self, item: dict[str, Any], layer: str) -> None:
        module, kind = str(item["module"]), str(item["class_name"])
        if kind == "function":
            self._function(module, str(item.get("config")), layer)
        elif item.get("registered_name", kind) not in self._custom:
            name = str(item.get("spec_name", kind))
            found = find(self._keras, module, name)
            if not isinstance(found, type) or not (hasattr(found, "from_config") or issubclass(found, tf.TypeSpec)):
                self.unknown[name] = None

    def _function(self, module: str, name: str, layer: str) -> None:
        if name in self._custom or (module == "builtins" and name in self._short_names):
            return
        places = (
            [f"keras.{part}" for part in ("activations", "losses", "metrics")] if module == "builtins" else [module]
        )
        found = next(filter(None, (find(self._keras, place, name) for place in places)), None)
        if found is None:
            self.unknown[name] = None
        elif not is_harmless(found):
            self._needs_trust(layer, f"calls {f'{module}.{name}'!r}")


def find(keras: ModuleType, module: str, name: str) -> Any:
    """Imports nothing but the frameworks."""
    package = module.partition(".")[0]
    if not name.isidentifier() or not (package in _PACKAGES or module.startswith(_TENSORFLOW)):
        return None
    if package in ("keras", "tf_keras"):
        module = keras.__name__ + module.removeprefix(package)
    with suppress(ImportError):
        return getattr(importlib.import_module(module), name, None)
    return None


def is_harmless(function: Any) -> bool:
    module, name = (getattr(function, part, None) or "" for part in ("__module__", "__name__"))
    if re.fullmatch(r"(tf_)?keras\.src\.applications\.\w+", module):  # The others download.
        return name == "preprocess_input"
    return bool(_HARMLESS.fullmatch(module)) and not re.match(r"(?i)immutable_?const|debug", name)


def _is_path(setting: Any) -> bool:
    return isinstance(setting, str) or (isinstance(setting, dict) and setting.get("class_name") == "__bytes__")
