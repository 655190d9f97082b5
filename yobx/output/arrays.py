"""NumPy archives: a model's starting state, and the inputs of a case."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from yobx.builder.dtypes import BFLOAT16, as_texts
from yobx.output.atomic import writing


@contextmanager
def saving_arrays(arrays: Mapping[str, np.ndarray], path: Path, owner: Path | None = None) -> Iterator[None]:
    """The archive appears only once the block has saved what belongs with it. `owner` is as for `writing`."""
    with writing(path, owner) as file:
        # `np.savez` takes the names as keywords, and one may be "file".
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _storable(array), allow_pickle=False)
        file.flush()
        yield


def _storable(array: np.ndarray) -> np.ndarray:
    """NumPy would pickle strings that are held as objects, and knows no bfloat16."""
    if array.dtype.hasobject:
        return as_texts(array).astype(str)
    return array.astype(np.float32) if array.dtype == BFLOAT16 else array
