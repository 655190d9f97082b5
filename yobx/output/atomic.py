"""Atomic writes: a file appears complete, or not at all.

The contents go to a hidden file in the same folder, which `os.replace` then renames. The standard library has no
function for the whole sequence, and `tempfile` does not fit: it creates files that only their owner can read, and
leaves them behind on SIGTERM. Here the new file has its final permissions from the first byte, and its name can be
chosen after its contents are written, as a data file's name must be.
"""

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
    """Refuses a path that `atomic_write` could not write, before any work is spent on the contents."""
    with _reporting_os_errors(path):
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(path.stat().st_mode):
                raise ConversionError(f"cannot write {printable(path)}: it exists, and is not a regular file")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()


def make_folder_for(path: Path) -> None:
    with _reporting_os_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def _reporting_os_errors(path: Path) -> Iterator[None]:
    """Turns an `OSError` in the block into a `ConversionError` that says `path` cannot be written."""
    try:
        yield
    except OSError as error:
        raise ConversionError(f"cannot write {printable(path)}: {error.strerror or error}") from error


@contextmanager
def atomic_write(path: Path, owner: Path | None = None) -> Iterator[BinaryIO]:
    """Yields a binary file that replaces `path` if the block succeeds.

    The new file keeps the permissions of the file that it replaces. If it belongs to a model, `owner` is that model's
    path, and the file gets no permission that the model lacks.
    """
    check_writable(path)
    real = path.resolve()  # A symbolic link stays, and its target is replaced.
    with _reporting_os_errors(path), pending_file(real.parent, [owner or real, real]) as pending:
        yield pending.file
        pending.publish(real)


class PendingFile:
    """A hidden temporary file that is being written, and has yet to get its final name."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file = path, file

    def finish(self) -> None:
        """Flushes the contents to the disk, and closes the file."""
        if not self.file.closed:
            self.file.flush()
            os.fsync(self.file.fileno())
            self.file.close()

    def publish(self, path: Path) -> None:
        """Finishes the file, and renames it to `path` in one step."""
        self.finish()
        os.replace(self.path, path)


@contextmanager
def pending_file(folder: Path, permissions_of: list[Path]) -> Iterator[PendingFile]:
    """Yields a new hidden file in `folder`, and removes it after the block unless it was published.

    The file gets the permissions that all existing files among `permissions_of` share, or the default permissions if
    none exists. They are set before the first byte is written, so private weights are never readable by others.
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
                yield PendingFile(path, file)
        finally:
            path.unlink(missing_ok=True)


def _give_permissions(path: Path, mode: int, group: int) -> None:
    if path.stat().st_gid != group:
        with suppress(OSError):  # Only a member of a group may give a file to that group.
            shutil.chown(path, group=group)
    path.chmod(mode)  # The umask has taken bits away.
