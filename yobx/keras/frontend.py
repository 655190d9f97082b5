"""The `Frontend` for Keras 3. It imports Keras only when it has work to do."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from yobx.frontend import LoadOptions, OpEntry, SourceModel
from yobx.frontend.formats import ModelFile


class KerasFrontend:
    name = "keras"

    def accepts(self, source: Any, inputs: Any) -> bool:
        if isinstance(source, ModelFile):
            return source.is_for_keras_3
        return isinstance(source, getattr(sys.modules.get("keras"), "Layer", ()))

    def load(self, source: Any, options: LoadOptions) -> SourceModel:
        from yobx.keras.loader import load_model

        return load_model(source, options)

    def supported_ops(self) -> Iterable[OpEntry]:
        """The ops are those of the back end, whose front end lists them."""
        return ()
