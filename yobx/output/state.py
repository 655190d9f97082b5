"""The file that holds a model's starting state."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from yobx.output.atomic import Draft, check_writable, reporting_os_errors


@contextmanager
def saving_state(state: Mapping[str, np.ndarray], path: Path) -> Iterator[None]:
    """Writes `state`, if there is any, as a NumPy archive. It appears only once the block has saved the model."""
    if not state:
        yield
        return
    check_writable(path)
    # Strings that are held as objects would be pickled.
    arrays: dict[str, Any] = {name: x.astype(str) if x.dtype.hasobject else x for name, x in state.items()}
    with reporting_os_errors(path), Draft(path.parent) as draft:
        np.savez_compressed(draft.file, **arrays)
        draft.file.flush()
        yield
        draft.publish(path)
