"""Plots the error of each op, for `Report.plot`."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from yobx._errors import ArgumentError, MissingFramework
from yobx._text import printable
from yobx.parity.divergence import Divergence, LayerError

_MAX_LABELS, _MAX_LABEL_LENGTH = 40, 48


def picture_format(path: Path) -> str:
    """Returns the format that the path's suffix names. Raises if it is not supported, or matplotlib is missing."""
    if importlib.util.find_spec("matplotlib") is None:
        raise MissingFramework.for_extra("a plot needs matplotlib", "plot")
    if (suffix := path.suffix.lower()) not in (".png", ".svg", ".pdf"):
        raise ArgumentError(f"cannot draw {printable(path)}: its name must end in .png, .svg or .pdf")
    return suffix[1:]


def draw(
    layers: Sequence[LayerError],
    divergence: Divergence | None,
    tolerance: float,
    file: BinaryIO,
    file_format: str,
    precision: str | None,
) -> None:
    """Plots both errors of each layer, with lines for the default `tolerance` and for the op of the `divergence`.

    `precision` is that of a lossy file, whose errors are of another kind.
    """
    from matplotlib.figure import Figure

    errors = np.array([[layer.error, layer.own_error] for layer in layers])
    shown = errors[np.isfinite(errors) & (errors > 0)]
    low, high = min(shown.min(initial=1), tolerance / 1000) / 5, max(shown.max(initial=0), tolerance) * 5
    total, own = errors.clip(low, high).T
    figure = Figure((12, 7), layout="constrained")
    axes = figure.subplots()
    axes.plot(total, ".-", color="tab:blue", linewidth=1, markersize=3, label="with the errors before it")
    own_label = "added by the op" if precision else "on the source's own inputs"
    axes.plot(own, "o", color="tab:orange", fillstyle="none", markersize=4, label=own_label)
    axes.axhline(tolerance, color="gray", linestyle="--", linewidth=1, label="default tolerance")
    axes.set(
        yscale="log",
        ylim=(low / 1.5, high * 1.5),
        ylabel="L2 error / norm" if precision else "largest error / largest value",
    )
    axes.set_xlabel("source ops, in order (no error: bottom edge; NaN or another shape: top edge)")
    step = math.ceil(len(layers) / _MAX_LABELS)
    marked = next((i for i, layer in enumerate(layers) if divergence is not None and _is_at(layer, divergence)), None)
    ticks = range((marked or 0) % step, len(layers), step)
    roots = {layer.path.partition("/")[0] for layer in layers}  # Keras begins each path with the model's name.
    prefix = f"{roots.pop()}/" if len(roots) == 1 else ""
    labels = [_shortened(layers[i].path.removeprefix(prefix)) for i in ticks]
    axes.set_xticks(ticks, labels, rotation=60, ha="right", rotation_mode="anchor", fontsize=7, parse_math=False)
    axes.grid(alpha=0.3)
    title = next(divergence.lines()) if divergence else f"The loss in {precision}" if precision else "No op is wrong"
    if divergence is not None and marked is not None:
        axes.axvline(marked, color="tab:red", linewidth=1, label=f"cause: {divergence.cause}", zorder=0)
        axes.get_xticklabels()[ticks.index(marked)].set(color="tab:red", fontweight="bold")
    axes.set_title(printable(title), parse_math=False, wrap=True, fontsize=11)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(file, format=file_format, dpi=110)


def _is_at(layer: LayerError, divergence: Divergence) -> bool:
    """Whether the divergence is at this layer. Ops that are fused have one layer, which is that of the last op."""
    return layer.path == divergence.path or f"{layer.op_type} at {layer.path}" in divergence.fused_with


def _shortened(path: str) -> str:
    return printable(path if len(path) <= _MAX_LABEL_LENGTH else f"…{path[1 - _MAX_LABEL_LENGTH :]}")
