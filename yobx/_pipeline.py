"""The way a model travels through yobx.

    load  ->  translate  ->  run the passes  ->  export and check  ->  lower the precision  ->  verify  ->  diagnose
    (front end)              (passes, target)    (target)              (precision, target)      (parity)    (diagnosis)

`load_source` takes the first step, `Conversion.run` the next three, `lower_precision` the one after, if it is asked
for, and `verify_file` the last two.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import onnx

from yobx._errors import ArgumentError, ConversionError, UnsupportedOpsError
from yobx._garbage import collector_paused
from yobx._text import brief
from yobx.builder import editor
from yobx.builder.export import ExportedModel, export
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.metadata import add_metadata, metadata_of
from yobx.builder.onnx_io.importer import all_nodes, import_model
from yobx.builder.provenance import ProbePoint
from yobx.diagnosis import QuantizedOps, diagnose, diagnose_loading, explain_if_harmless
from yobx.frontend.load_options import LoadOptions
from yobx.frontend.protocols import RunnableModel, SourceModel
from yobx.frontend.registry import frontend_for
from yobx.frontend.translation import translate
from yobx.parity.comparison import Tolerance
from yobx.parity.inputs.given_feeds import Feeds
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.verification import Verification
from yobx.passes.pass_list import pass_list
from yobx.passes.runner import Pass, run_passes
from yobx.precision import LowPrecisionModel, PrecisionTuner
from yobx.targets import Target
from yobx.targets.portable.guards import for_int8


def load_source(source: Any, options: LoadOptions) -> SourceModel:
    with collector_paused():
        return frontend_for(source, options.inputs).load(source, options)


class CheckedModel(NamedTuple):
    model: ExportedModel
    warnings: list[str]


@dataclass(frozen=True)
class Conversion:
    """How one model is converted. It can be run again, which the diagnosis does with probes or with fewer passes."""

    translate: Callable[[list[ProbePoint] | None], GraphBuilder]
    target: Target
    opset: int
    skipped_passes: Collection[str] = ()
    export: Callable[[GraphBuilder], ExportedModel] = export

    @classmethod
    def of(cls, source: SourceModel, target: Target, opset: int, skipped_passes: Collection[str] = ()) -> Conversion:
        return cls(partial(translate, source), target, opset, tuple(skipped_passes))

    def run(self) -> CheckedModel:
        with collector_paused():
            g = self.build_graph()
            model = self.export(g)
            add_metadata(model.skeleton, self.target.metadata)
            try:
                return CheckedModel(model, editor.warnings(g) + check_model(model, self.target))
            except UnsupportedOpsError:
                raise
            except ConversionError as error:
                advice = "Unless a converter of your own wrote that node, this is a fault of yobx: please report it."
                raise ConversionError(f"{error}\n{advice}") from error

    def build_graph(self, skip: Collection[str] = (), probes: list[ProbePoint] | None = None) -> GraphBuilder:
        """Translates the model and runs the passes, except those in `skip`, which may name required ones too."""
        g = self.translate(probes)
        run_passes(g, (step for step in self.passes if step.name not in skip))
        return g

    @property
    def passes(self) -> list[Pass]:
        """The passes that this conversion runs, in order."""
        return passes_for(self.target, self.opset, self.skipped_passes)


def passes_for(target: Target, opset: int, skip: Collection[str] = ()) -> list[Pass]:
    added = target.workarounds(opset)
    listed = (step for step in pass_list(opset, added) if step.name not in skip and step.min_opset <= opset)
    return [replace(step, run=run) for step in listed if (run := added.replacements.get(step.name, step.run))]


def check_skipped_passes(names: Collection[str], target: Target) -> None:
    """Raises unless each name is that of a pass which users may skip."""
    listed = pass_list(target.default_opset, target.workarounds(target.default_opset))
    optional = dict.fromkeys(step.name for step in listed if not step.required)
    for name in names:
        if any(step.name == name and step.required for step in listed):
            raise ArgumentError(f"the pass {name!r} cannot be skipped: the file needs it in order to be right")
        if name not in optional:
            raise ArgumentError(f"there is no pass called {name!r}; the passes are {', '.join(optional)}")


def check_model(model: ExportedModel, target: Target) -> list[str]:
    """Raises unless ONNX's checker accepts the model and the target loads it. Returns warnings."""
    try:
        _run_checker(model.with_weights_as_inputs())
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ConversionError(f"the result fails the ONNX checker: {brief(error)}") from error
    return [*target.caveats, *target.check_load(model)]


def lower_precision(model: ExportedModel, conversion: Conversion, tuner: PrecisionTuner) -> LowPrecisionModel | None:
    """Lowers the model that `conversion` gave, and checks the result. Returns None if it has nothing to lower."""
    target, plain = conversion.target, model
    has_guards = target.is_exact and any(node.op_type in ("If", "IsNaN") for node in all_nodes(model.skeleton.graph))
    if tuner.loses_nan and has_guards:  # They could never act, and would keep layers from fusing.
        plain = conversion.export(replace(conversion, target=for_int8(target)).build_graph())
        add_metadata(plain.skeleton, metadata_of(model.skeleton))
    if (lowered := tuner.run(plain, model)) is None:
        return None
    check_model(lowered.model, target)
    if target.find_obstacles is not None:
        graph = import_model(lowered.model.skeleton, weights=lowered.model.weights)
        if obstacles := target.find_obstacles(graph):
            raise UnsupportedOpsError(obstacles, "Choose another precision, or another target.")
    return lowered


def _run_checker(model: onnx.ModelProto) -> None:
    """Runs ONNX's full check, except that an input or an output may lack a shape, as it may in onnxruntime."""
    types = (port.type.tensor_type for port in (*model.graph.input, *model.graph.output))
    without_shape = [tensor for tensor in types if tensor.elem_type and not tensor.HasField("shape")]
    if without_shape:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    for tensor in without_shape:
        tensor.shape.SetInParent()
    onnx.checker.check_model(model.SerializeToString(), full_check=not without_shape)


def verify_file(
    source: RunnableModel,
    file: OnnxFile,
    feeds: Feeds | None,
    tolerance: Tolerance,
    locate: bool | None,
    conversion: Conversion | None,
    allows_special_feeds: bool = False,
) -> Verification:
    """Compares a file with its source. It also compares them op by op if `locate` is true, or if the check fails.

    `locate=False` prevents that. `conversion` is how yobx would convert the source. It is None for a file that
    another converter wrote. With `allows_special_feeds`, feeds that are empty or hold NaN pass with no value compared.
    """
    with ExitStack() as files:
        verification = Verification(source, file, tolerance, explain_if_harmless, QuantizedOps, files)
        verification.run(feeds, allows_special_feeds)
        if locate is not False and not verification.is_loaded:
            diagnose_loading(verification.report, file)
        if locate is None:
            is_unexplained = not verification.report.ok and verification.report.divergence is None
            locate = is_unexplained and verification.trial is not None and bool(verification.trial.failing)
        if locate and (trial := verification.smallest_trial()) is not None:
            diagnose(verification.report, trial, conversion if trial.file is file else None)
    return verification
