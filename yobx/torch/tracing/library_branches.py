"""Lets one trace cover all sizes where Transformers or torchvision branches on a size, by tracing without the branch.

The module itself still runs the library's own code, so the trials and `verify` check these replacements.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import reduce
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from yobx.torch.tracing.caches import TOKEN_AXIS
from yobx.torch.tracing.threads import redirected

BATCHED_NMS = "yobx.batched_nms.default"


def _padding_mask(original: Any, mask: Tensor | None, length: Any, offset: Any, *more: Any, **options: Any) -> Any:
    """Extends a mask that is shorter than the keys with zeros."""
    if mask is None or more or options:
        return original(mask, length, offset, *more, **options)
    missing = torch.sym_max(length + offset - mask.shape[-1], 0)
    return torch.nn.functional.pad(mask, (0, missing))


def _window_mask_sizes(original: Any, layer: Any, query_length: Any) -> tuple[Any, Any]:
    """Returns how many keys a sliding layer attends to, and how many earlier ones it has dropped."""
    if torch.is_tensor(query_length) or getattr(layer, "record_past", False):
        return original(layer, query_length)
    held = layer.keys.shape[TOKEN_AXIS] if layer.keys is not None and layer.keys.ndim > TOKEN_AXIS else 0
    return held + query_length, layer.cumulative_length - held


@torch.library.custom_op("yobx::batched_nms", mutates_args=())
def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Makes `batched_nms` one node of a trace. torchvision's own code branches on the number of boxes."""
    return sys.modules["torchvision.ops.boxes"].batched_nms(boxes, scores, idxs, iou_threshold)


@_batched_nms.register_fake
def _(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _decoded_boxes(original: Any, coder: Any, codes: Tensor, boxes: Any) -> Tensor:
    """Decodes a detector's boxes, however many its first stage has proposed."""
    if all(isinstance(part.shape[0], int) for part in boxes):
        return original(coder, codes, boxes)
    return coder.decode_single(codes.flatten(1), torch.cat(boxes)).unflatten(1, (-1, 4))


def _symbolic_length(item: Any) -> Any:
    return item.shape[0] if torch.is_tensor(item) else len(item)


#: The replacement for each function, by its module and its name there.
_REPLACEMENTS: dict[tuple[str, str], Callable[..., Any]] = {
    ("transformers.masking_utils", "prepare_padding_mask"): _padding_mask,
    # In an export it returns False, after a branch on the mask's length.
    ("transformers.masking_utils", "_ignore_causal_mask_sdpa"): lambda original, *arguments, **options: False,
    ("transformers.cache_utils", "DynamicSlidingWindowLayer.get_mask_sizes"): _window_mask_sizes,
    ("torchvision.ops.boxes", "batched_nms"): lambda original, *args, **kwargs: _batched_nms(*args, **kwargs),
    ("torchvision.models.detection._utils", "BoxCoder.decode"): _decoded_boxes,
}


def _function(module: str, name: str) -> Any:
    """Returns a library's function, or None unless the user's program has imported it."""
    return reduce(lambda owner, step: getattr(owner, step, None), name.split("."), sys.modules.get(module))


def with_stable_ties() -> AbstractContextManager[None]:
    """Makes `batched_nms` list equal scores in the order of the boxes. Past 1000 boxes it leaves their order open."""

    def in_order(original: Any, boxes: Tensor, scores: Tensor, *more: Any, **options: Any) -> Tensor:
        kept = original(boxes, scores, *more, **options).sort().values
        return kept[scores[kept].argsort(descending=True, stable=True)]

    return redirected(_function("torchvision.ops.boxes", "batched_nms"), in_order)


@contextmanager
def without_library_branches() -> Iterator[None]:
    """Replaces those functions of `_REPLACEMENTS` that the user's program has imported."""
    with ExitStack() as stack:
        for (module, name), replacement in _REPLACEMENTS.items():
            stack.enter_context(redirected(_function(module, name), replacement))
        if (poolers := sys.modules.get("torchvision.ops.poolers")) is not None:  # It takes the `len` of its regions.
            stack.enter_context(patch.object(poolers, "len", _symbolic_length, create=True))
        yield
