"""Compares what a converter gave with what PyTorch inferred, which catches most faults at the op that has them."""

from __future__ import annotations

from typing import Any

import torch

from yobx._errors import ConversionError
from yobx._walking import check_value
from yobx.builder.lowering.complex_numbers import Complex
from yobx.builder.lowering.terms import Term
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.torch.scope import Parts
from yobx.torch.tensors import NUMBERS, dtype_of, is_complex, static_shape


class Blocked:
    """Takes the place of a refused op's result that has no ONNX type."""


def entry_for(g: Builder, result: Any, inferred: Any) -> Any:
    """A formula's terms as names, in the dtypes that PyTorch has."""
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
    return Parts(*(part.name for part in Complex.from_pairs(Term(g, value))))


def joined_pairs(g: Builder, parts: Parts) -> str:
    return Complex(*(Term(g, name) for name in parts)).pairs().name


def check_entry(g: Builder, entry: Any, inferred: Any, trusts_sizes: bool) -> None:
    """Values take over PyTorch's static sizes. A result that is None counts as not computed."""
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


def stand_in(g: Builder, inferred: Any) -> Any:
    """Takes the place of a refused op's result, so that the walk can go on and report the later ops too."""
    if isinstance(inferred, list | tuple):
        return [stand_in(g, item) for item in inferred]
    try:
        dtype = dtype_of(inferred)
    except ConversionError:
        return Blocked()
    name = g.make_tensor_input(g.unique_name("refused"), dtype, static_shape(inferred))
    return Parts(name, name) if is_complex(inferred) else name
