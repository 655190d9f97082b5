"""Loads a serialised module: parses it, vets it, reads it into a `Block`, and finds its idioms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from yobx.stablehlo.graph import Block
from yobx.stablehlo.loading.idioms import with_idioms
from yobx.stablehlo.loading.reader import parse, read_main
from yobx.stablehlo.loading.vetting import vet


@dataclass(frozen=True)
class Module:
    #: The arguments of `main`, without the index of the platform, are the inputs of this block.
    main: Block
    #: The module in MLIR, which owns each `native` object.
    native: Any


def load_module(serialized: bytes, platforms: Sequence[str], trusts: Callable[[str], bool], path: str = "") -> Module:
    """Returns the vetted module.

    `trusts` says whether the user vouches for a custom call. `path` goes before the path of each op.
    """
    native = parse(serialized)
    vet(native, trusts, path)
    return Module(with_idioms(read_main(native, platforms, path)), native)
