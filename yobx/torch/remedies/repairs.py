"""Mends a `dynamic_shapes` that does not fit the inputs, and keeps what it can of the user's names and axes."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from yobx._errors import ArgumentError
from yobx.frontend.port_names import lists_axes
from yobx.torch.tracing.arguments import Leaf, argument_names, resolve_arguments
from yobx.torch.tracing.size_sums import named_sums


def repaired_leaves(module: torch.nn.Module, inputs: Any, dynamic_shapes: Any) -> list[Leaf]:
    """Returns the leaves of the inputs, with the axes that `dynamic_shapes` most likely means."""
    accepted: dict[str, Any] = {}

    def accepts(name: str, request: Any) -> bool:
        try:
            named_sums(resolve_arguments(module, inputs, accepted | {name: request}).leaves)
        except ArgumentError:
            return False
        accepted[name] = request
        return True

    for name, request, is_guess in _by_argument(argument_names(module, inputs), dynamic_shapes):
        if not accepts(name, request):
            for axis, size in next(_axes_in(request), {}).items():
                sizes = [size] if is_guess else [size, f"{name}_dim{axis}"]
                any(accepts(name, accepted.get(name, {}) | {axis: choice}) for choice in sizes)
    return resolve_arguments(module, inputs, accepted or None).leaves


def _by_argument(names: Sequence[str], dynamic_shapes: Any) -> Iterator[tuple[str, Any, bool]]:
    """Yields an argument's name, the request that is likely meant for it, and whether that is another's, repeated."""
    if isinstance(dynamic_shapes, Mapping) and not lists_axes(dynamic_shapes):
        free = [name for name in names if name not in dynamic_shapes]
        for key, request in dynamic_shapes.items():
            if key in names:
                yield key, request, False
            elif free:
                free.remove(closest := difflib.get_close_matches(str(key), free, 1, cutoff=0)[0])
                yield closest, request, False
        return
    requests = list(dynamic_shapes) if isinstance(dynamic_shapes, list | tuple) else [dynamic_shapes]
    for position, name in enumerate(names if requests else ()):
        yield name, requests[min(position, len(requests) - 1)], position >= len(requests)


def _axes_in(request: Any) -> Iterator[Mapping[int, Any]]:
    """Yields each dict of axes in a nested request. Names without axes count from the first axis."""
    if lists_axes(request):
        yield request
    elif isinstance(request, str):
        yield {0: request}
    elif isinstance(request, list | tuple) and not any(isinstance(x, Mapping | list | tuple) for x in request):
        yield dict(enumerate(request))
    elif isinstance(request, Mapping | list | tuple):
        for part in request.values() if isinstance(request, Mapping) else request:
            yield from _axes_in(part)
