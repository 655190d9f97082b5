"""Makes a trace follow the path that PyTorch's transformer modules take in inference.

Without gradients they call fused kernels, which `torch.export` avoids, and which give other results:

- `TransformerEncoder` drops the padding at the end of each sequence, and gives zeros there.
- A mask of floats hides every place that is not 0, instead of being added. A query that sees no key gives NaN.
- `TransformerEncoderLayer` reads its weights, and calls none of its parts, which a subclass may have replaced.

The modules still decide when to use those kernels. Only the kernels are replaced, by their arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from yobx.torch.internals.modules import FUSED_ATTENTION, FUSED_ENCODER_LAYER, IS_PADDED_AT_END, IS_TRACING, PACK_BATCH
from yobx.torch.tracing.threads import patched


class _DropsPadding(Exception):
    """`TransformerEncoder` has chosen to pack its batch into a nested tensor."""


def hiding_function_modes() -> AbstractContextManager[Any]:
    """Keeps the modules on their fused kernels, which they avoid under any `TorchFunctionMode`, as in a trace."""
    return patched(torch.overrides, "has_torch_function", _has_proxy)


def _has_proxy(original: Any, arguments: Sequence[Any]) -> bool:
    """Export still needs `sym_min` and `sym_max` to dispatch on its proxies, when it writes assertions."""
    return any(isinstance(x, torch.fx.Proxy) for x in arguments)


@contextmanager
def inference_paths() -> Iterator[None]:
    """Makes the transformer modules choose their paths as in inference, with traceable code for the fused kernels."""
    with (
        torch.no_grad(),
        hiding_function_modes(),
        patched(*IS_TRACING, lambda original: False),
        patched(*FUSED_ATTENTION, _multi_head_attention),
        patched(*FUSED_ENCODER_LAYER, _encoder_layer),
        patched(*IS_PADDED_AT_END, lambda original, *arguments: True),
        patched(*PACK_BATCH, _drop_padding),
        patched(torch.nn.TransformerEncoder, "forward", _encoder),
    ):
        yield


def _self_attention(x: Tensor, heads: int, weights: Sequence[Tensor], mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Returns the output and the attention weights. `mask` is (batch, keys), or (batch, heads, queries, keys)."""
    qkv_weight, qkv_bias, out_weight, out_bias = weights
    q, k, v = (
        part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in F.linear(x, qkv_weight, qkv_bias).chunk(3, -1)
    )
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    if mask is not None:
        is_hidden = mask[:, None, None] != 0 if mask.ndim == 2 else mask != 0
        scores = scores + torch.where(is_hidden, -math.inf, 0).to(scores.dtype)
    attention = scores.softmax(-1)
    return F.linear((attention @ v).transpose(1, 2).flatten(2), out_weight, out_bias), attention


def _multi_head_attention(original: Any, x: Tensor, key: Tensor, value: Tensor, *settings: Any) -> tuple[Tensor, Any]:
    """Replaces the fused attention, which the module calls only if query, key and value are one tensor."""
    _width, heads, *weights, mask, needs_weights, averages_weights, _mask_type = settings
    y, attention = _self_attention(x, heads, weights, mask)
    if not needs_weights:
        return y, None
    return y, attention.mean(1) if averages_weights else attention


def _encoder_layer(original: Any, x: Tensor, width: int, heads: int, *settings: Any) -> Tensor:
    """Replaces the fused encoder layer. Each of its norms and linear layers comes as a weight and a bias."""
    attention_weights = settings[:4]
    is_gelu, normalises_first, epsilon = settings[4:7]
    first_norm, second_norm = settings[7:9], settings[9:11]
    first_linear, second_linear = settings[11:13], settings[13:15]
    mask = settings[15]
    activation = F.gelu if is_gelu else F.relu

    def attend(x: Tensor) -> Tensor:
        return _self_attention(x, heads, attention_weights, mask)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear(activation(F.linear(x, *first_linear)), *second_linear)

    def residual(x: Tensor, block: Callable[[Tensor], Tensor], norm: tuple[Tensor, ...]) -> Tensor:
        scale, bias = norm
        if normalises_first:
            return x + block(F.layer_norm(x, [width], scale, bias, epsilon))
        return F.layer_norm(x + block(x), [width], scale, bias, epsilon)

    return residual(residual(x, attend, first_norm), feed_forward, second_norm)


def _drop_padding(original: Any, *arguments: Any, **options: Any) -> None:
    raise _DropsPadding


def _encoder(
    forward: Any, self: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
) -> Tensor:
    """Replaces `TransformerEncoder.forward`. Where that would pack the batch, this masks the padding and zeroes it."""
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
