"""Reads a model's protobuf, finds and checks its other files, and copies them where a framework needs another path."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from glob import escape
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from yobx._errors import ArgumentError, ConversionError
from yobx._text import printable
from yobx.frontend.formats import ModelFile, damaged
from yobx.frontend.identification import refuse_pointer


def read_proto(file: ModelFile, *message_types: Any) -> Any:
    """Parses the file as each of these protobuf types in turn, and returns the first message that has sound graphs."""
    content = _read_text(file.path) if file.is_text else file.path.read_bytes()
    cause: BaseException | str = "it holds no graph"
    for message_type in message_types:
        try:
            message = text_format.Parse(content, message_type()) if file.is_text else message_type.FromString(content)
        except (DecodeError, text_format.ParseError, RecursionError) as error:
            cause = error
            continue
        if _has_sound_graphs(message):
            return message
    raise damaged(file.path, cause)


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ArgumentError(
            f"{printable(path)} is not UTF-8 text (line {line} has the byte {error.object[error.start]:#04x}):"
            " save it as UTF-8"
        ) from error


def _has_sound_graphs(message: Any) -> bool:
    """Whether each graph in the message has nodes, all with a name and an op type.

    Binary protobuf often parses as the wrong type without an error, so parsing alone proves little.
    """
    holders = getattr(message, "meta_graphs", [message])
    graphs = [getattr(holder, "graph_def", holder) for holder in holders]
    return bool(graphs) and all(
        graph.node and all(node.name and node.op.isidentifier() for node in graph.node) for graph in graphs
    )


def checkpoint_files(prefix: Path, main_file: Path) -> list[Path]:
    """Returns the files of a checkpoint: an index with its shards, or the single file of the oldest format.

    It raises if they are missing, or if `own_files` refuses them.
    """
    index = Path(f"{prefix}.index")
    shards = list(prefix.parent.glob(f"{escape(prefix.name)}.data-*-of-*"))
    files = [index, *shards] if index.is_file() and shards else [prefix]
    if not files[0].is_file():
        raise ArgumentError(
            f"the model's variables are missing: it needs {printable(index)} and the .data files beside that, so copy"
            " or download all of its files"
        )
    return [own for path in files for own in own_files(path, main_file)]


def own_files(path: Path, main_file: Path) -> list[Path]:
    """Returns the file at `path`, or all files in that folder. It raises if a link leads outside the model's folder.

    `main_file` is the file that holds the model's graph. A download cache links every file of a model into one store,
    so a link may also lead into the folder that `main_file` links to.
    """
    own_folders = (main_file.parent.resolve(), main_file.resolve().parent)
    parts = [path, *path.rglob("*")] if _is_inside(path, own_folders) else [path]
    for part in parts:
        if not _is_inside(part, own_folders):
            raise ConversionError(
                f"{printable(part)} is part of the model, but leads outside its folder. A model may read only its own"
                " files, so put a copy there instead of the link"
            )
    files = sorted(filter(Path.is_file, parts))
    for file in files:
        refuse_pointer(file)
    return files


def _is_inside(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(Path(os.path.realpath(path)).is_relative_to, folders))


def is_literal_path(path: Path) -> bool:
    """Whether TensorFlow takes this path literally. It reads a checkpoint's path as a glob pattern, and as UTF-8."""
    return not re.search(r"[*?\[\]\\\ud800-\udfff]", path.absolute().as_posix())


class ScratchFolder:
    """A temporary folder, which is deleted when this object is garbage-collected.

    `files` maps the names that a framework expects to the files to copy there.
    """

    def __init__(self, files: Mapping[str, Path] | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="yobx-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        for name, target in (files or {}).items():  # Windows grants few users the right to make links.
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(target, self.path / name)
