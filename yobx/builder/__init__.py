"""Builds ONNX graphs, and infers shapes and folds constants as nodes are added. It imports no framework.

Start at `protocol`, which lists what a converter may ask of a builder, and at `graph_builder`, which implements that.

- `graph_state`, `facts` and `value_table` hold the data of a graph.
- `node_insertion` adds a node, with the help of `operands`, `shape_inference` and `constant_folds`.
- `axes` and `shape_ops` are helpers for converters, and `editor` is the interface for passes.
- `export` serialises a graph, and `onnx_io` reads an existing ONNX model into a builder.
"""

from yobx.builder import shape_ops
from yobx.builder.blob import TensorMaker, for_blob
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import GraphBuilderExtendedProtocol, GraphBuilderProtocol

__all__ = [
    "GraphBuilder",
    "GraphBuilderExtendedProtocol",
    "GraphBuilderProtocol",
    "TensorMaker",
    "for_blob",
    "shape_ops",
]
