"""Finds where a file and its source part, and whose fault that is. It imports no framework."""

from __future__ import annotations

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.locating.inquiry import Inquiry
from yobx.locating.recipe import Recipe
from yobx.parity.report import Report
from yobx.parity.verification import Trial

__all__ = ["Recipe", "locate"]


def locate(report: Report, trial: Trial, recipe: Recipe | None) -> None:
    """Adds its findings to the report. `recipe` is how yobx would convert the source, if it may have made the file."""
    try:
        report.divergence, report.layers = Inquiry(trial, recipe).conclude()
    except Exception as error:  # The verdict stands without it, and must not be lost.
        cause = brief(error) if isinstance(error, ConversionError) else f"{type(error).__name__}: {brief(error)}"
        report.notes.append(f"could not compare the values inside the model: {cause}")
    else:
        if report.divergence is None and not trial.failing:
            report.notes.append(f"compared {len(report.layers)} ops one by one, and none is wrong")
