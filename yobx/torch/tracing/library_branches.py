"""Lets one trace cover all sizes where Transformers or torchvision branches on a size, by tracing without the branch.

The module itself still runs the library's own code, so the trials and `verify` check these replacements.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from yobx.torch.tracing.caches import TOKEN_AXIS
from yobx.torch.tracing.threads import redirected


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


#: The replacement for each function, by its module and its name there.
_REPLACEMENTS = {
    ("transformers.masking_utils", "prepare_padding_mask"): _padding_mask,
    # In an export it returns False, after a branch on the mask's length.
    ("transformers.masking_utils", "_ignore_causal_mask_sdpa"): lambda original, *arguments, **options: False,
    ("transformers.cache_utils", "DynamicSlidingWindowLayer.get_mask_sizes"): _window_mask_sizes,
}


@contextmanager
def without_library_branches() -> Iterator[None]:
    """Replaces those functions of `_REPLACEMENTS` that the user's program has imported."""
    with ExitStack() as stack:
        for (module, name), replacement in _REPLACEMENTS.items():
            function: Any = sys.modules.get(module)
            for step in name.split("."):
                function = getattr(function, step, None)
            if function is not None:
                stack.enter_context(redirected(function, replacement))
        yield
