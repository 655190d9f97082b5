"""Converts between JAX's arrays and those of an ONNX file, where a key is its words and a complex number is a pair."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import as_pairs, element_type, from_pairs, real_dtype
from yobx.builder.protocol import Dim
from yobx.frontend.signature import Port


def _is_key(x: Any) -> bool:
    return bool(jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key))


def for_file(x: Any) -> np.ndarray:
    """Returns the array in the file's form. JAX's arrays cannot change, so only NumPy's are copied."""
    if _is_key(x):
        x = jax.random.key_data(x)
    if x.dtype == jax.dtypes.float0:
        return np.zeros(x.shape, bool)
    return as_pairs(np.asarray(x) if isinstance(x, jax.Array) else np.array(x))


def for_jax(x: np.ndarray, like: Any) -> Any:
    """Returns an array of the file in JAX's form. `like` has the dtype that JAX expects."""
    if _is_key(like):
        return jax.random.wrap_key_data(x, dtype=like.dtype)
    return from_pairs(x) if like.dtype.kind == "c" else x


def port_for(name: str, dtype: Any, shape: Sequence[Dim]) -> Port:
    if _is_key(scalar := jax.ShapeDtypeStruct((), dtype)):
        words = jax.eval_shape(jax.random.key_data, scalar)
        return Port(name, np.dtype(words.dtype), (*shape, *words.shape))
    if dtype.kind == "c":
        return Port(name, real_dtype(dtype), (*shape, 2))
    try:
        element_type(dtype)
    except ConversionError as error:
        raise ConversionError(f"{name!r} cannot be an input: {error}") from error
    return Port(name, np.dtype(dtype), tuple(shape))
