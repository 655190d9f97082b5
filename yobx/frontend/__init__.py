"""What all front ends share. A front end loads one framework's models, and writes them into a graph builder.

Start at `protocols`, which says what a front end must provide. `capabilities` has what it may add, and `walk` runs its
converters. This package imports no framework.
"""

from yobx._errors import ArgumentError, ConversionError
from yobx.frontend.load_options import LoadOptions
from yobx.frontend.op_catalog import OpEntry
from yobx.frontend.op_list_walk import OpListWalk, SourceOp
from yobx.frontend.protocols import Frontend, SourceModel
from yobx.frontend.registry import register_frontend
from yobx.frontend.runs import SourceError
from yobx.frontend.signature import Port, Signature

__all__ = [
    "ArgumentError",
    "ConversionError",
    "Frontend",
    "LoadOptions",
    "OpEntry",
    "OpListWalk",
    "Port",
    "Signature",
    "SourceError",
    "SourceModel",
    "SourceOp",
    "register_frontend",
]
