"""Decodes the flatbuffer TFLITE_METADATA, which describes a model and its inputs and outputs.

LiteRT ships no code for its schema, `metadata_schema.fbs`. The numbers here are the positions of the fields in it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table

from yobx.tflite.loading.bounded_bytes import BoundedBytes

_FILE_ROLES = {2: "labels", 3: "labels", 4: "score_calibration", 5: "vocabulary"}
_COLOR_SPACES = {1: "RGB", 2: "grayscale"}
_BOX_FIELDS = {
    1: ["left", "top", "right", "bottom"],
    2: ["left", "top", "width", "height"],
    3: ["center_x", "center_y", "width", "height"],
}
#: The members of the unions `ContentProperties` and `ProcessUnitOptions`.
_IMAGE, _BOX, _AUDIO = 2, 3, 4
_NORMALIZATION, _THRESHOLD, _BERT_TOKENIZER, _REGEX_TOKENIZER = 1, 3, 4, 6


@dataclass
class ModelCard:
    """What TFLITE_METADATA says of a model, in values that JSON can store."""

    #: The name, description, version, author and license.
    texts: dict[str, str] = field(default_factory=dict)
    #: What is known of each input and output of the first subgraph, in order.
    inputs: list[dict[str, Any]] = field(default_factory=list)
    outputs: list[dict[str, Any]] = field(default_factory=list)


class _Table:
    """A table whose fields go by their positions. A field that is left out reads as empty."""

    def __init__(self, data: BoundedBytes, pointer: int) -> None:
        data.count_table()
        self._data, self._table = data, Table(data, Table(data, 0).Indirect(pointer))

    def _offset(self, position: int) -> int:
        return int(self._table.Offset(4 + 2 * position))

    def number(self, position: int, flags: Any = number_types.Uint8Flags) -> Any:
        return self._table.GetSlot(4 + 2 * position, 0, flags)

    def text(self, position: int) -> str:
        offset = self._offset(position)
        return self._table.String(self._table.Pos + offset).decode(errors="replace") if offset else ""

    def _elements(self, position: int) -> range:
        """Returns where each element of a vector begins. All of them have four bytes."""
        if not (offset := self._offset(position)):
            return range(0)
        start = self._table.Vector(offset)
        return range(start, start + len(self._data[start : start + 4 * self._table.VectorLen(offset)]), 4)

    def numbers(self, position: int, flags: Any = number_types.Float32Flags) -> list[Any]:
        values = (self._table.Get(flags, start) for start in self._elements(position))
        return [value if math.isfinite(value) else None for value in values]  # JSON has no infinity.

    def tables(self, position: int) -> Iterator[_Table]:
        return (_Table(self._data, start) for start in self._elements(position))

    def table(self, position: int) -> _Table | None:
        return _Table(self._data, self._table.Pos + offset) if (offset := self._offset(position)) else None


def read_model_card(content: bytes | memoryview) -> ModelCard:
    """Decodes the card. Damaged bytes may raise an error of any class."""
    if content[4:8] != b"M001":
        raise ValueError("it does not begin with the identifier M001")
    root = _Table(BoundedBytes.of(content), 0)
    fields = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}
    card = ModelCard(_stated({key: root.text(position) for key, position in fields.items()}))
    if (graph := next(root.tables(3), None)) is not None:
        shared = {key: value for unit in graph.tables(5) for key, value in _process_unit(unit).items()}
        card.inputs = [shared | _tensor(table) for table in graph.tables(2)]
        card.outputs = [*map(_tensor, graph.tables(3))]
    return card


def _stated(facts: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in facts.items() if value}


def _tensor(table: _Table) -> dict[str, Any]:
    facts: dict[str, Any] = {"name": table.text(0), "description": table.text(1)}
    if (content := table.table(3)) is not None and (properties := content.table(1)) is not None:
        facts |= _content(content.number(0), properties)
    for unit in table.tables(4):
        facts |= _process_unit(unit)
    if (statistics := table.table(5)) is not None:
        facts |= {"min": statistics.numbers(1), "max": statistics.numbers(0)}
    for file in table.tables(6):  # Of several files with one role, the first is the default, and the rest translate it.
        if role := _FILE_ROLES.get(file.number(2)):
            facts.setdefault(f"{role}_file", file.text(0))
    return _stated(facts)


def _content(kind: int, properties: _Table) -> dict[str, Any]:
    whole = number_types.Uint32Flags
    if kind == _IMAGE:
        return {"color_space": _COLOR_SPACES.get(properties.number(0))}
    if kind == _AUDIO:
        return {"sample_rate": properties.number(0, whole), "channels": properties.number(1, whole)}
    if kind == _BOX and (fields := _BOX_FIELDS.get(properties.number(1))):
        order = properties.numbers(0, whole) or range(4)
        return {"box": [fields[i] for i in order], "box_units": "pixels" if properties.number(2) else "ratio"}
    return {}


def _process_unit(unit: _Table) -> dict[str, Any]:
    kind, options = unit.number(0), unit.table(1)
    if options is None:
        return {}
    if kind == _NORMALIZATION:
        return {"mean": options.numbers(0), "std": options.numbers(1)}
    if kind == _THRESHOLD and math.isfinite(threshold := options.number(0, number_types.Float32Flags)):
        return {"score_threshold": threshold}
    if kind == _BERT_TOKENIZER:
        return {"tokenizer": "BERT", "vocabulary_file": _first_name(options.tables(0))}
    if kind == _REGEX_TOKENIZER:
        return {"delimiter_pattern": options.text(0), "vocabulary_file": _first_name(options.tables(1))}
    return {}


def _first_name(files: Iterator[_Table]) -> str:
    return next((file.text(0) for file in files), "")
