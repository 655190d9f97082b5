"""The lines of `yobx inspect` that say which targets a model fits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from textwrap import indent

from yobx import optimizer
from yobx._errors import ConversionError, UnsupportedOpsError
from yobx._pipeline import Conversion
from yobx._text import brief
from yobx.builder.export import ExportedModel
from yobx.frontend.protocols import SourceModel
from yobx.optimizer.optimization import imported
from yobx.targets import ONNXRUNTIME, TARGETS, Target


def lines_for_source(source: SourceModel, opset: int | None) -> Iterator[str]:
    """Converts the source for each target. It goes by the targets' tables, and loads the result in no runtime."""
    yield "Targets:"
    for target in TARGETS.values():
        try:
            if target is not ONNXRUNTIME:  # The caller has converted for that one.
                Conversion.of(source, target, target.choose_opset(opset)).build_graph()
        except ConversionError as error:
            yield from _with_reasons(f"{target.name}: does not fit", error)
        else:
            yield f"  {target.name}: fits"


def lines_for_file(model: ExportedModel, targets: Iterable[Target]) -> Iterator[str]:
    """Says for each target whether the file fits as it is, or would after `yobx optimize`."""
    yield "Targets:"
    for target in targets:
        try:
            if misfits := target.misfits_of(model, imported):
                optimizer.optimize(model, target)
        except ConversionError as error:
            yield from _with_reasons(f"{target.name}: does not fit, though the file's source may", error)
            continue
        if misfits:
            heading = f"{target.name}: fits only after `yobx optimize --target {target.name}`"
            yield from _with_reasons(heading, UnsupportedOpsError(misfits))
        else:
            yield f"  {target.name}: fits"


def _with_reasons(heading: str, error: ConversionError) -> list[str]:
    reasons = error.listing.partition("\n")[2] if isinstance(error, UnsupportedOpsError) else f"  {brief(error.reason)}"
    return indent(f"{heading}\n{reasons}", "  ").split("\n")
