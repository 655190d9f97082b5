"""Reads the cache objects of Hugging Face's Transformers as lists of tensors, and builds them from such lists.

It never imports Transformers, and never changes a cache that it is given.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import torch

from yobx._errors import ArgumentError
from yobx.torch.internals.pytree import tree_map
from yobx.torch.internals.tensors import assert_at_run_time

#: The axis of the keys and the values that counts tokens.
TOKEN_AXIS = 2
#: The classes whose state lies in their tensors, apart from a sliding window's count. Any other may hold a Python
#: number that changes from call to call, which a trace would freeze.
_KNOWN_CLASSES = frozenset(
    {
        *("DynamicCache", "EncoderDecoderCache", "StaticCache", "DummyLayer", "DynamicLayer", "StaticLayer"),
        *("DynamicSlidingWindowLayer", "LinearAttentionLayer", "LinearAttentionAndFullAttentionLayer"),
    }
)
_PORT_NAMES = {"keys": "key", "values": "value"}


class Slot(NamedTuple):
    """The place of one tensor in a cache."""

    #: The end of the port's name, such as "0.key" or "3.encoder.value".
    name: str
    #: "decoder" or "encoder" for the keys and values of all tokens, "window" for those of the last ones, or "state".
    part: str
    #: The dict that holds the tensor, and its key there.
    holder: dict[Any, Any]
    key: Any

    @property
    def tensor(self) -> torch.Tensor:
        return self.holder[self.key]


def is_cache(value: Any) -> bool:
    module = sys.modules.get("transformers.cache_utils")
    return module is not None and isinstance(value, module.Cache)


def _halves(cache: Any) -> dict[str, Any]:
    """Returns the caches that hold the layers, each by what it adds to their names."""
    if hasattr(cache, "cross_attention_cache"):
        return {"decoder.": cache.self_attention_cache, "encoder.": cache.cross_attention_cache}
    return {"": cache}


def _layers(cache: Any) -> list[tuple[str, Any]]:
    """Returns each layer with the start of its tensors' names, in the order in which Transformers iterates."""
    found = [(i, label, x) for label, half in _halves(cache).items() for i, x in enumerate(getattr(half, "layers", ()))]
    return [(f"{index}.{label}", layer) for index, label, layer in sorted(found, key=lambda entry: entry[:2])]


def _is_sliding(layer: Any) -> bool:
    return hasattr(layer, "sliding_window") and layer.keys is not None


def slots_of(cache: Any) -> list[Slot]:
    return [slot for prefix, layer in _layers(cache) for slot in _slots_in(layer, prefix)]


def _slots_in(layer: Any, prefix: str) -> Iterator[Slot]:
    part = "encoder" if prefix.endswith(".encoder.") else "window" if _is_sliding(layer) else "decoder"
    for name, value in vars(layer).items():
        if isinstance(value, dict):
            keys = (key for key, item in value.items() if torch.is_tensor(item))
            yield from (Slot(f"{prefix}{name}.{key}", "state", value, key) for key in keys)
        elif torch.is_tensor(value) and not name.startswith("_"):
            yield Slot(
                prefix + _PORT_NAMES.get(name, name), part if name in _PORT_NAMES else "state", vars(layer), name
            )


def _counting_layer(cache: Any) -> Any:
    """Returns a sliding layer if only such layers know how many tokens the cache has seen, and otherwise None."""
    has_all_tokens = any(slot.part == "decoder" for slot in slots_of(cache))
    return None if has_all_tokens else next((layer for _, layer in _layers(cache) if _is_sliding(layer)), None)


def tensors_of(cache: Any, with_length: bool) -> dict[str, torch.Tensor]:
    """Returns the cache's tensors by name. `with_length` adds the count of tokens, if no tensor's shape shows it."""
    tensors = {slot.name: slot.tensor for slot in slots_of(cache)}
    if with_length and (layer := _counting_layer(cache)) is not None:
        tensors["length"] = torch.scalar_tensor(layer.cumulative_length, dtype=torch.int64)
    return tensors


def check_argument(cache: Any, name: str) -> None:
    """Raises unless `with_tensors` can rebuild the cache."""
    for item in (cache, *_halves(cache).values(), *(layer for _, layer in _layers(cache))):
        if type(item).__name__ not in _KNOWN_CLASSES or getattr(item, "record_past", False):
            raise ArgumentError(
                f"{name!r} has a {type(item).__name__}, whose state may lie outside its tensors. Pass a DynamicCache,"
                " or wrap the model in a module that takes tensors and builds the cache from them."
            )


def with_tensors(cache: Any, tensors: Iterator[torch.Tensor]) -> Any:
    """Returns a cache like this one, with the next of `tensors` for each entry of `tensors_of(cache, True)`."""
    result = _copy_without_tensors(cache)
    slots = slots_of(result)
    for slot in slots:
        tensor = next(tensors)
        slot.holder[slot.key] = tensor.clone() if _is_written_in_place(slot) else tensor
    if windows := [layer for _, layer in _layers(result) if _is_sliding(layer)]:
        whole = next((slot.tensor for slot in slots if slot.part == "decoder"), None)
        length = next(tensors).item() if whole is None else whole.shape[TOKEN_AXIS]
        for layer in windows:
            layer.cumulative_length = length
        for width, layer in {layer.sliding_window - 1: layer for layer in windows}.items():
            expected = torch.scalar_tensor(length, dtype=torch.int64).clamp(max=width)
            reason = f"a sliding layer of the cache must hold the last {width} tokens, or all if there are fewer"
            assert_at_run_time(expected == layer.keys.shape[TOKEN_AXIS], reason)
    return result


def _is_written_in_place(slot: Slot) -> bool:
    return slot.part == "state" or "max_cache_len" in slot.holder


def _copy_without_tensors(item: Any) -> Any:
    """Copies a cache, its layers and their containers. The copy shares only the tensors."""
    result = copy(item)
    for name, value in vars(item).items():
        if name == "layers":
            result.layers = [*map(_copy_without_tensors, value)]
        elif is_cache(value):
            setattr(result, name, _copy_without_tensors(value))
        elif isinstance(value, dict | list):
            setattr(result, name, tree_map(lambda x: x, value))
    return result


def fitting_windows(cache: Any, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Adjusts random arrays for the cache's tensors, so that each sliding layer holds as many tokens as it must."""
    pairs = list(zip(slots_of(cache), arrays, strict=False))
    widths = [slot.holder["sliding_window"] - 1 if slot.part == "window" else None for slot, _ in pairs]
    if not any(widths):
        return list(arrays)
    length = next((x.shape[TOKEN_AXIS] for slot, x in pairs if slot.part == "decoder"), None)
    count = []
    if length is None:
        length = max(x.shape[TOKEN_AXIS] for slot, x in pairs if slot.part == "window")
        count = [np.array(length, np.int64)]
    fitted = [
        x if width is None else np.resize(x, (*x.shape[:TOKEN_AXIS], min(length, width), *x.shape[TOKEN_AXIS + 1 :]))
        for (_, x), width in zip(pairs, widths, strict=True)
    ]
    return fitted + count
