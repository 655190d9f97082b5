"""The `Frontend` for TensorFlow and Keras. It imports TensorFlow only when it has work to do."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from yobx.frontend import LoadOptions, OpEntry, Port, SourceModel
from yobx.frontend.formats import TENSORFLOW_FORMATS, ModelFile

_PACKAGES = ("tensorflow", "keras", "tf_keras")


class TensorFlowFrontend:
    name = "tensorflow"

    def accepts(self, source: Any, inputs: Any) -> bool:
        """Whether the source is a file or an object of TensorFlow or Keras, or else a plain function.

        A plain function may belong to any framework, so this front end is asked last.
        """
        if isinstance(source, ModelFile):
            return source.format in TENSORFLOW_FORMATS
        return callable(source) or any(kind.__module__.startswith(_PACKAGES) for kind in type(source).__mro__)

    def load(self, source: Any, options: LoadOptions) -> SourceModel:
        from yobx.tensorflow.loader import load_model

        return load_model(source, options)

    def execution_mode(self) -> AbstractContextManager[None]:
        if "tensorflow" not in sys.modules:
            return nullcontext()
        from yobx.tensorflow.execution_modes import as_tensorflow_2

        return as_tensorflow_2()

    def inner_tensors(self, source: Any, options: LoadOptions) -> Iterable[tuple[str, Port]]:
        from yobx.tensorflow.loading.stored_graphs import tensors_of

        return tensors_of(source, options)

    def cut_around(self, source: Any, options: LoadOptions, refused: set[str]) -> Mapping[str, Any]:
        from yobx.tensorflow.loading.stored_graphs import cut_for

        return cut_for(source, options, refused)

    def supported_ops(self) -> Iterable[OpEntry]:
        from yobx.tensorflow.op_catalog import entries

        return entries()

    def ops_page(self) -> Iterable[str]:
        from yobx.tensorflow.op_catalog import page_lines

        return page_lines()
