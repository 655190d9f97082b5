"""Completes the remedy of a refusal, so that it holds every option that the conversion needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from yobx._errors import ConversionError, UnsupportedOpsError, as_arguments
from yobx._pipeline import Conversion, load_source
from yobx.frontend.load_options import LoadOptions
from yobx.frontend.protocols import CutsGraphs, SourceModel
from yobx.frontend.registry import frontend_for
from yobx.parity.onnx_file import OnnxFile
from yobx.targets import Target

_MAX_STEPS = 6
#: A remedy with one of these is not tried. Only the user may trust a file, and a refusal knows which opset is enough.
_NOT_TRIED = ("trust_code", "opset")


@contextmanager
def completing_remedies(source: Any, options: LoadOptions, attempt: Callable[[LoadOptions], object]) -> Iterator[None]:
    """Tries the remedy of a refusal in the block, and then that of each refusal which follows it.

    `attempt` repeats the block's work with other options. The refusal keeps a remedy only if that leads to success.
    """
    try:
        yield
    except ConversionError as error:
        changes, last = _follow(error, source, options, attempt)
        error.remedy = changes if last is None else {}
        if changes and last is not None:
            obstacle = last.listing if isinstance(last, UnsupportedOpsError) else last.reason
            error.sequel = f"Even with {as_arguments(changes)}, the model would be refused: {obstacle}"
        raise


def try_converting(source: Any, target: Target, opset: int, options: LoadOptions) -> None:
    Conversion.of(load_source(source, options), target, opset).run()


def cut_implied_by(file: OnnxFile, loaded: SourceModel, source: Any, options: LoadOptions) -> dict[str, list[str]]:
    """Returns the `inputs` and `outputs` of the cut that a file seems to be, going by its names."""
    frontend, signature = frontend_for(source, options.inputs), loaded.signature
    inner: set[str] = set()
    with suppress(ConversionError):
        if isinstance(frontend, CutsGraphs):
            inner = {port.name.removesuffix(":0") for _, port in frontend.inner_tensors(source, options)}
    cut = {}
    for role, own, names in (
        ("inputs", {port.name for port in signature.inputs}, [port.name for port in file.inputs]),
        ("outputs", set(signature.output_names), list(file.output_names)),
    ):
        if (others := {name.removesuffix(":0") for name in names} - own) and others <= inner:
            cut[role] = names
    return cut


def _follow(
    error: ConversionError, source: Any, options: LoadOptions, attempt: Callable[[LoadOptions], object]
) -> tuple[dict[str, Any], ConversionError | None]:
    """Returns the options that were changed, and the refusal that remains with them, if any."""
    changes: dict[str, Any] = {}
    for _ in range(_MAX_STEPS):
        step = dict(error.remedy or _cut(error, source, options))
        if "dynamic_shapes" in step and _are_names(options.inputs):  # A command may give the sizes with the names.
            step.setdefault("inputs", options.inputs)
        if all(name in changes and changes[name] == value for name, value in step.items()):
            break
        if "inputs" in step and options.dynamic_shapes is not None:
            step.setdefault("dynamic_shapes", _shapes_that_remain(options.dynamic_shapes, step["inputs"]))
        changes |= step
        if not step.keys().isdisjoint(_NOT_TRIED):
            return changes, None
        options = replace(options, **step)
        try:
            attempt(options)
        except ConversionError as later:
            error = later
        else:
            return changes, None
    return changes, error


def _are_names(inputs: Any) -> bool:
    return isinstance(inputs, list) and all(isinstance(name, str) for name in inputs)


def _cut(error: ConversionError, source: Any, options: LoadOptions) -> Mapping[str, Any]:
    if isinstance(error, UnsupportedOpsError):
        frontend = frontend_for(source, options.inputs)
        with suppress(ConversionError):
            if isinstance(frontend, CutsGraphs):
                return frontend.cut_around(source, options, {refusal.op_type for refusal in error.refusals})
    return {}


def _shapes_that_remain(dynamic_shapes: Any, inputs: list[str]) -> dict[str, Any] | None:
    names = {name.removesuffix(":0") for name in inputs}
    by_name = dynamic_shapes if isinstance(dynamic_shapes, Mapping) else {}
    return {name: sizes for name, sizes in by_name.items() if name.removesuffix(":0") in names} or None
