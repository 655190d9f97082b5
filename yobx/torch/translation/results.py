"""Checks a converter's results against what PyTorch inferred, which catches most faults at their own op."""

from __future__ import annotations

from typing import Any

import torch

from yobx._errors import ConversionError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend.walk import Blocked, check_value, placeholder
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.terms import Term
from yobx.torch.analysis.tensors import NUMBERS, dtype_of, is_complex, static_shape
from yobx.torch.translation.scope import Parts


def entry_for(g: Builder, result: Any, inferred: Any) -> Any:
    """Turns a built-in converter's result into an entry of `sts`, cast to the dtypes that PyTorch inferred."""
    if isinstance(inferred, list | tuple):
        if result is None or len(result) > len(inferred):
            raise ConversionError(f"its converter gave another number of results than the op's {len(inferred)}")
        return [entry_for(g, y, like) for y, like in zip(result, inferred, strict=False)]
    if result is None or inferred is None:
        return None
    dtype = dtype_of(inferred)
    if isinstance(result, Complex):
        return Parts(*(part.cast(dtype).name for part in result))
    return result.cast(dtype).name if isinstance(result, Term) else g.constant(result, dtype)


def split_pairs(g: Builder, value: str) -> Parts:
    """Splits a value with a last axis of 2 into its real and imaginary parts."""
    return Parts(*(part.name for part in Complex.from_pairs(Term(g, value))))


def joined_pairs(g: Builder, parts: Parts) -> str:
    """Stacks the real and imaginary parts into one value with a last axis of 2."""
    return Complex(*(Term(g, name) for name in parts)).pairs().name


def check_entry(g: Builder, entry: Any, inferred: Any, trusts_sizes: bool) -> None:
    """Raises unless the entry has the structure, dtypes and ranks that PyTorch inferred.

    With `trusts_sizes`, static sizes are compared too, and the values adopt them. A result that is None was not
    computed, and is skipped.
    """
    if isinstance(inferred, list | tuple):
        if not isinstance(entry, list) or len(entry) > len(inferred):
            raise ConversionError(f"its converter must give a list of at most {len(inferred)} results")
        for item, like in zip(entry, inferred, strict=False):
            check_entry(g, item, like, trusts_sizes)
    elif entry is not None and isinstance(inferred, (torch.Tensor, *NUMBERS)):
        if not isinstance(entry, Parts if is_complex(inferred) else str):
            raise ConversionError(f"its converter gave no {'complex value' if is_complex(inferred) else 'value name'}")
        shape = [size if trusts_sizes else None for size in static_shape(inferred)]
        for name in entry if isinstance(entry, Parts) else [entry]:
            check_value(g, name, dtype_of(inferred), shape, "PyTorch")


def placeholder_for(g: Builder, inferred: Any) -> Any:
    """Returns the entry of `sts` that takes the place of a refused node's result."""
    if isinstance(inferred, list | tuple):
        return [placeholder_for(g, item) for item in inferred]
    try:
        dtype = dtype_of(inferred)
    except ConversionError:
        return Blocked()
    name = placeholder(g, dtype, static_shape(inferred))
    return Parts(name, name) if is_complex(inferred) else name
