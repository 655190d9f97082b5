"""Loads a .pt2 file.

`torch.export.load` would also load compiled libraries, and fall back on an older format that is all pickles. So this
module reads the records of one program itself, and gives PyTorch's deserialiser exactly the objects that were audited.
"""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch
from torch.export import ExportedProgram
from torch.export.pt2_archive import PT2ArchiveReader
from torch.export.pt2_archive.constants import ARCHIVE_VERSION_PATH, ARCHIVE_VERSION_VALUE

from yobx._errors import ConversionError
from yobx._text import brief, printable
from yobx.torch.internals.serialization import deserialize_program, load_constants, load_weights, parse_program, schema
from yobx.torch.internals.symbolic import disable_guards
from yobx.torch.loading import pt2_audit
from yobx.torch.tracing.threads import pytorch_lock

#: This metadata says where a node comes from. The rest is dropped, since PyTorch resolves names in it with `getattr`.
_KEPT_METADATA = "stack_trace", "nn_module_stack"


@pytorch_lock()
def load(path: Path, trust_code: bool) -> ExportedProgram:
    """Reads the program in a .pt2 file. Unless `trust_code` is set, it refuses a file that could run code."""
    try:
        with path.open("rb") as file:
            program = _read_program(_open_archive(file, path), path, trust_code)
    except pt2_audit.NotAllowed as risk:
        raise ConversionError(
            f"{printable(path)} was not loaded, since it may run code: {brief(risk, 200)}. --trust-code overrides this."
        ).with_remedy(trust_code=True) from None
    except ConversionError:
        raise
    except Exception as error:
        raise ConversionError(
            f"PyTorch cannot load {printable(path)}: {brief(error.__cause__ or error)}\nExport the module again with"
            f" PyTorch {torch.__version__}, or pass the module itself to yobx.to_onnx."
        ) from error
    disable_guards(program)  # They are Python source from the file, which yobx only parses.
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
    model = records[0].removeprefix("models/").removesuffix(".json")
    content = json.loads(archive.read_bytes(records[0]))
    if not trust_code:
        pt2_audit.audit_program(content)
    serialised = parse_program(content)
    for node in _nodes_in(serialised.graph_module.graph):
        node.metadata = {key: text for key, text in node.metadata.items() if key in _KEPT_METADATA}
    weights, constants = (_read_tensors(archive, kind, model, trust_code) for kind in ("weights", "constants"))
    examples = _unpickle(archive, f"data/sample_inputs/{model}.pt", trust_code)
    return deserialize_program(serialised, weights, constants, examples)


def _nodes_in(graph: schema.Graph) -> Iterator[schema.Node]:
    """Yields the nodes of a serialised graph, and those of the graphs among their arguments."""
    for node in graph.nodes:
        yield node
        arguments = [given.arg for given in node.inputs]
        for argument in arguments:
            if argument.type == "as_graph":
                yield from _nodes_in(argument.as_graph.graph)
            elif argument.type == "as_string_to_argument":
                arguments += argument.value.values()


def _read_tensors(archive: PT2ArchiveReader, kind: str, model: str, trust_code: bool) -> dict[str, Any]:
    """Reads the tensors of one `kind`, which is "weights" or "constants", by their names."""
    if f"data/{kind}/{model}.pt" in archive.get_file_names():  # The format of PyTorch before 2.9.
        return dict(_unpickle(archive, f"data/{kind}/{model}.pt", trust_code))
    content = json.loads(archive.read_string(f"data/{kind}/{model}_{kind}_config.json"))
    if not trust_code:
        pt2_audit.audit_payloads(content)
    for name, payload in content["config"].items():
        is_blank = not archive.archive_file.get_record_size(f"data/{kind}/{payload['path_name']}")
        if is_blank and all(size["as_int"] for size in payload["tensor_meta"]["sizes"]):  # PyTorch would make up zeros.
            raise ValueError(f"it holds no data for {name!r}")
    return load_weights(archive, model) if kind == "weights" else load_constants(archive, model)


def _unpickle(archive: PT2ArchiveReader, name: str, trust_code: bool) -> Any:
    if not (data := archive.read_bytes(name)):
        return {}
    if trust_code:
        return torch.load(io.BytesIO(data), weights_only=False)
    try:
        content = torch.load(io.BytesIO(data), weights_only=True)
    except Exception:
        raise pt2_audit.NotAllowed(f"the pickle {name} holds more than tensors and plain values") from None
    pt2_audit.audit_unpickled(content)
    return content
