"""Imports an ONNX model into the builder, runs the passes on it, and exports it again."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from yobx._errors import ConversionError, UnsupportedOpsError
from yobx._pipeline import Conversion, check_model, passes_for
from yobx.builder import editor
from yobx.builder.dtypes import BFLOAT16, FLOAT16
from yobx.builder.export import ExportedModel
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.metadata import add_metadata
from yobx.builder.onnx_io.importer import import_model, opsets_of
from yobx.builder.protocol import CONVERTER_OPSET
from yobx.builder.provenance import ProbePoint
from yobx.builder.shape_inference import read_type
from yobx.optimizer.aten import lower_aten
from yobx.optimizer.file_details import export_like_original
from yobx.optimizer.loop_invariants import remove_invariant_state
from yobx.passes.opset.retarget import OLDEST_OPSET
from yobx.targets import ONNXRUNTIME, Target

#: The opset for a model that is older than any that yobx writes. Below it, a pass's Reshape takes a dozen nodes.
_RAISED_OPSET = 14


@dataclass(frozen=True)
class Optimized:
    model: ExportedModel
    warnings: list[str]
    #: The diagnosis repeats this to find a wrong pass.
    conversion: Conversion


def optimize(
    original: ExportedModel,
    target: Target,
    opset: int | None = None,
    skip: Collection[str] = (),
    has_new_sizes: bool = False,
) -> Optimized:
    """Runs the passes, except those in `skip`.

    Without an `opset`, the model keeps its own, provided that yobx writes that opset and the optimised graph fits it.
    A target for older runtimes lowers it to the target's own, on the same condition. With `has_new_sizes`, the outputs
    are declared with the sizes that now follow from the inputs'.
    """
    unused_graphs = [imported(original)]
    skipped = (*skip, *_passes_to_leave_out(unused_graphs[0], target))

    def translate(probes: list[ProbePoint] | None) -> GraphBuilder:
        # The passes change a graph in place, so each build after the first needs a new import.
        return unused_graphs.pop() if unused_graphs else imported(original)

    own_opset = opsets_of(original.skeleton).get("", CONVERTER_OPSET)
    default_opset = own_opset if own_opset >= OLDEST_OPSET else _RAISED_OPSET
    if not target.is_exact:
        default_opset = min(default_opset, target.default_opset)
    export = partial(export_like_original, original=original, has_new_sizes=has_new_sizes)
    conversion = Conversion(translate, target, opset or default_opset, skipped, export)
    try:
        g = conversion.build_graph()
    except UnsupportedOpsError:
        newer = min(max(own_opset, CONVERTER_OPSET), target.opsets()[-1])
        if opset or conversion.opset >= newer:
            raise
        conversion = replace(conversion, opset=newer)
        g = conversion.build_graph()
    model = export(g)
    add_metadata(model.skeleton, target.metadata)
    return Optimized(model, editor.warnings(g) + _check_leniently(model, original, target), conversion)


def _passes_to_leave_out(g: GraphBuilder, target: Target) -> list[str]:
    """Returns the passes to skip so that the runtime computes what it did for the original, even if inaccurately."""
    names = [step.name for step in passes_for(target, target.default_opset) if step.corrects_kernel]
    # Other providers have kernels for half precision, and on a CPU onnxruntime casts it by itself.
    has_half = any(editor.fact(part, y).dtype in (FLOAT16, BFLOAT16) for part, n in editor.walk(g) for y in n.results)
    return [*names, "conformance", "kernel_dtypes"] if has_half else [*names, "conformance"]


def _check_leniently(model: ExportedModel, original: ExportedModel, target: Target) -> list[str]:
    """Checks the model and returns warnings. A failure is only a warning if the original fails too.

    Many files that run well fail the checker, for a stale shape or an unknown node.
    """
    try:
        return check_model(model, target)
    except UnsupportedOpsError:  # The target's own runtime does not load the model.
        raise
    except ConversionError as error:
        try:
            check_model(original, ONNXRUNTIME)
        except ConversionError:
            return [f"As with the input, {error}"]
        raise


def imported(model: ExportedModel) -> GraphBuilder:
    """Imports a model without the names of its dynamic axes, since files often give one name to different sizes."""
    declared = {info.name: read_type(info.type)[1] for info in model.skeleton.graph.input}
    shapes = {name: shape and [n if isinstance(n, int) else None for n in shape] for name, shape in declared.items()}
    skeleton = model.copy_of_skeleton()
    remove_invariant_state(skeleton)
    return import_model(skeleton, shapes, model.weights, lower_aten)
