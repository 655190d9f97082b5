"""Gathers what a file says about its model, as the keys and values for the ONNX file's metadata.

It comes from the file's named buffers, from the `model_card` among them, and from a zip archive at the file's end.
"""

from __future__ import annotations

import base64
import io
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from yobx._text import brief
from yobx.builder.metadata import QUANTIZATION_KEY
from yobx.frontend.capabilities import Metadata
from yobx.frontend.signature import Signature
from yobx.tflite.graph import Graph, Model, Tensor
from yobx.tflite.loading.model_card import ModelCard, read_model_card

#: The most that is copied from the named buffers and the archive, in all.
MAX_BYTES = 32 << 20
_MAX_WARNINGS = 5
_CARD = "TFLITE_METADATA"


class FileMetadata:
    """The metadata of one file. Damage to it never stops a conversion, and becomes a warning."""

    def __init__(self, content: bytes, model: Model, graph: Graph) -> None:
        """`graph` is the part that is converted. It still has the file's own tensors, and no state."""
        self._warnings: list[str] = []
        self._room = MAX_BYTES
        self._entries = self._plain_entries(model.metadata)
        card = ModelCard()
        if (stored := model.metadata.get(_CARD)) is not None:
            with self._reading(_CARD):
                card = read_model_card(stored)
        self._entries |= card.texts
        main = model.graphs[0]
        self._inputs = _facts_of(graph.inputs, main.inputs, card.inputs)
        self._outputs = _facts_of(graph.outputs, main.outputs, card.outputs)
        named = {
            name for facts in (*card.inputs, *card.outputs) for key, name in facts.items() if key.endswith("_file")
        }
        files = self._archived_files(content, named)
        self._entries |= dict(_entry_for(name, data) for name, data in files.items())
        # A card says which output has which labels. Without one, the name of a file is all there is to go by.
        labels = [facts["labels_file"] for facts in self._outputs if "labels_file" in facts]
        if not any("labels_file" in facts for facts in card.outputs):
            labels = [name for name in files if "label" in name.lower()]
        if labels and labels[0] in files:
            with self._reading(labels[0]):
                if not _is_text(files[labels[0]]):
                    raise ValueError("it is not UTF-8 text, so it is stored only in base64")
                self._entries["labels"] = _json(_text(files[labels[0]]).removesuffix("\n").split("\n"))

    def under_names(self, signature: Signature, graph: Graph) -> Metadata:
        """Returns the entries, with the names that `signature` gives to the inputs, outputs and state of `graph`."""
        inputs, outputs = [port.name for port in signature.all_inputs], signature.all_output_names
        tensors = zip([*inputs, *outputs], [*graph.inputs, *graph.outputs], strict=True)
        by_name = {
            QUANTIZATION_KEY: {name: _scales_of(tensor) for name, tensor in tensors if tensor.is_quantized},
            "inputs": {name: facts for name, facts in zip(inputs, self._inputs, strict=False) if facts},
            "outputs": {name: facts for name, facts in zip(outputs, self._outputs, strict=False) if facts},
        }
        # Where nothing is quantised, an entry of the file's own must not pass for scales.
        entries = {key: _json(value) for key, value in by_name.items() if value}
        entries |= {
            key: value for key, value in self._entries.items() if key not in entries and key != QUANTIZATION_KEY
        }
        return Metadata(dict(sorted(entries.items())), self._warnings[:_MAX_WARNINGS])

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Damaged archives and flatbuffers raise errors of any class.
            self._warnings.append(f"Some metadata is left out, from {brief(what, 100)}: {brief(error, 200)}.")

    def _reserve(self, size: int) -> None:
        if size > self._room:
            raise ValueError(f"it would take the metadata past yobx's limit of {MAX_BYTES >> 20} MiB")
        self._room -= size

    def _plain_entries(self, buffers: Mapping[str, memoryview | None]) -> dict[str, str]:
        """Returns the buffers that hold text. The others are flatbuffers for TFLite's own tools."""
        entries = {}
        for name, buffer in buffers.items():
            with self._reading(name):
                if buffer is None:
                    raise ValueError("its buffer is missing")
                self._reserve(len(buffer))
                if name and (data := bytes(buffer).rstrip(b"\0")) and _is_text(data):
                    entries[name] = _text(data)
        return entries

    def _archived_files(self, content: bytes, expected: set[str]) -> dict[str, bytes]:
        files = {}
        with self._reading("the archive at the file's end"):
            if expected or zipfile.is_zipfile(io.BytesIO(content)):
                with zipfile.ZipFile(io.BytesIO(content)) as archive:
                    for member in (member for member in archive.infolist() if not member.is_dir()):
                        with self._reading(member.filename):
                            files[member.filename] = self._unpacked(archive, member)
                    if missing := expected - set(archive.namelist()):
                        raise ValueError(f"the model names {min(missing)!r}, which is not in it")
        return files

    def _unpacked(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # Python bounds only these.
            raise ValueError("it is neither stored nor deflated")
        self._reserve(max(member.file_size, member.compress_size))
        with archive.open(member) as file:
            return file.read(member.file_size + 1)


def _facts_of(tensors: Sequence[Tensor], described: Sequence[Tensor], facts: Sequence[Any]) -> list[dict[str, Any]]:
    by_tensor = dict(zip(described, facts, strict=False))
    return [by_tensor.get(tensor, {}) for tensor in tensors]


def _scales_of(tensor: Tensor) -> dict[str, Any]:
    found = tensor.quantization
    assert found is not None
    if found.is_per_tensor:
        return {"scale": found.scale.item(), "zero_point": found.zero_point.item()}
    return {"scale": found.scale.tolist(), "zero_point": found.zero_point.tolist(), "axis": found.axis}


def _is_text(data: bytes) -> bool:
    return b"\0" not in data and data.decode(errors="ignore").encode() == data


def _text(data: bytes) -> str:
    """Decodes UTF-8, without a byte order mark, and with each kind of line end as a line feed."""
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()


def _entry_for(name: str, data: bytes) -> tuple[str, str]:
    """Returns the key and the value for a file. ONNX stores only text, so any other file is encoded."""
    if _is_text(data):
        return f"file:{name}", _text(data)
    return f"file_base64:{name}", base64.b64encode(data).decode()


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
