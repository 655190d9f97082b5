"""Makes a trace follow the path that PyTorch's transformer modules take in inference.

Without gradients they call fused kernels, which `torch.export` avoids, and which give other results:

- `TransformerEncoder` drops the padding at the end of each sequence, and gives zeros there.
- A mask of floats hides every place that is not 0, instead of being added. A query that sees no key gives NaN.
- `TransformerEncoderLayer` reads its weights, and calls none of its parts, which a subclass may have replaced.

The modules still decide when to use those kernels. Only the kernels are replaced, by their arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules import activation

from yobx.torch.threads import patched


class _DropsPadding(Exception):
    """`TransformerEncoder` has chosen to pack its batch into a nested tensor."""


def modes_hidden() -> AbstractContextManager[Any]:
    """The modules would leave their fused kernels under any `TorchFunctionMode`, as in a trace."""
    return patched(torch.overrides, "has_torch_function", lambda original, arguments: False)


@contextmanager
def as_in_inference() -> Iterator[None]:
    with (
        torch.no_grad(),
        modes_hidden(),
        patched(activation, "_is_make_fx_tracing", lambda original: False),
        patched(torch, "_native_multi_head_attention", _multi_head_attention),
        patched(torch, "_transformer_encoder_layer_fwd", _encoder_layer),
        patched(torch, "_nested_tensor_from_mask_left_aligned", lambda original, *arguments: True),
        patched(torch, "_nested_tensor_from_mask", _drop_padding),
        patched(torch.nn.TransformerEncoder, "forward", _encoder),
    ):
        yield


def _self_attention(x: Tensor, heads: int, weights: tuple[Tensor, ...], mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """`mask` is (batch, keys), or (batch, heads, queries, keys)."""
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in F.linear(x, *weights[:2]).chunk(3, -1))
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    if mask is not None:
        is_hidden = mask[:, None, None] != 0 if mask.ndim == 2 else mask != 0
        scores = scores + torch.where(is_hidden, -math.inf, 0).to(scores.dtype)
    shares = scores.softmax(-1)
    return F.linear((shares @ v).transpose(1, 2).flatten(2), *weights[2:]), shares


def _multi_head_attention(original: Any, x: Tensor, key: Tensor, value: Tensor, *settings: Any) -> tuple[Tensor, Any]:
    _, heads, *weights, mask, needs_weights, averages_weights, _ = settings
    y, shares = _self_attention(x, heads, tuple(weights), mask)
    return y, None if not needs_weights else shares.mean(1) if averages_weights else shares


def _encoder_layer(original: Any, x: Tensor, width: int, heads: int, *settings: Any) -> Tensor:
    attention, (is_gelu, normalises_first, epsilon), mask = settings[:4], settings[4:7], settings[15]
    first_norm, second_norm, widen, narrow = (settings[start : start + 2] for start in range(7, 15, 2))

    def residual(x: Tensor, block: Callable[[Tensor], Tensor], norm: tuple[Tensor, ...]) -> Tensor:
        scale, bias = norm
        if normalises_first:
            return x + block(F.layer_norm(x, [width], scale, bias, epsilon))
        return F.layer_norm(x + block(x), [width], scale, bias, epsilon)

    x = residual(x, lambda x: _self_attention(x, heads, attention, mask)[0], first_norm)
    return residual(x, lambda x: F.linear((F.gelu if is_gelu else F.relu)(F.linear(x, *widen)), *narrow), second_norm)


def _drop_padding(original: Any, *arguments: Any, **options: Any) -> None:
    raise _DropsPadding


def _encoder(
    forward: Any, self: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
) -> Tensor:
    with suppress(_DropsPadding), patched(torch.compiler, "is_compiling", lambda original: False):
        return forward(self, src, mask, src_key_padding_mask, is_causal)
    padding = src_key_padding_mask != 0
    dropped = torch.arange(src.shape[1], device=src.device) >= (~padding).sum(1, keepdim=True)
    if getattr(self, "mask_check", True):  # If any padding is not at the end of its sequence, all of it is only masked.
        dropped = dropped & (dropped == padding).all()
    else:
        padding = dropped
    x = src.masked_fill(dropped[..., None], 0)
    for layer in self.layers:
        x = layer(x, src_mask=None, is_causal=bool(is_causal), src_key_padding_mask=padding)
    x = x.masked_fill(dropped[..., None], 0)
    return x if self.norm is None else self.norm(x)
