"""Gets at a model's files: its protobuf, its variables, and a path that the frameworks take literally."""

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
from yobx._formats import ModelFile, damaged, refuse_pointer, text_of
from yobx._text import printable


def read_proto(file: ModelFile, *kinds: Any) -> Any:
    """The file as the first of these kinds of message that it is a sound one of."""
    data, causes = file.path.read_bytes(), list[Any]()
    for kind in kinds:
        try:
            message = text_format.Parse(text_of(data), kind()) if file.is_text else kind.FromString(data)
        except (DecodeError, text_format.ParseError, RecursionError) as error:
            causes.append(error)
            continue
        holders = getattr(message, "meta_graphs", [message])
        graphs = [getattr(holder, "graph_def", holder) for holder in holders]
        if graphs and all(
            graph.node and all(node.name and node.op.isidentifier() for node in graph.node) for graph in graphs
        ):
            return message
    raise damaged(file.path, causes[-1] if causes else "it holds no graph")


def check_variables(prefix: Path, main_file: Path) -> list[Path]:
    """The files of a checkpoint: an index with its shards, or the single file of the oldest format."""
    index, shards = Path(f"{prefix}.index"), list(prefix.parent.glob(f"{escape(prefix.name)}.data-*-of-*"))
    files = [index, *shards] if index.is_file() and shards else [prefix]
    if not files[0].is_file():
        raise ArgumentError(
            f"the model's variables are missing: it needs {printable(index)} and the .data files beside that, so copy"
            " or download all of its files"
        )
    return [own for path in files for own in own_files(path, main_file)]


def own_files(path: Path, main_file: Path) -> list[Path]:
    """The file at `path`, or those in that folder. Raises unless they belong to the model that `main_file` describes.

    A download cache links every file of a model into one store, so a link may lead to where the main file's does.
    """
    homes = (main_file.parent.resolve(), main_file.resolve().parent)
    parts = [path, *path.rglob("*")] if _is_inside(path, homes) else [path]
    for part in parts:
        if not _is_inside(part, homes):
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


def is_literal(path: Path) -> bool:
    """TensorFlow reads a checkpoint's path as a pattern, and as UTF-8."""
    return not re.search(r"[*?\[\]\\\ud800-\udfff]", path.absolute().as_posix())


class Scratch:
    """A temporary folder, with copies of files under the names that a framework expects. It lasts while it is held."""

    def __init__(self, files: Mapping[str, Path] | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="yobx-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        for name, target in (files or {}).items():  # Windows grants few users the right to make links.
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(target, self.path / name)
