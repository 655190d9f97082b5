"""NumPy's archives, which hold feeds, a model's initial state, or the inputs of a saved case."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from yobx._errors import ArgumentError
from yobx._text import brief, printable
from yobx.builder.dtypes import BFLOAT16, as_texts
from yobx.output.atomic import atomic_write


class UnreadableArrays(ArgumentError):
    """A file is missing or damaged, or holds no plain arrays."""


@contextmanager
def reading_arrays(path: Path, role: str) -> Iterator[None]:
    """Turns a failure of the block to read the file into an error that names the file, as the user's `role`."""
    try:
        yield
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is no archive of plain arrays" if "pickle" in str(error) else brief(error)
        advice = "" if isinstance(error, OSError) else "; write it with numpy.savez, and strings as dtype str"
        raise UnreadableArrays(f"cannot read the {role} {printable(path)}: {cause}{advice}") from error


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
