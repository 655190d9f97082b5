"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from yobx._errors import ConversionError
from yobx._text import printable


def check_writable(path: Path) -> None:
    """Refuses a path that `Draft` could not write, before any work is spent on the contents."""
    with reporting_os_errors(path):
        if path.exists() and not path.is_file():
            raise ConversionError(f"cannot write {printable(path)}: it exists, and is not a regular file")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()


def make_folder_for(path: Path) -> None:
    with reporting_os_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def reporting_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConversionError(f"cannot write {printable(path)}: {error.strerror or error}") from error


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    check_writable(path)
    with reporting_os_errors(path), Draft(path.resolve().parent) as draft:
        yield draft.file
        draft.publish(path.resolve())


class Draft:
    """A hidden file in `folder`, which is removed unless it is published."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f".yobx-{secrets.token_hex(8)}.tmp"
        self.file: BinaryIO = self._path.open("xb")

    def __enter__(self) -> Draft:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.file.close()
        finally:
            self._path.unlink(missing_ok=True)

    def publish(self, path: Path) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        if path.exists():
            shutil.copymode(path, self._path)
        os.replace(self._path, path)
