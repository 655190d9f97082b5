"""The `Frontend` for TFLite files and their bytes. It imports LiteRT only when it has work to do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from yobx.frontend import LoadOptions, OpEntry, Port, SourceModel
from yobx.frontend.extras import require_litert
from yobx.frontend.formats import ModelFile
from yobx.frontend.identification import is_tflite


class TFLiteFrontend:
    name = "tflite"

    def accepts(self, source: Any, inputs: Any) -> bool:
        return is_tflite(source)

    def load(self, source: ModelFile | bytes, options: LoadOptions) -> SourceModel:
        require_litert()
        from yobx.tflite.loader import load_model

        return load_model(source, options)

    def signatures(self, source: ModelFile) -> tuple[list[str], str | None]:
        """Returns the names of the file's signatures, and the one that is converted by default, if there is one."""
        require_litert()
        from yobx.tflite.loader import model_at
        from yobx.tflite.loading.entry_points import DEFAULT_SIGNATURE

        names = list(model_at(source.path).signatures)
        return names, DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in names else None

    def inner_tensors(self, source: ModelFile | bytes, options: LoadOptions) -> Iterable[tuple[str, Port]]:
        require_litert()
        from yobx.tflite.loader import tensors_of

        return tensors_of(source, options)

    def cut_around(self, source: ModelFile | bytes, options: LoadOptions, refused: set[str]) -> Mapping[str, Any]:
        from yobx.tflite.loader import cut_for

        return cut_for(source, options, refused)

    def supported_ops(self) -> Iterable[OpEntry]:
        require_litert()
        from yobx.tflite.op_catalog import entries

        return entries()

    def ops_page(self) -> Iterable[str]:
        require_litert()
        from yobx.tflite.op_catalog import page_lines

        return page_lines()
