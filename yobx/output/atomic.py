"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.output.signals import unwinding_on_termination


def check_writable(path: Path) -> None:
    """Refuses a path that `writing` could not write, before any work is spent on the contents."""
    with reporting_os_errors(path):
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(path.stat().st_mode):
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
def writing(path: Path, owner: Path | None = None) -> Iterator[BinaryIO]:
    """Replaces the file when the block ends. It keeps its permissions, less any that the model `owner` lacks."""
    check_writable(path)
    real = path.resolve()  # Write through a link.
    with reporting_os_errors(path), drafting(real.parent, [owner or real, real]) as draft:
        yield draft.file
        draft.publish(real)


class Draft:
    """A hidden file that is being written."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file = path, file

    def finish(self) -> None:
        if not self.file.closed:
            self.file.flush()
            os.fsync(self.file.fileno())
            self.file.close()

    def publish(self, path: Path) -> None:
        self.finish()
        os.replace(self.path, path)


@contextmanager
def drafting(folder: Path, permissions_of: list[Path]) -> Iterator[Draft]:
    """A draft that is removed unless it is published. It gets the permissions that those files all have, if any exists.

    It has them before its first byte, so private weights are never readable by others.
    """
    path = folder / f".yobx-{secrets.token_hex(8)}.tmp"
    existing = [other.stat() for other in permissions_of if other.exists()]
    mode = 0o777 if existing else 0o666
    for status in existing:
        mode &= status.st_mode
    with unwinding_on_termination():
        try:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if existing:
                    _give_permissions(path, mode, existing[0].st_gid)
                yield Draft(path, file)
        finally:
            path.unlink(missing_ok=True)


def _give_permissions(path: Path, mode: int, group: int) -> None:
    if path.stat().st_gid != group:
        with suppress(OSError):  # Only a member may hand a file to a group.
            shutil.chown(path, group=group)
    path.chmod(mode)  # The umask has taken bits away.
