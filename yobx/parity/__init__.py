"""Compares an ONNX file with its source. It knows a source only as a `Reference`, and imports no framework."""

from yobx.parity.reference import Port, Reference, SourceError
from yobx.parity.report import Report

__all__ = ["Port", "Reference", "Report", "SourceError"]
