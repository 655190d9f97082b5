"""Says in which layer a trace failed."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import keras

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.frontend.user_lines import users_line

ON_TENSORFLOW = (
    "To convert the model on TensorFlow instead, set KERAS_BACKEND=tensorflow before Keras is imported, or save the"
    " model and run `yobx convert` on the file."
)


@contextmanager
def with_plain_errors() -> Iterator[None]:
    """Keeps Keras from wrapping an error in one message for each layer, and from cutting its traceback.

    It also hides the errors that Keras logs before it tries another way, since yobx tries sizes that may not fit.
    """

    def is_shown(record: logging.LogRecord) -> bool:
        return record.exc_info is None

    logging.getLogger("absl").addFilter(is_shown)
    was_filtering = keras.config.is_traceback_filtering_enabled()
    keras.config.disable_traceback_filtering()
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(is_shown)
        if was_filtering:
            keras.config.enable_traceback_filtering()


@contextmanager
def naming_the_layer() -> Iterator[None]:
    """Adds the layer, the user's line and the back end to a refusal that an error inside a layer has caused."""
    try:
        yield
    except ConversionError as error:
        frames: list[tuple[FrameType, int]] = []
        cause, reason = error.__cause__, error.reason
        while cause is not None:
            frames += traceback.walk_tb(cause.__traceback__)
            reason = cause.reason if isinstance(cause, ConversionError) else reason  # It says more than its wrapper.
            cause = cause.__cause__
        owners = (frame.f_locals.get("self") for frame, _ in frames)
        layers = {id(owner): owner for owner in owners if isinstance(owner, keras.Layer)}
        if not layers:
            raise
        path = "/".join(layer.name for layer in _without_inner_models(list(layers.values())))
        line = users_line(((frame.f_code.co_filename, number) for frame, number in reversed(frames)), ())
        place = printable(f"{path}{f' ({line})' if line else ''}")
        raise ConversionError(
            f"in the layer {place}, on Keras's {keras.backend.backend()} back end, {reason}\n{ON_TENSORFLOW}"
        ) from error.__cause__


def _without_inner_models(layers: list[keras.Layer]) -> list[keras.Layer]:
    """Leaves out the functional model that a Sequential makes for itself, since the user knows nothing of it."""
    pairs = zip([None, *layers], layers, strict=False)
    return [layer for outer, layer in pairs if not isinstance(outer, keras.Sequential) or layer in outer.layers]
