"""The `Frontend` for PyTorch. It imports PyTorch only when it has work to do."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from yobx.frontend import LoadOptions, OpEntry, SourceModel
from yobx.frontend.extras import require_pytorch
from yobx.frontend.formats import Format, ModelFile


class PyTorchFrontend:
    name = "torch"

    def accepts(self, source: Any, inputs: Any) -> bool:
        if isinstance(source, ModelFile):
            return source.format is Format.PYTORCH
        if "torch" not in sys.modules:  # No object can be PyTorch's before PyTorch is imported.
            return False
        from yobx.torch.sources import is_pytorch_source

        return is_pytorch_source(source, inputs)

    def load(self, source: Any, options: LoadOptions) -> SourceModel:
        require_pytorch()
        from yobx.torch.loader import load_model

        return load_model(source, options)

    def supported_ops(self) -> Iterable[OpEntry]:
        require_pytorch()
        from yobx.torch.op_catalog import entries

        return entries()

    def ops_page(self) -> Iterable[str]:
        require_pytorch()
        from yobx.torch.op_catalog import page_lines

        return page_lines()
