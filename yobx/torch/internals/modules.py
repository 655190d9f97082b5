"""PyTorch's private API around `torch.nn.Module`."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.modules import activation

# The private functions that PyTorch's modules call, each as the owner and the name by which to patch it.

#: Tells `MultiheadAttention` that it is being traced, in which case it avoids its fused kernel.
IS_TRACING = activation, "_is_make_fx_tracing"
#: The fused kernels of `MultiheadAttention` and `TransformerEncoderLayer`.
FUSED_ATTENTION = torch, "_native_multi_head_attention"
FUSED_ENCODER_LAYER = torch, "_transformer_encoder_layer_fwd"
#: Tells `TransformerEncoder` whether all padding is at the ends of the sequences.
IS_PADDED_AT_END = torch, "_nested_tensor_from_mask_left_aligned"
#: Packs a padded batch into a nested tensor.
PACK_BATCH = torch, "_nested_tensor_from_mask"
#: The kernel behind `pack_padded_sequence`.
PACK_SEQUENCES = torch._VF, "_pack_padded_sequence"


def original_of_compiled(module: torch.nn.Module) -> torch.nn.Module | None:
    """Returns the module that `torch.compile` wrapped, or None if `module` is not such a wrapper."""
    # PyTorch imports Dynamo, which is slow, on the first access to this attribute.
    return module._orig_mod if isinstance(module, torch._dynamo.OptimizedModule) else None


def learnable_fake_quantize(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """Computes what a `_LearnableFakeQuantize` does with its observer off, without writing to its parameters."""
    is_symmetric = layer.qscheme in (torch.per_channel_symmetric, torch.per_tensor_symmetric)
    scale, zero_point = torch.maximum(layer.scale, layer.eps), layer.zero_point * (not is_symmetric)
    limits = layer.quant_min, layer.quant_max
    if layer.qscheme in (torch.per_channel_symmetric, torch.per_channel_affine):
        return torch._fake_quantize_learnable_per_channel_affine(x, scale, zero_point, layer.ch_axis, *limits)
    return torch._fake_quantize_learnable_per_tensor_affine(x, scale, zero_point, *limits)
