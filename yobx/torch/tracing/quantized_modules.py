"""Lets export trace the modules of quantisation-aware training, and refuses a model that is already quantised."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.torch.internals.modules import learnable_fake_quantize

OBSERVERS_ARE_ON = (
    "its observer is on, so each call moves the range that it quantises to. Switch the observers off first:"
    " model.apply(torch.ao.quantization.disable_observer)"
)
INSTEAD_OF_QUANTIZED = (
    'convert the float model with precision="int8" or precision="int8-weights", or the model from before `convert`'
)
_QUANTIZED_PACKAGES = ("torch.ao.nn.quantized.", "torch.ao.nn.intrinsic.quantized.", "torch.ao.nn.sparse.quantized.")


def check_quantization(module: torch.nn.Module) -> None:
    """Refuses integer kernels and running observers. Export cannot trace them, and its errors do not say why."""
    for path, layer in module.named_modules():
        if _branches_on_switches(layer) and _observes(layer):
            raise ConversionError(f"the quantiser {printable(path or type(layer).__name__)}: {OBSERVERS_ARE_ON}")
        if _is_quantized(layer):
            place = f"its layer {printable(path)}" if path else "it"
            raise ConversionError(
                f"the model is already quantised: {place} ({type(layer).__name__}) computes on PyTorch's quantised"
                f" tensors, which do not convert. Instead, {INSTEAD_OF_QUANTIZED}."
            )


def _is_quantized(layer: torch.nn.Module) -> bool:
    kind = type(layer)
    if kind.__module__.startswith(_QUANTIZED_PACKAGES):  # FloatFunctional marks where a float model adds or joins.
        return not kind.__name__.endswith("FloatFunctional") and ".reference." not in kind.__module__
    tensors = (*layer.parameters(recurse=False), *layer.buffers(recurse=False), *vars(layer).values())
    return any(
        isinstance(x, torch.Tensor) and (x.is_quantized or type(x).__module__.startswith("torchao.")) for x in tensors
    )


def _branches_on_switches(layer: torch.nn.Module) -> bool:
    """Whether the layer is a FakeQuantize that tests its switches in Python. The fused one hands them to its op."""
    return torch.is_tensor(getattr(layer, "fake_quant_enabled", None)) and not hasattr(layer, "is_symmetric_quant")


def _is_learnable(layer: torch.nn.Module) -> bool:
    return hasattr(layer, "static_enabled")


def _observes(layer: Any) -> bool:
    switch = layer.static_enabled if _is_learnable(layer) else getattr(layer, "observer_enabled", None)
    return switch is not None and bool(switch.any() and layer.fake_quant_enabled.any())


@contextmanager
def fixed_quantizer_switches(module: torch.nn.Module) -> Iterator[None]:
    """Gives each FakeQuantize its switches as Python numbers. They are buffers, on which a trace cannot branch."""
    with ExitStack() as stack:
        layer: Any
        for layer in filter(_branches_on_switches, module.modules()):
            if _observes(layer):
                continue
            is_on = bool(layer.fake_quant_enabled.any())
            switches: dict[str, Any] = {"fake_quant_enabled": [int(is_on)], "observer_enabled": [0]}
            if _is_learnable(layer):
                switches = {"forward": partial(learnable_fake_quantize, layer) if is_on else lambda x: x}
            stack.enter_context(patch.dict(vars(layer), switches))
        yield
