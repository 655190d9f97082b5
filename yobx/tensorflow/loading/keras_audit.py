"""Checks a Keras file's config before Keras reads it, since the config names Python objects that Keras will call.

Keras's own safe mode does not cover HDF5 files in every version, nor the imports and TensorFlow calls of Keras 2.

Keras treats any dict with the keys `class_name` and `config`, at any depth, as an object. It looks the object up by
`registered_name` and `module`, or in older formats by `class_name` alone. Whatever either lookup finds must be one of
the user's custom objects, or be allowed by `keras_symbols`. The check of a setting depends on the class that reads it,
and never on the setting's key alone.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import h5py
import tensorflow as tf
from google.protobuf import json_format

from yobx._errors import ConversionError
from yobx.frontend.resource_limits import check_growth
from yobx.tensorflow.internals import exported_symbol, is_keras_2_layer
from yobx.tensorflow.loading.keras_lambdas import stand_in_name
from yobx.tensorflow.loading.keras_symbols import EXTENSIONS, find, is_harmless, is_model_part
from yobx.tensorflow.safety.allowed_ops import only_computes

_HARMLESS_NAMES = re.compile(r"ensure_shape|debugging\.assert_\w+|compat\.v1\.(convert_to_tensor|assert_\w+)")
#: The classes of Keras that store a function, each with a map from the function's field to its module's field. Beside a
#: field `NAME`, the field `NAME_type` says whether the function is bytecode.
_STORED_FUNCTIONS = {
    "Lambda": {"function": "module", "output_shape": "output_shape_module", "mask": "mask_module"},
    "DropoutWrapper": {"dropout_fn": "dropout_fn_module"},
    "ResidualWrapper": {"residual_fn": "residual_fn_module"},
}
#: The settings that a class reads as the path of a file, unless they hold the values themselves.
_PATH_SETTINGS = {
    **dict.fromkeys(("IndexLookup", "IntegerLookup", "StringLookup", "TextVectorization"), ("vocabulary",)),
    **dict.fromkeys(("EmbeddingColumn", "SharedEmbeddingColumn"), ("ckpt_to_load_from",)),
    "VocabularyFileCategoricalColumn": ("vocabulary_file",),
    **dict.fromkeys(EXTENSIONS, ("vocabulary", "merges", "proto")),
}
_ARRAYS = ("__numpy__", "__tensor__", "__tuple__")


def check_weights(file: h5py.File) -> None:
    """Refuses an HDF5 file whose datasets come from another file, or expand too far beyond what it stores."""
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


class ConfigAudit:
    """Checks the config of a file that the user does not trust."""

    def __init__(self, keras: ModuleType, custom_objects: Mapping[str, Any]) -> None:
        self._keras = keras
        self._custom = {**keras.saving.get_custom_objects(), **custom_objects}
        #: Keras 3 also finds a function that is registered as "package>name" by its name alone.
        self._short_names = {name.rpartition(">")[2] for name in self._custom} if keras.__name__ == "keras" else set()
        #: The classes and functions that the file names, but that neither Keras nor the user defines.
        self.unknown: dict[str, None] = {}

    def check(self, item: Any, layer: str = "") -> None:
        """Raises `ConversionError` if a part of the config needs trust. `layer` names the layer that holds it."""
        if isinstance(item, dict):
            if "class_name" in item and "config" in item:
                settings = item["config"] if isinstance(item["config"], dict) else {}
                layer = str(settings.get("name", layer))
                self._check_object(item, settings, layer)
            item = list(item.values())
        for inner in item if isinstance(item, list) else ():
            self.check(inner, layer)

    def _check_object(self, item: dict[str, Any], settings: dict[str, Any], layer: str) -> None:
        kind = str(item["class_name"])
        if kind == "__lambda__":
            raise _holds_code(layer)
        if kind == "function":
            name, alias = str(item["config"]), item.get("registered_name")
            self._check_function(str(item.get("module") or "builtins"), name, layer)
            # Keras 2 looks some functions up by this name instead.
            if alias not in (None, "function", name) and name not in self._custom:
                self._check_function(str(item.get("module") or "builtins"), str(alias), layer)
            return
        readers = {name for found in self._candidate_classes(item, layer) for name in _framework_bases(found)}
        if kind not in self._custom:
            readers.add(kind.rpartition(">")[2])
        for reader in readers:
            self._check_settings(reader, settings, layer)

    def _candidate_classes(self, item: dict[str, Any], layer: str) -> Iterator[Any]:
        """Yields each class that Keras may resolve the item to. It raises for a class that is no part of a model."""
        kind, module = str(item["class_name"]), item.get("module")
        registered = str(item.get("registered_name", kind))
        yield from (self._custom[name] for name in (kind, registered) if name in self._custom)
        built_in = [] if kind in self._custom else [getattr(self._keras.layers, kind, None)]
        if module is not None and registered not in self._custom:
            name = str(item.get("spec_name")) if kind == "__typespec__" else kind
            found = find(self._keras, str(module), name)
            built_in.append(found)
            if not isinstance(found, type):
                self.unknown[name] = None
        is_in_keras_2_graph = module is None and "inbound_nodes" in item and self._keras.__name__ == "tf_keras"
        if is_in_keras_2_graph and self._custom.keys().isdisjoint((kind, registered)) and not is_keras_2_layer(kind):
            self.unknown[kind] = None  # Keras 2 would not say so, but fail as it calls the name.
        for found in filter(None, built_in):
            if isinstance(found, type) and not is_model_part(found):
                raise _needs_trust(layer, f"is a {found.__name__}")
            yield found

    def _check_settings(self, reader: str, settings: dict[str, Any], layer: str) -> None:
        """Checks the settings as `reader` would use them. `reader` names a class of Keras, or one of `EXTENSIONS`."""
        for field, module_field in _STORED_FUNCTIONS.get(reader, {}).items():
            form, function = settings.get(f"{field}_type", "raw"), settings.get(field)
            if form not in ("raw", "function"):
                raise _holds_code(layer)
            if form == "function" and isinstance(function, str):
                self._check_function(str(settings.get(module_field)), function, layer)
        for field in _PATH_SETTINGS.get(reader, ()):
            if not _holds_values(settings.get(field)):
                raise _needs_trust(layer, f"reads its {field} from a file outside the model", ", which may be private")
        if reader in ("TFOpLambda", "SlicingOpLambda", "ClassMethod"):
            name = str(settings.get("cls_symbol" if reader == "ClassMethod" else "function"))
            if not _HARMLESS_NAMES.fullmatch(name) and not is_harmless(exported_symbol(name)):
                raise _needs_trust(layer, f"calls {f'tf.{name}'!r}")
        if reader in ("InstanceMethod", "InstanceProperty", "ClassMethod"):
            name = str(settings.get("method_name" if reader == "ClassMethod" else "attr_name"))
            if name.startswith("_") or not (hasattr(tf.RaggedTensor, name) or hasattr(tf.SparseTensor, name)):
                raise _needs_trust(layer, f"calls the method {name!r}")
        if reader == "TensorFlowOpLayer" and not only_computes(op_type := _op_type(settings.get("node_def"))):
            raise _needs_trust(layer, f"runs the op {op_type!r}")

    def _check_function(self, module: str, name: str, layer: str) -> None:
        if name in self._custom:
            return
        is_bare = module == "builtins"
        places = [f"keras.{part}" for part in ("activations", "losses", "metrics")] if is_bare else [module]
        found = next(filter(None, (find(self._keras, place, name) for place in places)), None)
        if found is None and not (is_bare and name in self._short_names):
            self.unknown[name] = None
        elif found is not None and not is_harmless(found):
            raise _needs_trust(layer, f"calls {f'{module}.{name}'!r}")


def _needs_trust(layer: str, action: str, risk: str = ", which could do anything when it runs") -> ConversionError:
    message = f"the layer {layer!r} {action}{risk}. --trust-code overrides this."
    return ConversionError(message).with_remedy(trust_code=True)


def _holds_code(layer: str) -> ConversionError:
    return ConversionError(
        f"{_needs_trust(layer, 'holds Python code').reason} For a Lambda layer, you can instead write its function"
        f" again, as `def {stand_in_name(layer)}(x)`, and name that file with --import, or pass it as custom_objects="
    ).with_remedy(trust_code=True)


def _framework_bases(found: Any) -> Iterator[str]:
    """Yields the names of a class's bases in Keras, or the package for a base in one of `EXTENSIONS`.

    A user's subclass of Lambda or StringLookup reads its settings as its base does, so it needs the same checks.
    """
    for base in getattr(found, "__mro__", ()):
        package = base.__module__.partition(".")[0]
        if package in ("keras", "tf_keras", *EXTENSIONS):
            yield package if package in EXTENSIONS else base.__name__


def _holds_values(setting: Any) -> bool:
    """Whether a setting is absent or holds the values themselves, as opposed to the path of a file."""
    if isinstance(setting, dict) and "class_name" in setting:
        return setting["class_name"] in _ARRAYS
    return setting is None or isinstance(setting, list | dict)


def _op_type(node_def: Any) -> str:
    node = tf.compat.v1.NodeDef()
    return str(json_format.ParseDict(node_def, node).op if isinstance(node_def, dict) else "")
