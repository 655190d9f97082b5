"""Names for a model's inputs, outputs and dynamic axes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import dropwhile
from typing import Any, TypeVar

from yobx._errors import ArgumentError
from yobx.builder.protocol import Dim, Shape
from yobx.builder.value_table import Names

_Shape = TypeVar("_Shape", Shape, Shape | None)


def distinct_names(wanted: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
    """Makes the names unique. A name that is repeated or `taken` gets a suffix that collides with no other name."""
    names, used, result = Names(), set(taken), []
    for name in (*used, *wanted):
        names.reserve(name)
    for name in wanted:
        result.append(names.unique(name) if name in used else name)
        used.add(name)
    return result


def state_names(variables: Sequence[str], taken: Sequence[str]) -> list[tuple[str, str]]:
    """Returns `NAME_in` and `NAME_out` for each variable, chosen so that neither is among the `taken` names."""
    used = [name.rpartition("_")[0] for name in taken if name.endswith(("_in", "_out"))]
    stems = distinct_names([re.sub(r"\W", "_", name) for name in variables], used)
    return [(f"{stem}_in", f"{stem}_out") for stem in stems]


def is_state_name(name: str, outputs: Sequence[str]) -> bool:
    """Whether an input is called `NAME_in`, and there is an output `NAME_out`."""
    return name.endswith("_in") and f"{name.removesuffix('_in')}_out" in outputs


def key_name(path: Sequence[Any]) -> str:
    """Names a leaf of a nested structure by its path, from the first dict key on. Without a key, the name is empty."""
    return "_".join(map(str, dropwhile(lambda step: not isinstance(step, str), path)))


def request_at(request: Any, path: Sequence[Any]) -> Any:
    """Returns the part of `dynamic_shapes` for one leaf of the inputs. `path` has its keys, indices and field names."""
    for step in path:
        if isinstance(request, Mapping) and isinstance(step, str) and all(isinstance(key, str) for key in request):
            request = request.get(step)
        elif isinstance(request, list | tuple) and isinstance(step, int) and step < len(request):
            request = request[step]
        elif not isinstance(request, Mapping) and hasattr(request, str(step)):
            request = getattr(request, step)
        elif request is not None:
            raise ArgumentError(f"dynamic_shapes is not nested as the inputs are, at {list(path)}")
    return request


def requests_by_argument(names: Sequence[str], dynamic_shapes: Any, parameters: Mapping[str, Any]) -> list[Any]:
    """Splits `dynamic_shapes` into one part for each of the arguments in `names`."""
    if dynamic_shapes is None:
        return [None] * len(names)
    if isinstance(dynamic_shapes, Mapping) and all(isinstance(key, str) for key in dynamic_shapes):
        requests = dict(dynamic_shapes)
        for name, p in parameters.items():  # torch.export's form has one entry for all of *args, and for **kwargs.
            if p.kind == p.VAR_POSITIONAL and name in requests:
                requests |= {f"{name}_{index}": part for index, part in enumerate(requests.pop(name))}
            elif p.kind == p.VAR_KEYWORD and name in requests:
                requests |= requests.pop(name)
        if unknown := [name for name, request in requests.items() if name not in names and request is not None]:
            raise ArgumentError(f"dynamic_shapes names {unknown[0]!r}, and the inputs are {', '.join(names)}")
        return [requests.get(name) for name in names]
    requests_in_order = list(dynamic_shapes) if isinstance(dynamic_shapes, list | tuple) else [dynamic_shapes]
    if len(requests_in_order) != len(names) and requests_in_order and isinstance(requests_in_order[-1], list | tuple):
        requests_in_order += requests_in_order.pop()  # The last entry is for all of *args.
    if len(requests_in_order) != len(names):
        raise ArgumentError(f"dynamic_shapes must have one entry for each of the {len(names)} inputs")
    return requests_in_order


def lists_axes(request: Any) -> bool:
    """Whether a part of `dynamic_shapes` is a dict of axes, and not of names."""
    return isinstance(request, Mapping) and bool(request) and all(isinstance(key, int) for key in request)


def axis_requests(name: str, rank: int, request: Any) -> dict[int, Any]:
    """Normalises one input's entry of `dynamic_shapes` to {axis: size}. It may also be a list with a size per axis."""
    if request is None:
        return {}
    if isinstance(request, list | tuple):
        if len(request) != rank:
            raise ArgumentError(f"{name!r} has {rank} axes, and the shape that is given for it has {len(request)}")
        request = dict(enumerate(request))
    if not isinstance(request, Mapping):
        raise ArgumentError(f"dynamic_shapes for {name!r} must be like {{0: 'batch'}}, or list its {rank} axes")
    for axis in request:
        if not isinstance(axis, int) or not -rank <= axis < rank:
            raise ArgumentError(f"dynamic_shapes names axis {axis!r} of {name!r}, which has {rank} axes")
    return {axis % rank: size for axis, size in request.items()}


def apply_dynamic_axes(name: str, shape: Shape, request: Any) -> Shape:
    """Returns the input's shape with the sizes that its entry of `dynamic_shapes` asks for."""
    sizes = axis_requests(name, len(shape), request)
    return tuple(requested_size(sizes.get(axis), size) for axis, size in enumerate(shape))


def requested_size(size: Any, current: Dim) -> Dim:
    """Interprets one size in `dynamic_shapes`: None keeps the `current` size, and -1 means dynamic and unnamed."""
    if size is None or "STATIC" in str(getattr(size, "type", "")):
        return current
    if size == -1:
        return None
    if isinstance(size, int | str):
        if isinstance(size, bool) or not size or (isinstance(size, int) and size < 0):
            raise ArgumentError(f"a size in dynamic_shapes is a name, a positive number or -1, not {size!r}")
        return size
    return getattr(size, "__name__", None)  # torch.export.Dim has a name, and its AUTO and DYNAMIC have none.


def name_axes(shapes: Mapping[str, _Shape]) -> dict[str, _Shape]:
    """Gives each unnamed dynamic axis a name of its own: onnxruntime takes equal names for equal sizes."""
    unnamed = [(name, axis) for name, shape in shapes.items() for axis, n in enumerate(shape or ()) if n is None]
    has_one_batch_axis = sum(axis == 0 for _, axis in unnamed) == 1

    def axis_name(name: str, axis: int) -> str:
        if axis:
            return f"{name}_dim{axis}"
        return "batch" if has_one_batch_axis else f"{name}_batch"

    wanted = [axis_name(name, axis) for name, axis in unnamed]
    taken = [size for shape in shapes.values() for size in shape or () if isinstance(size, str)]
    labels = iter(distinct_names(wanted, taken))
    return {name: shape and tuple(next(labels) if n is None else n for n in shape) for name, shape in shapes.items()}


def as_names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def position_of(name: str, names: Sequence[str], role: str) -> int:
    """Returns the index of a name that the user gave, which may end in `:0` as TensorFlow's tensor names do."""
    for spelling in (name, name.removesuffix(":0")):
        if spelling in names:
            return names.index(spelling)
    raise ArgumentError(f"the model has no {role} {name!r}; it has {list(names)}")
