"""PyTorch's private API for reading the records of a .pt2 file. Nothing here checks what a record would run."""

from __future__ import annotations

from typing import Any

from torch._export.serde import schema
from torch._export.serde.serialize import ExportedProgramDeserializer, _dict_to_dataclass
from torch.export import ExportedProgram
from torch.export.pt2_archive import PT2ArchiveReader
from torch.export.pt2_archive._package import _load_constants, _load_state_dict

__all__ = ["deserialize_program", "load_constants", "load_weights", "parse_program", "schema"]


def parse_program(content: Any) -> schema.ExportedProgram:
    """Turns the decoded JSON of a program into the dataclasses of `schema`."""
    return _dict_to_dataclass(schema.ExportedProgram, content)


def load_weights(archive: PT2ArchiveReader, model: str) -> dict[str, Any]:
    """Reads the state dict of the program that the archive holds under the name `model`."""
    return dict(_load_state_dict(archive, model))


def load_constants(archive: PT2ArchiveReader, model: str) -> dict[str, Any]:
    """Reads the tensors and objects that the program holds outside its state dict."""
    return dict(_load_constants(archive, model))


def deserialize_program(
    parsed: schema.ExportedProgram, weights: dict[str, Any], constants: dict[str, Any], examples: Any
) -> ExportedProgram:
    """Builds a live program. PyTorch evaluates the shape expressions in `parsed` as Python."""
    return ExportedProgramDeserializer().deserialize(parsed, weights, constants, examples)
