"""Finds the classes and functions that a Keras file names, and says which of them only compute."""

from __future__ import annotations

import importlib
import re
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

import tensorflow as tf

from yobx.tensorflow.safety.allowed_ops import only_computes

EXTENSIONS = ("keras_hub", "keras_nlp", "keras_cv")
_TENSORFLOW = ("tensorflow.python.ops.", "tensorflow.python.framework.")
#: The modules whose functions only compute.
_FUNCTION_MODULES = re.compile(
    r"(tf_)?keras\.src\.(activations|losses|metrics|ops|random)(\..*)?"
    r"|tensorflow\.python\.ops\.(ragged|linalg|signal|numpy_ops\.np_(array|math)_ops|losses)(\..*)?"
    r"|tensorflow\.python\.ops\.(array|bincount|bitwise|clip|image|linalg|manip|math|nn|random|sets|shape|sort"
    r"|sparse|special_math|spectral|stateless_random|string|weak_tensor|histogram|embedding|tensor_getitem)\w*"
    r"|tensorflow\.python\.framework\.(tensor_conversion|constant_op|sparse_tensor)"
)
#: The modules whose classes are parts of a model. `keras_audit` checks the settings of a few of them.
_CLASS_MODULES = re.compile(
    r"(tf_)?keras\.src\.(activations|applications|constraints|dtype_policies|engine|feature_column|initializers|layers"
    r"|legacy\.layers|losses|metrics|mixed_precision|models|ops|optimizers|premade_models|quantizers|random"
    r"|regularizers|utils\.feature_space)(\..*)?"
    r"|keras_(hub|nlp|cv)\.src\.(layers|models|tokenizers|samplers)(\..*)?"
    r"|tensorflow\.python\.ops\.init_ops\w*"
)


def find(keras: ModuleType, module: str, name: str) -> Any:
    """Returns the class or function `module.name`, or None. It imports only Keras, its extensions and TensorFlow."""
    package, parts = module.partition(".")[0], [*module.split("."), name]
    is_framework = package in ("keras", "tf_keras", *EXTENSIONS) or module.startswith(_TENSORFLOW)
    if not is_framework or not all(part.isidentifier() and not part.startswith("__") for part in parts):
        return None
    if package in ("keras", "tf_keras"):
        module = keras.__name__ + module.removeprefix(package)
    with suppress(ImportError):
        return getattr(importlib.import_module(module), name, None)
    return None


def is_model_part(kind: type) -> bool:
    """Whether a file may name this class without trust, as it may a layer, an initialiser or a type spec."""
    return issubclass(kind, tf.TypeSpec) or bool(_CLASS_MODULES.fullmatch(kind.__module__))


def is_harmless(function: Any) -> bool:
    """Whether a function only computes, and so reaches no file, network or other code."""
    module, name = (getattr(function, part, None) or "" for part in ("__module__", "__name__"))
    if re.fullmatch(r"(tf_)?keras\.src\.applications\.\w+", module):  # Their other functions download files.
        return name == "preprocess_input"
    if module.startswith("tensorflow.python.ops.gen_"):  # Each of these functions runs the op of its name.
        return only_computes(_op_types().get(name.replace("_", "").lower(), ""))
    return bool(_FUNCTION_MODULES.fullmatch(module))


@cache
def _op_types() -> dict[str, str]:
    return {op_type.lower(): op_type for op_type in dir(tf.raw_ops)}
