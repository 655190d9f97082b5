"""Decides the shapes of the inputs whose rank the source does not declare.

An input gets the shape that the graph's use of it requires. If several ranks would do, it gets no shape, provided that
the model converts that way. Otherwise it gets a likely rank at which it does, with a warning.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from yobx._errors import ConversionError
from yobx._text import format_shape, printable
from yobx.frontend.capabilities import LIKELY_RANKS
from yobx.frontend.translation import translate
from yobx.tensorflow.analysis.input_shapes import possible_shapes, required_shapes
from yobx.tensorflow.source_model import TensorFlowModel
from yobx.tensorflow.tracing.arguments import with_shapes
from yobx.tensorflow.tracing.sources import Source

Trace = Callable[[Source, list[Any]], TensorFlowModel]


def with_settled_ranks(model: TensorFlowModel, trace: Trace) -> TensorFlowModel:
    """Returns the model, traced again if more can be said of its inputs."""
    if model.inputs_without_rank and (shapes := required_shapes(model.function.graph, model.inputs_without_rank)):
        model = trace(model.source, with_shapes(model.arguments, shapes))
    unknown = model.inputs_without_rank
    if not unknown or (not model.has_axes_to_place and _converts(model)):
        return model
    choices = [list(unknown)] if model.has_axes_to_place else [*([position] for position in unknown), list(unknown)]
    for shapes in (x for positions in choices for x in possible_shapes(model.function.graph, positions, LIKELY_RANKS)):
        warnings = [
            f"The graph does not fix the rank of {printable(unknown[position])}, and the file takes it only as"
            f" {format_shape(shape)}: --shape or dynamic_shapes= chooses another."
            for position, shape in shapes.items()
        ]
        source = replace(model.source, warnings=[*model.source.warnings, *warnings])
        with suppress(ConversionError):
            if _converts(narrowed := trace(source, with_shapes(model.arguments, shapes))):
                return narrowed
    return model


def _converts(model: TensorFlowModel) -> bool:
    try:
        translate(model)
    except ConversionError:
        return False
    return True
