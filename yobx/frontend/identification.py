"""Identifies a model file's format from its content. It imports no framework, since that takes seconds."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx

from yobx._errors import ArgumentError
from yobx._text import brief, printable
from yobx.frontend import tfjs_files
from yobx.frontend.formats import Format, ModelFile, damaged, reading
from yobx.frontend.keras_pairs import architectures_for, read_architecture, release_of, weights_for

HDF5_SECONDS = 30
_HEAD = 1 << 16
_HDF5 = b"\x89HDF"
_UNPACKED_KERAS = {"config.json", "metadata.json", "model.weights.h5"}
_MODEL_SUFFIXES = (".keras", ".h5", ".pb", ".pbtxt", ".pt2", ".tflite")
_LFS = b"version https://git-lfs"
_POINTER = "is a Git LFS pointer, and not the file itself: fetch that with `git lfs pull`"
_ONNX = rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a]"
_WEIGHTS = (
    "holds only weights, and no model: build the model in Python, load the weights into it, and pass it to yobx.to_onnx"
)
_NO_ARCHITECTURE = (
    "holds only weights, and no architecture for them is beside it: give the model's JSON as the source and this file"
    " with --weights, or build the model in Python, load the weights into it, and pass it to yobx.to_onnx"
)
_NO_WEIGHTS = (
    "holds only a Keras model's layers, and no weights for them are beside it: name the file from model.save_weights"
    " with --weights or weights="
)
_YAML = "is a Keras architecture in YAML: turn it into JSON, or save it again with model.to_json()"
_NO_TOPOLOGY = (
    "lists only the weights of a TensorFlow.js model, whose layers are in its JavaScript code: give a file that has a"
    ' "modelTopology", as model.save writes it'
)
_ARCHIVE = "is an archive: unpack it, and give the model inside"
_NOT_UTF_8 = "is UTF-16 or UTF-32 text, and yobx reads only UTF-8: save it as UTF-8"
#: The first bytes of files that yobx does not read, each with its error message.
_FOREIGN = {
    rb"\Z": "is empty: save or download it again",
    rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|.{257}ustar": _ARCHIVE,
    _ONNX: "is an ONNX model already, which `yobx optimize` and `yobx inspect` take",
    rb".{4}\x00{4}\{\"|\x93NUMPY": _WEIGHTS,
    rb"\x80[\x02-\x05]": "is a Python pickle, which yobx never loads: load it yourself, and pass the model",
    rb"\xff\xfe|(\x00\x00)?\xfe\xff|\x00{0,3}([\t-~]\x00{1,3}){4}": _NOT_UTF_8,
}
#: What may come before the content of a text file: a UTF-8 byte order mark, white space and comments.
_TEXT_PREAMBLE = re.compile(rb"\A(\xef\xbb\xbf)?(\s|#.*)*")
#: The same as `_FOREIGN`, but matched after the preamble of a text file.
_FOREIGN_TEXT = {
    _LFS: _POINTER,
    rb"(?i)<(!doctype|html|\?xml)": "is a web page, as a failed download leaves: download the model again",
    rb'\[\s*\{\s*"(paths|weights)"': _NO_TOPOLOGY,
    rb"(backend: \w+\s+)?class_name: \w+\s+config:": _YAML,
}
#: The fields with which a file in protobuf's text format can begin.
_FIRST_FIELDS = {
    b"node|versions|library|meta_info_def|graph_def": Format.GRAPH,
    b"saved_model_schema_version|meta_graphs": Format.SAVED_MODEL,
}
_UNKNOWN = (
    "is not a model that yobx reads: give a Keras file (.keras, .h5 or .json), a SavedModel, a frozen graph, a"
    " checkpoint's .meta file, a .tflite file, a TensorFlow.js model, a .pt2 file or a serialised JAX export"
)


def identify(source: str | os.PathLike[str], weights: str | os.PathLike[str] | None = None) -> ModelFile:
    """Returns the model at a path. For anything else it raises `ArgumentError`, with the cause and what to do.

    `weights` is the user's choice of weights, which counts only if the path is a Keras architecture.
    """
    path = Path(source)
    try:
        if path.is_dir():
            return _identify_folder(path, weights)
        if (graph := _graph_of_checkpoint(path)) is not None:
            return _identify_file(graph)
        return _identify_file(path, weights)
    except OSError as error:
        unread = printable(error.filename or path)
        raise ArgumentError(f"cannot read {unread}: {error.strerror or brief(error)}") from error


def check_takes_weights(source: object, weights: str | os.PathLike[str] | None) -> None:
    """Raises `ArgumentError` if the user gave a weights file for a source that has weights of its own."""
    if weights is not None and not (isinstance(source, ModelFile) and source.weights):
        raise ArgumentError(
            "--weights, or weights=, goes only with the JSON file of a Keras architecture, and this source is none:"
            " leave the option out, or give that file as the source"
        )


def check_dequantizes(source: object, dequantize: bool | str) -> None:
    if dequantize and not is_tflite(source):
        raise ArgumentError("--dequantize, or dequantize=, goes only with a TFLite file: leave the option out")


def is_tflite(source: object) -> bool:
    """Whether the source is a TFLite file, or the bytes of one."""
    if isinstance(source, bytes | bytearray):
        return source[4:8] == b"TFL3"
    return isinstance(source, ModelFile) and source.format is Format.TFLITE


def check_order(source: object, model: object) -> None:
    """Raises `ArgumentError` if `verify` is given the ONNX file first, and something else second."""
    first, second = (isinstance(x, str | os.PathLike) and is_onnx(Path(x)) for x in (source, model))
    if first and not second and not isinstance(model, onnx.ModelProto):
        raise ArgumentError("the arguments are swapped: give the source first, and then the ONNX file")


def is_onnx(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return re.match(_ONNX, file.read(3)) is not None
    return False


def require_onnx(path: Path) -> None:
    """Raises `ArgumentError` unless the file begins as an ONNX model does."""
    if is_onnx(path):
        return
    try:
        complaint = f"is {identify(path).format.value}, and not an ONNX model"
    except ArgumentError as error:
        if not str(error).endswith((_UNKNOWN, _WEIGHTS, _NO_ARCHITECTURE, _NO_WEIGHTS, _NO_TOPOLOGY, _NOT_UTF_8)):
            raise
        complaint = "is not an ONNX model"
    raise _refusal(path, complaint)


def refuse_pointer(path: Path) -> None:
    """Raises `ArgumentError` if the file is a Git LFS pointer."""
    with path.open("rb") as file:
        if file.read(len(_LFS)) == _LFS:
            raise _refusal(path, _POINTER)


def _refusal(path: Path, complaint: str) -> ArgumentError:
    return ArgumentError(f"{printable(path)} {complaint}")


def _graph_of_checkpoint(path: Path) -> Path | None:
    """Returns the `.meta` file if `path` is a checkpoint's prefix, index or data file, and otherwise None."""
    prefix = re.sub(r"\.(index|data-\d+-of-\d+)$", "", str(path))
    is_part = prefix != str(path) or not path.exists()
    if is_part and Path(f"{prefix}.meta").is_file():
        return Path(f"{prefix}.meta")
    if is_part and Path(f"{prefix}.index").is_file():
        raise _refusal(path, _WEIGHTS)
    return None


def _identify_folder(folder: Path, weights: str | os.PathLike[str] | None = None) -> ModelFile:
    files = {path.name.lower(): path for path in folder.iterdir() if path.is_file()}
    for name in ("saved_model.pb", "saved_model.pbtxt", "model.json", tfjs_files.BINARY_GRAPH):
        if name in files:
            return _identify_file(files[name], weights)
    if files.keys() >= _UNPACKED_KERAS:
        return ModelFile(Format.KERAS, folder, keras_version=_version_in(folder, files["metadata.json"].read_bytes()))
    graphs = [path for name, path in files.items() if name.endswith(".meta")]
    graphs += [path for name, path in files.items() if name.endswith(".json") and tfjs_files.is_tfjs_model(path)]
    if len(graphs) == 1:
        return _identify_file(graphs[0])
    others = [path for name, path in files.items() if name.endswith(_MODEL_SUFFIXES)]
    inside = sorted(map(str, [*graphs, *others, *(path.parent for path in folder.glob("*/saved_model.pb"))]))
    if inside:
        raise _refusal(folder, f"is not a model itself; choose one of {inside}")
    if any(name.endswith(".index") for name in files):
        raise _refusal(folder, _WEIGHTS)
    raise _refusal(folder, "holds no saved_model.pb, and no other model")


def _head(path: Path) -> bytes:
    if not path.is_file():
        raise _refusal(path, "is not a regular file" if path.exists() else "does not exist")
    with path.open("rb") as file:
        return file.read(_HEAD)


def _identify_file(path: Path, weights: str | os.PathLike[str] | None = None) -> ModelFile:
    head = _head(path)
    if not weights and path.name in _UNPACKED_KERAS and all(path.with_name(x).is_file() for x in _UNPACKED_KERAS):
        return _identify_folder(path.parent)  # The folder may also have assets.
    if (owner := tfjs_files.model_with_shard(path)) is not None:
        raise _refusal(path, f"holds only weights of a TensorFlow.js model: give {printable(owner)} as the source")
    if is_tflite(head):
        return ModelFile(Format.TFLITE, path)
    if head.lstrip(b"\0").startswith(b"PK"):  # MediaPipe pads the start of its bundles.
        return _identify_zip(path)
    if head.startswith(_HDF5):
        return _identify_hdf5(path)
    if tfjs_files.is_tfjs_model(path):
        return _identify_tfjs(path)
    with reading(path):
        architecture = read_architecture(path)
    if architecture is not None:
        chosen = _only_weights(path) if weights is None else Path(weights)
        _require_keras_weights(chosen)
        return ModelFile(Format.KERAS_JSON, path, keras_version=release_of(architecture), weights=chosen)
    text = _TEXT_PREAMBLE.sub(b"", head)
    for fields, found in _FIRST_FIELDS.items():
        if re.match(rb"(%b)\s*[:{<]" % fields, text):
            return ModelFile(found, path, is_text=True)
    if text.startswith(b"model_checkpoint_path"):
        return _identify_folder(path.parent)
    has_pytorch_suffix = path.suffix.lower() in (".pt2", ".pt", ".pth")
    if has_pytorch_suffix and head.startswith(b"\x80"):
        return ModelFile(Format.PYTORCH, path)
    if is_jax_export(head):
        return ModelFile(Format.JAX_EXPORT, path)
    complaints = [complaint for start, complaint in _FOREIGN.items() if re.match(start, head, re.DOTALL)]
    complaints += [complaint for start, complaint in _FOREIGN_TEXT.items() if re.match(start, text, re.DOTALL)]
    if not complaints and head.startswith(b"\x08\x01\x12"):
        return ModelFile(Format.SAVED_MODEL, path)
    if not complaints and head.startswith((b"\x0a", b"\x12")):
        return ModelFile(Format.GRAPH, path)
    raise _refusal(path, complaints[0] if complaints else _UNKNOWN)


def is_jax_export(content: bytes | bytearray) -> bool:
    """Whether `Exported.serialize` wrote the bytes. They have no identifier, so this looks for the StableHLO module."""
    return re.match(rb"(?s).\0\0\0.{12,}ML\xefR.StableHLO_v", content[:_HEAD]) is not None


def _identify_zip(path: Path) -> ModelFile:
    with reading(path), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "config.json" in names and "metadata.json" in names:
            with archive.open("metadata.json") as file:
                return ModelFile(Format.KERAS, path, keras_version=_version_in(path, file.read(_HEAD)))
    if any(name.endswith(("/archive_format", "/data.pkl")) for name in names) or path.suffix.lower() == ".pt2":
        return ModelFile(Format.PYTORCH, path)
    if models := [name for name in names if name.endswith((".tflite", ".task"))]:
        raise _refusal(path, f"is a bundle of models: unzip it, and convert each of {brief(str(models))}")
    raise _refusal(path, _WEIGHTS if all(name.endswith(".npy") for name in names) else _ARCHIVE)


def _identify_tfjs(path: Path) -> ModelFile:
    with reading(path):
        document = tfjs_files.read_document(path)
        if not (topology := document.get("modelTopology")):
            raise _refusal(path, _NO_TOPOLOGY)
        shards = tfjs_files.weight_files(path, document)
        if tfjs_files.is_graph(topology):
            return ModelFile(Format.TFJS_GRAPH, path, shards=shards)
        return ModelFile(Format.TFJS_LAYERS, path, keras_version=tfjs_files.keras_release(topology), shards=shards)


def _identify_hdf5(path: Path) -> ModelFile:
    contents = _probe_hdf5(path)
    if contents["has_model"]:
        return ModelFile(Format.HDF5, path, keras_version=contents["keras_version"] or "2")
    if not contents["has_weights"]:
        raise _refusal(path, _UNKNOWN)
    architectures = architectures_for(path)
    if not architectures:
        raise _refusal(path, _NO_ARCHITECTURE)
    if len(architectures) > 1:
        raise _refusal(
            path,
            f"holds only weights, which may belong to any of {_names(architectures)}: give the right one as the"
            " source, and this file with --weights or weights=",
        )
    return _identify_file(architectures[0], path)


def _only_weights(architecture: Path) -> Path:
    candidates = weights_for(architecture)
    if len(candidates) == 2:  # Scripts often save the whole model as well.
        candidates = [path for path in candidates if not _probe_hdf5(path)["has_model"]] or candidates
    if not candidates:
        raise _refusal(architecture, _NO_WEIGHTS)
    if len(candidates) > 1:
        raise _refusal(
            architecture,
            f"is a Keras architecture whose weights may be any of {_names(candidates)}: choose one with --weights or"
            " weights=",
        )
    return candidates[0]


def _names(paths: list[Path]) -> str:
    return printable(", ".join(map(str, paths)))


def _require_keras_weights(path: Path) -> None:
    is_checkpoint = Path(f"{path}.index").is_file()
    head = b"" if is_checkpoint else _head(path)
    if head.startswith(_LFS):
        raise _refusal(path, _POINTER)
    if not head.startswith(_HDF5) or not _probe_hdf5(path)["has_weights"]:
        raise _refusal(
            path,
            "is not an HDF5 file of Keras weights: give the .h5 file from model.save_weights, or load other weights"
            " into the model in Python, and pass that to yobx.to_onnx",
        )


def _probe_hdf5(path: Path) -> dict[str, Any]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("hdf5_probe.py")), str(path.absolute())]
    try:
        probe = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=HDF5_SECONDS)
    except subprocess.TimeoutExpired:
        raise damaged(path, "HDF5 does not finish reading it") from None
    if probe.returncode:
        raise damaged(path, probe.stderr.strip().rpartition("\n")[2] or "HDF5 crashes on it")
    return dict(json.loads(probe.stdout.splitlines()[-1]))


def _version_in(path: Path, metadata: bytes) -> str:
    """Returns the version of Keras in the `metadata.json` of a `.keras` file."""
    with reading(path):
        return str(json.loads(metadata)["keras_version"])
