"""Finds where a file and its source part, and whose fault that is. It imports no framework."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.locating.inquiry import Inquiry
from yobx.locating.recipe import Recipe
from yobx.parity.comparison import Tolerance
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.reference import Reference
from yobx.parity.report import Report
from yobx.parity.trial import Trial
from yobx.parity.verification import Verification

__all__ = ["Recipe", "compare"]


def compare(
    reference: Reference,
    file: OnnxFile,
    feeds: Sequence[Any] | None,
    tolerance: Tolerance,
    locates: bool | None,
    recipe: Recipe | None,
) -> Verification:
    """Verifies, and looks for the place where the two part if `locates` says so, or by default if they do.

    `recipe` is how yobx would convert the source, if it may have made the file.
    """
    verification = Verification(reference, file, tolerance)
    verification.run(feeds)
    if locates is None:
        locates = verification.trial is not None and bool(verification.trial.failing)
    if locates and (trial := verification.smallest_trial()) is not None:
        _locate(verification.report, trial, recipe)
    return verification


def _locate(report: Report, trial: Trial, recipe: Recipe | None) -> None:
    try:
        report.divergence, report.layers = Inquiry(trial, recipe).conclude()
    except Exception as error:  # The verdict stands without it, and must not be lost.
        cause = brief(error) if isinstance(error, ConversionError) else f"{type(error).__name__}: {brief(error)}"
        report.notes.append(f"could not compare the values inside the model: {cause}")
    else:
        if report.divergence is None and not trial.failing:
            report.notes.append(f"compared {len(report.layers)} ops one by one, and none is wrong")
