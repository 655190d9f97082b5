"""Builds ONNX graphs. Needs neither TensorFlow nor PyTorch."""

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
