"""Unpacks the flatbuffer into the schema's own objects, in time and memory that are proportional to the file."""

from __future__ import annotations

from typing import Any

import numpy as np

from yobx.frontend.resource_limits import check_op_count
from yobx.tflite.loading.bounded_bytes import BoundedBytes
from yobx.tflite.schema import tables

_SCHEMA_VERSION = 3


def unpack(content: bytes) -> Any:
    """Returns a `ModelT`, whose lists are never None. Damage raises an error of any class.

    `ModelT.InitFromObj` would follow every offset, however often they lead to the same table.
    """
    data = BoundedBytes.of(content)
    root = tables.Model.GetRootAs(data)
    if root.Version() != _SCHEMA_VERSION:
        raise ValueError(f"its TFLite schema has the version {root.Version()}, and LiteRT reads only {_SCHEMA_VERSION}")

    def listed(parent: Any, field: str, kind: Any) -> list[Any]:
        items = []
        for index in range(getattr(parent, f"{field}Length")()):
            items.append(kind.InitFromObj(getattr(parent, field)(index)))
            _count(data, None if kind is tables.BufferT else items[-1])  # Many tensors may share a buffer's bytes.
            data.count_table()
        return items

    subgraphs, op_count = [], 0
    for index in range(root.SubgraphsLength()):
        stored = root.Subgraphs(index)
        tensors, operators = listed(stored, "Tensors", tables.TensorT), listed(stored, "Operators", tables.OperatorT)
        check_op_count(op_count := op_count + len(operators), "the file")
        inputs = stored.InputsAsNumpy() if stored.InputsLength() else []
        outputs = stored.OutputsAsNumpy() if stored.OutputsLength() else []
        _count(data, [inputs, outputs])
        data.count_table()
        subgraphs.append(tables.SubGraphT(tensors, inputs, outputs, operators))
    return tables.ModelT(
        operatorCodes=listed(root, "OperatorCodes", tables.OperatorCodeT),
        subgraphs=subgraphs,
        buffers=listed(root, "Buffers", tables.BufferT),
        metadata=listed(root, "Metadata", tables.MetadataT),
        signatureDefs=listed(root, "SignatureDefs", tables.SignatureDefT),
    )


def _count(data: BoundedBytes, item: Any) -> None:
    """Counts the vectors and the tables inside an unpacked object. `data` has counted its strings itself."""
    if isinstance(item, np.ndarray):
        data.count(item.nbytes)
    elif isinstance(item, list):
        for element in item:
            data.count_table()
            _count(data, element)
    elif hasattr(item, "__dict__"):
        for value in vars(item).values():
            _count(data, value)
