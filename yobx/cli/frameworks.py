"""Imports TensorFlow and Keras for a command, in the way that its model file needs."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys

from yobx._deferred_imports import deferring, hiding
from yobx._garbage import making_lasting_objects
from yobx.frontend.formats import KERAS_FORMATS, TENSORFLOW_FORMATS, ModelFile

#: TensorFlow and Keras import these if they are installed, for plots, data sets and the like. That takes seconds.
_OPTIONAL_PACKAGES = ("IPython", "jax", "matplotlib", "pandas", "scipy", "sklearn")
#: TensorFlow imports this module as it loads, and so all of Keras.
_KERAS_FOR_TENSORFLOW = "keras.src.optimizers"


def prepare_tensorflow(file: ModelFile, runs_users_code: bool, keeps_back_end: bool = True) -> None:
    """Chooses the right Keras for the file, and imports TensorFlow without the packages that the file has no use for.

    Keras's own layers all run on TensorFlow, so Keras is set to that back end. If the user's code runs, the user's own
    setting stays instead, unless `keeps_back_end` is false. That code may also need any package, or set
    TensorFlow's environment variables, so this function does not import TensorFlow before it.
    """
    if "tensorflow" in sys.modules:
        return
    if not (keeps_back_end and runs_users_code and file.is_for_keras_3):
        os.environ["KERAS_BACKEND"] = "tensorflow"
    if file.needs_keras_2 and importlib.util.find_spec("tf_keras") is not None:
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    if file.format in TENSORFLOW_FORMATS and not runs_users_code:
        unused = () if file.format in KERAS_FORMATS else (_KERAS_FOR_TENSORFLOW,)
        with making_lasting_objects(), hiding(*_OPTIONAL_PACKAGES), deferring(*unused):
            importlib.import_module("tensorflow")
