"""Finds the line of the user's code that created an op."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

YOBX_FOLDER = str(Path(__file__).parents[1])


def users_line(frames: Iterable[tuple[str, int | str]], libraries: tuple[str, ...]) -> str | None:
    """Returns "file:line" for the first frame that lies outside yobx, the `libraries` folders and site-packages."""
    for file, line in frames:
        if not file.startswith((*libraries, YOBX_FOLDER, "<")) and "site-packages" not in file:
            return f"{Path(file).name}:{line}"
    return None
