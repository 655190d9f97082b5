"""Turns what Keras raises while it loads a file into a refusal that names the cause and the next step."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from yobx._errors import ConversionError
from yobx._text import brief, printable
from yobx.frontend.formats import Format, ModelFile
from yobx.tensorflow.loading.keras_configs import Release

BUILD_IN_PYTHON = (
    "Build the model in Python with the code that made it, load the weights with model.load_weights, and pass the model"
    " to yobx.to_onnx"
)
#: How the versions of Keras report a name that they cannot find.
_NOT_FOUND = re.compile(
    r"(?:Unknown [\w ]+: ?|Unknown activation function |Could not (?:locate \w+|interpret [\w ]+ identifier:) )"
    r"'?([\w>]+)'?(?!.*Unknown [\w ]+:)"
)
_FAILING_CLASS = re.compile(r"(?:deserializing class '|when calling (?:layer ['\"])?)(\w+)")
_MISFIT = re.compile(r"expected \d+ variables|could not be loaded|[Ss]hape mismatch|shape of the target variable")


def unknown_objects_error(names: list[str]) -> ConversionError:
    return ConversionError(
        f"the model uses the custom layers or functions {names}: name the file or module that defines them with"
        " --import, or pass them as custom_objects="
    )


def misfit_error(file: ModelFile, cause: BaseException | str) -> ConversionError:
    """Returns the error for stored weights that are not those of the model's layers."""
    if file.format is Format.TFJS_LAYERS:
        return ConversionError(
            f"the weights that {printable(file.path)} lists do not fit its layers ({_cause(cause)}): save the model"
            " again, or convert the Keras model that it came from"
        )
    if file.weights is None:
        return ConversionError(
            f"the weights in {printable(file.path)} do not fit the layers that it describes ({_cause(cause)}). If a"
            f" custom layer has changed since the file was saved, give its old code. Otherwise: {BUILD_IN_PYTHON}"
        )
    return ConversionError(
        f"the weights in {printable(file.weights)} do not fit the architecture in {printable(file.path)}"
        f" ({_cause(cause)}): give the weights that were saved from this very model, with --weights or weights="
    )


@contextmanager
def explained_failures(file: ModelFile, keras: ModuleType) -> Iterator[None]:
    try:
        yield
    except ConversionError:
        raise
    except Exception as error:  # Keras raises many kinds of exception for a file that it cannot use.
        if found := _NOT_FOUND.search(str(error)):
            raise unknown_objects_error([found[1]]) from error
        if _MISFIT.search(str(error)):
            raise misfit_error(file, error) from error
        raise _unbuildable_error(file, keras, error) from error


@contextmanager
def refusing_skipped_layers(file: ModelFile) -> Iterator[None]:
    """Raises if Keras leaves some layers with fresh weights in the block, of which it only warns."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    if any("freshly-initialized" in str(warning.message) for warning in caught):
        raise misfit_error(file, "it has none for the layers in a nested list or dict")


def _unbuildable_error(file: ModelFile, keras: ModuleType, error: Exception) -> ConversionError:
    release, installed = Release(str(file.keras_version)), Release(keras.__version__)
    package = keras.__name__.replace("_", "-")
    culprit = "".join(f"the layer {name} in " for name in _FAILING_CLASS.findall(str(error))[-1:])
    if file.format is Format.TFJS_LAYERS:
        return ConversionError(
            f"{package} {installed.text} cannot build {culprit}the TensorFlow.js model {printable(file.path)}"
            f" ({_cause(error)}): save the model again, or convert the Keras model that it came from"
        )
    is_newer = release.number > installed.number
    advice = f"The file is the newer one: run `pip install --upgrade {package}`" if is_newer else BUILD_IN_PYTHON
    return ConversionError(
        f"{package} {installed.text} cannot build {culprit}the model that {printable(release)} saved as"
        f" {printable(file.path)} ({_cause(error)}). {advice}"
    )


def _cause(error: BaseException | str) -> str:
    """Returns the innermost message. Keras wraps it in one message for each enclosing layer, with its whole config."""
    innermost = re.split(
        r"Exception encountered(?::| when calling.*)|Example error message for object .*:", str(error)
    )[-1]
    text = brief(re.split(r"Full object config|List of objects|(?:Call a|A)rguments received", innermost)[0], 300)
    return f"it lacks the entry {text}" if isinstance(error, KeyError) else text
