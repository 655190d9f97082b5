"""The files that hold a model's weights: `MODEL.DIGEST.data`, named after their contents.

A data file is never deleted or changed. A renamed copy of an older model may need it, and so may another save that is
under way.
"""

from __future__ import annotations

import filecmp
import hashlib
import os
import re
import shutil
from pathlib import Path

from yobx.output.atomic import PendingFile, pending_file

_DIGEST_LENGTH = 16


def publish_data(data: PendingFile, digest: str, model: Path) -> str:
    """Puts the data file beside the model, and returns its name.

    If a different file has that name already, the digest is hashed again until the name is free or holds the same data.
    """
    data.finish()
    while True:
        name = f"{model.resolve().name}.{digest[:_DIGEST_LENGTH]}.data"
        paths = [folder / name for folder in _folders(model)]
        taken = [path for path in paths if os.path.lexists(path)]
        if all(_is_copy(path, data.path) for path in taken):
            break
        digest = hashlib.sha256(digest.encode()).hexdigest()
    real, *others = paths
    for path in set(others) - set(taken):
        with pending_file(path.parent, [data.path]) as copy, data.path.open("rb") as source:
            shutil.copyfileobj(source, copy.file)
            copy.publish(path)
    if real not in taken:
        data.publish(real)
    return name


def data_files(model: Path) -> list[Path]:
    """Returns the data files that this save and earlier saves have put beside the model."""
    pattern = re.compile(rf"{re.escape(model.resolve().name)}\.[0-9a-f]{{{_DIGEST_LENGTH}}}\.data")
    return [
        path for folder in _folders(model) for path in sorted(folder.glob("*.data")) if pattern.fullmatch(path.name)
    ]


def _folders(model: Path) -> list[Path]:
    """Returns the folders that need the data file, starting with the folder that really holds the model.

    A runtime looks for the data beside the path that it is given. If that path is a link from another folder, then that
    folder needs its own copy. A link to the data would not do, since `onnx.load` refuses symbolic and hard links.
    """
    real = model.resolve().parent
    return [model.parent] if model.parent.resolve() == real else [real, model.parent]


def _is_copy(path: Path, original: Path) -> bool:
    """Whether `path` has the permissions and the contents of `original`, and is not a link."""
    found, wanted = path.lstat(), original.stat()
    is_alike = (found.st_mode, found.st_gid, found.st_nlink) == (wanted.st_mode, wanted.st_gid, 1)
    return is_alike and filecmp.cmp(path, original, shallow=False)
