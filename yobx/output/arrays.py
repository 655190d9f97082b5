"""Writes NumPy archives, which hold a model's initial state or the inputs of a saved case."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from yobx.builder.dtypes import BFLOAT16, as_texts
from yobx.output.atomic import atomic_write


@contextmanager
def saving_arrays(arrays: Mapping[str, np.ndarray], path: Path, owner: Path | None = None) -> Iterator[None]:
    """Writes the arrays to an .npz archive, which appears at `path` only if the block succeeds.

    The block saves the model that the archive belongs to. `owner` is that model's path, and limits the archive's
    permissions as in `atomic_write`.
    """
    with atomic_write(path, owner) as file:
        # `np.savez` takes the names as keyword arguments, so it could not save an array named "file".
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _storable(array), allow_pickle=False)
        file.flush()
        yield


def _storable(array: np.ndarray) -> np.ndarray:
    """Casts the dtypes that .npy cannot hold: bfloat16, and strings as objects, which NumPy would pickle."""
    if array.dtype.hasobject:
        return as_texts(array).astype(str)
    return array.astype(np.float32) if array.dtype == BFLOAT16 else array
