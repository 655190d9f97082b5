"""Takes a serialised module through the steps of this package."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from yobx.stablehlo.loading.idioms import with_idioms
from yobx.stablehlo.loading.reader import Module, parse, read_module
from yobx.stablehlo.loading.vetting import vet


def load_module(serialized: bytes, platforms: Sequence[str], trusts: Callable[[str], bool], path: str = "") -> Module:
    """`trusts` says whether the user vouches for a custom call. `path` goes before the path of each op."""
    native = parse(serialized)
    vet(native, trusts, path)
    return Module(with_idioms(read_module(native, platforms, path).main), native)
