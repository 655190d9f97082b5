"""Loads a .pt2 file.

`torch.export.load` would also load compiled libraries, and fall back on an older format that is all pickles. So this
module reads the records of one program itself, and hands PyTorch's deserialiser the very objects that were vetted.
"""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch
from torch._export.serde import schema
from torch._export.serde.serialize import ExportedProgramDeserializer, _dict_to_dataclass
from torch.export import ExportedProgram
from torch.export.pt2_archive import PT2ArchiveReader
from torch.export.pt2_archive._package import _load_constants, _load_state_dict
from torch.export.pt2_archive.constants import ARCHIVE_VERSION_PATH, ARCHIVE_VERSION_VALUE

from yobx._errors import ConversionError
from yobx._text import brief, printable
from yobx.torch import vetting
from yobx.torch.threads import exclusively

#: They say where a node comes from. PyTorch looks up the names in other metadata, attribute by attribute.
_KEPT_METADATA = "stack_trace", "nn_module_stack"


@exclusively()
def load(path: Path, trust_code: bool) -> ExportedProgram:
    try:
        with path.open("rb") as file:
            program = _read_program(_open_archive(file, path), path, trust_code)
    except vetting.NotAllowed as risk:
        raise ConversionError(
            f"{printable(path)} was not loaded, since it may run code: {brief(risk, 200)}. If you trust the file, pass"
            " --trust-code, or trust_code=True."
        ) from None
    except ConversionError:
        raise
    except Exception as error:
        raise ConversionError(f"PyTorch cannot load {printable(path)}: {brief(error.__cause__ or error)}") from error
    # PyTorch would run the guards as Python when it makes a module of the program. yobx only parses them.
    program.graph_module.meta["guards_code"], program._guards_code = program._guards_code, []
    return program


def _open_archive(file: IO[bytes], path: Path) -> PT2ArchiveReader:
    try:
        return PT2ArchiveReader(file)
    except (AssertionError, RuntimeError, ValueError, OSError) as error:
        raise ConversionError(
            f"{printable(path)} is not a whole .pt2 archive, as torch.export.save writes it. For a file of torch.save"
            " or TorchScript, build the module in Python, and pass that to yobx.to_onnx."
        ) from error


def _read_program(archive: PT2ArchiveReader, path: Path, trust_code: bool) -> ExportedProgram:
    if (version := archive.read_string(ARCHIVE_VERSION_PATH)) != ARCHIVE_VERSION_VALUE:
        raise ValueError(f"its archive has version {version}, and this PyTorch reads {ARCHIVE_VERSION_VALUE}")
    records = [name for name in archive.get_file_names() if name.startswith("models/")]
    if len(records) != 1:
        raise ConversionError(f"{printable(path)} holds {len(records)} exported programs, and a conversion takes one")
    model, content = (
        records[0].removeprefix("models/").removesuffix(".json"),
        json.loads(archive.read_bytes(records[0])),
    )
    if not trust_code:
        vetting.vet_program(content)
    serialised = _dict_to_dataclass(schema.ExportedProgram, content)
    for node in _nodes_in(serialised.graph_module.graph):
        node.metadata = {key: text for key, text in node.metadata.items() if key in _KEPT_METADATA}
    weights, constants = (_read_tensors(archive, kind, model, trust_code) for kind in ("weights", "constants"))
    examples = _unpickle(archive, f"data/sample_inputs/{model}.pt", trust_code)
    return ExportedProgramDeserializer().deserialize(serialised, weights, constants, examples)


def _nodes_in(graph: schema.Graph) -> Iterator[schema.Node]:
    for node in graph.nodes:
        yield node
        arguments = [given.arg for given in node.inputs]
        for argument in arguments:
            if argument.type == "as_graph":
                yield from _nodes_in(argument.as_graph.graph)
            elif argument.type == "as_string_to_argument":
                arguments += argument.value.values()


def _read_tensors(archive: PT2ArchiveReader, kind: str, model: str, trust_code: bool) -> dict[str, Any]:
    if f"data/{kind}/{model}.pt" in archive.get_file_names():  # As PyTorch wrote them before 2.9.
        return dict(_unpickle(archive, f"data/{kind}/{model}.pt", trust_code))
    content = json.loads(archive.read_string(f"data/{kind}/{model}_{kind}_config.json"))
    if not trust_code:
        vetting.vet_payloads(content)
    for name, payload in content["config"].items():
        is_blank = not archive.archive_file.get_record_size(f"data/{kind}/{payload['path_name']}")
        if is_blank and all(size["as_int"] for size in payload["tensor_meta"]["sizes"]):  # PyTorch would make up zeros.
            raise ValueError(f"it holds no data for {name!r}")
    return dict((_load_state_dict if kind == "weights" else _load_constants)(archive, model))


def _unpickle(archive: PT2ArchiveReader, name: str, trust_code: bool) -> Any:
    if not (data := archive.read_bytes(name)):
        return {}
    if trust_code:
        return torch.load(io.BytesIO(data), weights_only=False)
    try:
        content = torch.load(io.BytesIO(data), weights_only=True)
    except Exception:
        raise vetting.NotAllowed(f"the pickle {name} holds more than tensors and plain values") from None
    vetting.vet_unpickled(content)
    return content
