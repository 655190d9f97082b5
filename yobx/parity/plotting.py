"""Draws the error op by op."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from yobx._errors import ArgumentError, ConversionError
from yobx._text import printable
from yobx.parity.divergence import Divergence, LayerError

_MOST_LABELS, _LONGEST_LABEL = 40, 48


def picture_format(path: Path) -> str:
    """Raises unless such a picture can be drawn."""
    if importlib.util.find_spec("matplotlib") is None:
        raise ConversionError("a plot needs matplotlib, which is not installed: install yobx with its extra [plot]")
    if (suffix := path.suffix.lower()) not in (".png", ".svg", ".pdf"):
        raise ArgumentError(f"cannot draw {printable(path)}: its name must end in .png, .svg or .pdf")
    return suffix[1:]


def draw(layers: Sequence[LayerError], found: Divergence | None, limit: float, file: BinaryIO, kind: str) -> None:
    from matplotlib.figure import Figure

    errors = np.array([[layer.error, layer.own_error] for layer in layers])
    shown = errors[np.isfinite(errors) & (errors > 0)]
    low, high = min(shown.min(initial=1), limit / 1000) / 5, max(shown.max(initial=0), limit) * 5
    total, own = errors.clip(low, high).T
    figure = Figure((12, 7), layout="constrained")
    axes = figure.subplots()
    axes.plot(total, ".-", color="tab:blue", linewidth=1, markersize=3, label="with the errors before it")
    axes.plot(own, "o", color="tab:orange", fillstyle="none", markersize=4, label="on the source's own inputs")
    axes.axhline(limit, color="gray", linestyle="--", linewidth=1, label="default tolerance")
    axes.set(yscale="log", ylim=(low / 1.5, high * 1.5), ylabel="largest error / largest value")
    axes.set_xlabel("source ops, in order (no error: bottom edge; NaN or another shape: top edge)")
    step = -(-len(layers) // _MOST_LABELS)
    marked = next((i for i, layer in enumerate(layers) if found is not None and _is_at(layer, found)), None)
    ticks = range((marked or 0) % step, len(layers), step)
    firsts = {layer.path.partition("/")[0] for layer in layers}  # Keras begins each path with the model's name.
    prefix = f"{firsts.pop()}/" if len(firsts) == 1 else ""
    labels = [_shortened(layers[i].path.removeprefix(prefix)) for i in ticks]
    axes.set_xticks(ticks, labels, rotation=60, ha="right", rotation_mode="anchor", fontsize=7, parse_math=False)
    axes.grid(alpha=0.3)
    title = "No op is wrong" if found is None else next(found.lines())
    if found is not None and marked is not None:
        axes.axvline(marked, color="tab:red", linewidth=1, label=f"cause: {found.cause}", zorder=0)
        axes.get_xticklabels()[ticks.index(marked)].set(color="tab:red", fontweight="bold")
    axes.set_title(printable(title), parse_math=False, wrap=True, fontsize=11)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(file, format=kind, dpi=110)


def _is_at(layer: LayerError, found: Divergence) -> bool:
    """Fused ops show as the last of them."""
    return layer.path == found.path or f"{layer.op_type} at {layer.path}" in found.fused_with


def _shortened(path: str) -> str:
    return printable(path if len(path) <= _LONGEST_LABEL else f"…{path[1 - _LONGEST_LABEL :]}")
