"""Writes a copy of a `.keras` file, or of a `.weights.h5` file, with the paths that today's Keras looks for."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import h5py

from yobx.tensorflow.loading.file_access import own_files

CONFIG, WEIGHTS = "config.json", "model.weights.h5"
_PARTS = ("metadata.json", WEIGHTS, "model.weights.npz", "assets")
#: What Keras 2.12 to 2.14 call the `layers` of a model. They count a layer that has weights twice.
_OLD_LAYERS = "_layer_checkpoint_dependencies"


def parts_of_folder(folder: Path) -> list[Path]:
    return [part for name in _PARTS for part in own_files(folder / name, folder / CONFIG)]


@contextmanager
def opened(path: Path | zipfile.Path) -> Iterator[h5py.File]:
    """Opens an HDF5 file. One in an archive is unpacked first, since each seek there would read it from its start."""
    with ExitStack() as files:
        stream: IO[bytes] = files.enter_context(path.open("rb"))
        if isinstance(path, zipfile.Path):
            packed, stream = stream, files.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(packed, stream)
        yield files.enter_context(h5py.File(stream, "r"))


def has_old_paths(weights: h5py.File) -> bool:
    """Whether the file is from before Keras 2.15, or has the backslashes that Keras once wrote on Windows."""
    return weights.visit(lambda path: "\\" in path or _OLD_LAYERS in path or None) is not None


def repack(source: Path, config: dict[str, Any], target: Path) -> None:
    """Writes a `.keras` archive that has `config`, and the other parts of the archive or folder `source`."""
    root: Any = source if source.is_dir() else zipfile.Path(source)
    if source.is_dir():
        names = [part.relative_to(source).as_posix() for part in parts_of_folder(source)]
    else:
        names = [name for name in dict.fromkeys(root.root.namelist()) if _steps(name)[0] in _PARTS]
    parts = {name: root / name for name in names if not name.endswith("/")}
    new_path = _new_paths(())
    if WEIGHTS in parts:
        with opened(parts[WEIGHTS]) as weights:
            if has_old_paths(weights):
                parts[WEIGHTS], new_path = target.with_name(WEIGHTS), _new_paths(_groups_of_variables(weights))
                copy_to_new_paths(weights, parts[WEIGHTS])
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr(CONFIG, json.dumps(config))
        for name, part in parts.items():
            folder, separator, asset = name.replace("\\", "/").partition("/")
            with part.open("rb") as reader:
                _add(archive, folder + separator + new_path(asset), reader)


def _add(archive: zipfile.ZipFile, name: str, reader: IO[bytes]) -> None:
    with archive.open(name, "w", force_zip64=True) as writer:
        shutil.copyfileobj(reader, writer)


def copy_to_new_paths(weights: h5py.File, target: Path) -> None:
    groups = _groups_of_variables(weights)
    new_path = _new_paths(groups)
    with h5py.File(target, "w") as copy:
        for path in groups:
            weights.copy(path, copy, new_path(path))


def _groups_of_variables(weights: h5py.File) -> list[str]:
    paths: list[str] = []
    weights.visit(paths.append)
    return [path for path in paths if _steps(path)[-1] == "vars"]


def _new_paths(groups: Iterable[str]) -> Callable[[str], str]:
    """Returns a function from an old path to today's, given the paths of all layers. It numbers them without gaps."""
    numbers = defaultdict(set)
    for path in groups:
        steps = _steps(path)
        for depth in range(1, len(steps)):
            kind, number = _kind_and_number(steps[depth])
            numbers[*steps[:depth], kind].add(number)

    def new_path(path: str) -> str:
        steps = _steps(path)
        new_steps = list(steps)
        for depth in range(1, len(steps)):
            if steps[depth - 1] == _OLD_LAYERS:
                kind, number = _kind_and_number(steps[depth])
                rank = sum(other < number for other in numbers[*steps[:depth], kind])
                new_steps[depth - 1 : depth + 1] = "layers", f"{kind}_{rank}" if rank else kind
        return "/".join(new_steps)

    return new_path


def _kind_and_number(name: str) -> tuple[str, int]:
    kind, _, number = name.rpartition("_")
    return (kind, int(number)) if number.isdecimal() else (name, 0)


def _steps(path: str) -> list[str]:
    """Splits a path in an archive at either separator, since Keras once wrote backslashes on Windows."""
    return re.split(r"[/\\]", path)
