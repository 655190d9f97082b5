"""Runs the passes on anyone's ONNX file. It imports no framework."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from yobx._errors import ConversionError, UnsupportedOpsError
from yobx.builder import editor
from yobx.builder.dtypes import BFLOAT16, FLOAT16
from yobx.builder.export import ExportedModel
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.importing import import_model, opsets_of
from yobx.builder.inference import read_type
from yobx.builder.protocol import CONVERTER_OPSET
from yobx.locating import Recipe
from yobx.optimizing.aten import lower_aten
from yobx.optimizing.invariants import free_invariants
from yobx.optimizing.restoring import restored
from yobx.output.checking import check_model
from yobx.passes import ACCURACY_PASSES
from yobx.passes.opsets import OLDEST_OPSET

#: These change what onnxruntime computes for a node, and here its result is the one to keep.
_CORRECTING = (*ACCURACY_PASSES, "strings")
#: What an older model gets. Below it, each Reshape that a pass writes takes a dozen nodes.
_RAISED_OPSET = 14


@dataclass(frozen=True)
class Optimized:
    model: ExportedModel
    warnings: list[str]
    recipe: Recipe


def optimize(original: ExportedModel, opset: int | None = None, skip: Collection[str] = ()) -> Optimized:
    """Keeps the model's opset where yobx writes that one, and the model fits it."""
    imported, own = [_imported(original)], opsets_of(original.skeleton).get("", CONVERTER_OPSET)
    # Other providers have kernels for half precision, and on a CPU onnxruntime casts it by itself.
    is_half = any(
        editor.fact(g, y).dtype in (FLOAT16, BFLOAT16) for g, n in editor.walk(imported[0]) for y in n.results
    )
    recipe = Recipe(
        GraphBuilder,
        lambda new_builder: imported.pop() if imported else _imported(original),
        opset or (own if own >= OLDEST_OPSET else _RAISED_OPSET),
        (*skip, *_CORRECTING, "conformance", *["kernel_dtypes"] * is_half),
    )
    try:
        g = recipe.build()
    except UnsupportedOpsError:
        if opset or recipe.opset >= CONVERTER_OPSET:
            raise
        g = (recipe := replace(recipe, opset=CONVERTER_OPSET)).build()
    model = restored(g, original)
    return Optimized(model, editor.warnings(g) + _checked(model, original), recipe)


def _checked(model: ExportedModel, original: ExportedModel) -> list[str]:
    """Many files that run fail the checker, for a stale shape or an unknown node. The result need not do better."""
    try:
        return check_model(model)
    except ConversionError as error:
        try:
            check_model(original)
        except ConversionError:
            return [f"As with the input, {error}"]
        raise


def _imported(model: ExportedModel) -> GraphBuilder:
    """Files often give one name to axes whose sizes differ, so no pass may rely on those names."""
    declared = {info.name: read_type(info.type)[1] for info in model.skeleton.graph.input}
    shapes = {name: shape and [n if isinstance(n, int) else None for n in shape] for name, shape in declared.items()}
    free_invariants(skeleton := model.copy_of_skeleton())
    return import_model(skeleton, shapes, model.weights, lower_aten)
