"""The `Frontend` for JAX and StableHLO. It imports JAX only when it has work to do."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import partial
from typing import Any

from yobx.frontend import LoadOptions, OpEntry, SourceModel
from yobx.frontend.extras import require_jax
from yobx.frontend.formats import Format, ModelFile
from yobx.frontend.identification import is_jax_export
from yobx.stablehlo.references import package_of, references

_OWN, _OTHERS = {"jax", "jaxlib", "flax"}, {"tensorflow", "keras", "tf_keras", "torch"}


class StableHloFrontend:
    name = "stablehlo"

    def accepts(self, source: Any, inputs: Any) -> bool:
        """A plain function is JAX's if its inputs are, or else if JAX is the first framework that it refers to."""
        if isinstance(source, ModelFile):
            return source.format is Format.JAX_EXPORT
        if isinstance(source, bytes | bytearray):
            return is_jax_export(source)
        if "jax" not in sys.modules:  # No object can be JAX's before JAX is imported.
            return False
        called = source.func if isinstance(source, partial) else source
        packages = {package_of(kind) for kind in type(getattr(called, "__self__", called)).__mro__}
        if packages & _OTHERS:
            return False
        if packages & _OWN or not callable(source):
            return bool(packages & _OWN)
        found = (package_of(value) for start in (inputs, source) for _, value in references(start))
        return next((package in _OWN for package in found if package in _OWN | _OTHERS), False)

    def load(self, source: Any, options: LoadOptions) -> SourceModel:
        require_jax()
        from yobx.stablehlo.loader import load_model

        return load_model(source, options)

    def supported_ops(self) -> Iterable[OpEntry]:
        from yobx.stablehlo.op_catalog import entries

        return entries()

    def ops_page(self) -> Iterable[str]:
        from yobx.stablehlo.op_catalog import page_lines

        return page_lines()
