"""Explains why `torch.export` failed: what the model does, on which line, and what to write instead."""

from __future__ import annotations

import contextlib
import traceback
from pathlib import Path

import torch

from yobx._text import brief, printable
from yobx.frontend.user_lines import YOBX_FOLDER
from yobx.torch.tracing.quantized_modules import INSTEAD_OF_QUANTIZED

_NOT_THE_MODEL = YOBX_FOLDER, str(Path(torch.__file__).parent), contextlib.__file__, "<"
#: For words in PyTorch's error: what the model does, and the advice.
_CAUSES = {
    "data-dependent": (
        "Python code needs a data-dependent value, which a trace does not have",
        "Keep the value in a tensor: choose with torch.where or torch.cond, and loop with while_loop.",
    ),
    ".numpy() is not supported": (
        "it turns a tensor into a NumPy array, which a trace cannot follow",
        "Compute with tensors there.",
    ),
    "in output, which is not a known type": (
        "it returns an object that yobx cannot open",
        "Return tensors, or lists, dicts or dataclasses of them.",
    ),
    **dict.fromkeys(
        ("aten.dequantize", "aten.quantize_per", "QuantizedCPU", "quantized nyi"),
        ("it is already quantised", f"PyTorch's quantised tensors do not convert. Instead, {INSTEAD_OF_QUANTIZED}."),
    ),
    "Unsupported input type": (
        "an argument is an object that yobx cannot open",
        "Pass tensors, numbers or strings, or lists, dicts or dataclasses of them.",
    ),
}
_GENERAL_ADVICE = "Check that the model runs on the example inputs. If it does, write that step with tensor ops alone."


def explanation(error: Exception) -> str:
    text = str(error)
    first_paragraph, _, _ = text.partition("\n\n")
    summary = brief(f"{type(error).__name__}: {first_paragraph}", 300)
    cause, advice = next((entry for words, entry in _CAUSES.items() if words in text), ("it fails", _GENERAL_ADVICE))
    return f"torch.export cannot trace the model: {cause}{_place_of(error)}.\nPyTorch says: {summary}\n{advice}"


def _place_of(error: Exception) -> str:
    """Returns the model's innermost line in the error's traceback, as the end of a sentence."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(_NOT_THE_MODEL):
            return printable(f", at {Path(frame.filename).name}:{frame.lineno} ({brief(frame.line or '?', 120)})")
    return ""
