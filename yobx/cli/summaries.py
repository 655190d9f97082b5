"""The lines and tables that several commands print about a model."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import onnx
from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from yobx._text import format_shape, printable
from yobx.builder.dtypes import dtype_name
from yobx.builder.export import ExportedModel
from yobx.builder.metadata import QUANTIZATION_KEY, metadata_of
from yobx.builder.onnx_io.importer import all_nodes, opsets_of
from yobx.builder.shape_inference import read_type
from yobx.frontend.signature import Port

_MOST_ENTRIES, _MOST_CHARACTERS = 20, 200


def op_counts(model: ExportedModel) -> Counter[str]:
    """Counts the model's nodes by op type, including the nodes in loops and branches."""
    nodes = all_nodes(model.skeleton.graph)
    return Counter(f"{node.domain}::{node.op_type}" if node.domain else node.op_type for node in nodes)


def port_line(role: str, port: Port) -> str:
    return f"  {role:<6} {port.name}: {dtype_name(port.dtype)}{format_shape(port.shape)}"


def input_output_lines(model: ExportedModel) -> Iterator[str]:
    """Yields a line for each input and output, except for inputs that have an initializer."""
    graph = model.skeleton.graph
    stored = {tensor.name for tensor in (*graph.initializer, *model.weights)}
    scales = _scales(metadata_of(model.skeleton))
    for role, infos in (("input", [x for x in graph.input if x.name not in stored]), ("output", graph.output)):
        yield from (_info_line(role, info) + scales.get(info.name, "") for info in infos)


def _scales(metadata: Mapping[str, str]) -> dict[str, str]:
    """Returns the end of the line for each quantised input and output. Any file may use the key for something else."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        entries = json.loads(metadata[QUANTIZATION_KEY]).items()
        whole = ((name, x["scale"], x["zero_point"]) for name, x in entries if "axis" not in x)
        return {name: f", scale {scale:g}, zero point {zero_point:d}" for name, scale, zero_point in whole}
    return {}


def metadata_lines(metadata: Mapping[str, str]) -> Iterator[str]:
    """Yields the start of each entry. A vocabulary has megabytes, so the entries that hold files come last."""
    keys = sorted(metadata, key=lambda key: key.startswith(("file:", "file_base64:")))
    for key in keys[:_MOST_ENTRIES]:
        yield f"Metadata: {_start_of(key)} = {_start_of(metadata[key])}"
    if len(keys) > _MOST_ENTRIES:
        yield f"Metadata: {len(keys) - _MOST_ENTRIES:,} more entries"


def _start_of(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}... ({len(text):,} characters)"


def _info_line(role: str, info: onnx.ValueInfoProto) -> str:
    dtype, shape = read_type(info.type)
    if dtype is None:
        return f"  {role:<6} {info.name}: {(info.type.WhichOneof('value') or 'unknown').removesuffix('_type')}"
    return port_line(role, Port(info.name, dtype, None if shape is None else tuple(shape)))


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table whose first column holds names, and whose other columns hold right-aligned numbers."""
    columns = (Column(title, justify="right" if i else "left", overflow="fold") for i, title in enumerate(heading))
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)


def print_changes(original: ExportedModel, optimized: ExportedModel) -> None:
    """Prints both models' totals, and each op whose count changed, starting with the largest decrease."""
    models = original, optimized
    before, after = op_counts(original), op_counts(optimized)
    changed = [name for name in before | after if before[name] != after[name]]
    changed.sort(key=lambda name: (after[name] - before[name], name))
    rows = [
        ("opset", *(opsets_of(model.skeleton).get("", "") for model in models)),
        ("size", *(decimal(model.nbytes) for model in models)),
        ("nodes", before.total(), after.total()),
        *((f"  {name}", before[name], after[name]) for name in changed),
    ]
    print_table(("", "before", "after"), rows)
