"""The lines and tables that several commands print about a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import onnx
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from yobx._text import format_shape, printable
from yobx.builder.dtypes import dtype_name
from yobx.builder.export import ExportedModel
from yobx.builder.onnx_io.importer import all_nodes
from yobx.builder.shape_inference import read_type
from yobx.frontend.signature import Port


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
    yield from (_info_line("input", info) for info in graph.input if info.name not in stored)
    yield from (_info_line("output", info) for info in graph.output)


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
