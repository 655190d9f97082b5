"""The names and shapes of a program's inputs and outputs."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.builder.protocol import Dim
from yobx.frontend.port_names import distinct_names, key_name, name_axes, request_at, requests_by_argument
from yobx.frontend.signature import Port
from yobx.torch.analysis.graphs import user_inputs
from yobx.torch.analysis.tensors import dtype_of, static_shape
from yobx.torch.internals.pytree import TreeSpec, tree_leaves
from yobx.torch.tracing.arguments import Arguments, Axis, Leaf, add_axes
from yobx.torch.tracing.containers import PRESENT


def paths_in(spec: TreeSpec) -> Iterator[list[Any]]:
    """Yields, for each leaf, the keys and positions that lead to it."""
    if spec.is_leaf():
        yield []
        return
    for key, child in zip(keys_of(spec), spec.children(), strict=True):
        yield from ([key, *path] for path in paths_in(child))


def keys_of(spec: TreeSpec) -> Sequence[Any]:
    """Returns the names of a container's children, or their positions if they have no names."""
    context, count = spec.context, spec.num_children
    # A dict's context lists its keys, a named tuple's is its class, and a dataclass's starts with its fields.
    candidates = [context, getattr(context, "_fields", None), *(context if isinstance(context, list) else ())]
    for keys in candidates:
        if isinstance(keys, list | tuple) and len(keys) == count and all(isinstance(key, str) for key in keys):
            return keys
    return range(count)


def program_argument_names(program: ExportedProgram) -> list[str]:
    positional, keywords = program.call_spec.in_spec.children()
    names = program.module_call_graph[0].signature.forward_arg_names
    return names or [*(f"args_{index}" for index in range(positional.num_children)), *keywords.context]


def output_names(program: ExportedProgram, results: Sequence[Any]) -> list[str]:
    """Names each result that is not None, after its dict keys or field names, or else after its position."""
    pairs = [(path, y) for path, y in zip(paths_in(program.call_spec.out_spec), results, strict=True) if y is not None]
    names = [_result_name(path) or f"output_{index}" for index, (path, _) in enumerate(pairs)]
    for name, (_, result) in zip(names, pairs, strict=True):
        if not isinstance(result, torch.fx.Node | bool | int | float):
            raise ConversionError(f"output {name!r} is a {type(result).__name__}, and not a tensor or a number")
    if not names:
        raise ConversionError("the model returns no tensor, so there is nothing to convert")
    return names


def _result_name(path: Sequence[Any]) -> str:
    """Returns the name that a result has by its keys. A cache's tensor has the same one wherever the cache is."""
    return key_name(path[-1:] if path and str(path[-1]).startswith(PRESENT) else path)


def declared_arguments(program: ExportedProgram, dynamic_shapes: Any) -> Arguments:
    """Reads the arguments of a program that the user exported. `dynamic_shapes` can only name their axes."""
    specs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    paths, inferred = list(paths_in(program.call_spec.in_spec)), user_inputs(program)
    examples = tree_leaves(program.example_inputs) if program.example_inputs else []
    positional, keywords = program.call_spec.in_spec.children()
    keys = [*range(positional.num_children), *keywords.context]
    requests = dict(zip(keys, requests_by_argument(program_argument_names(program), dynamic_shapes, {}), strict=True))
    leaves = []
    for position, (spec, path, like) in enumerate(zip(specs, paths, inferred, strict=True)):
        _, key, *steps = path  # The first step chooses between args and kwargs.
        name = key_name(steps) or spec.name
        if isinstance(like, torch.SymInt):
            leaf = Leaf(name, torch.tensor(like.node.hint or 2))
        elif isinstance(like, torch.Tensor):
            leaf = _tensor_leaf(name, like, examples[position] if len(examples) == len(specs) else None)
            add_axes(leaf, request_at(requests[key], steps), position)
            for index, size in enumerate(static_shape(like)):
                if size is None:
                    leaf.axes[index] = _declared_axis(program, like.shape[index], leaf.axes.get(index))
        else:
            leaf = Leaf(name, getattr(spec, "value", None))
        leaves.append(leaf)
    return Arguments(leaves, program.call_spec.in_spec)


def _tensor_leaf(name: str, inferred: torch.Tensor, example: Any) -> Leaf:
    """Makes a leaf from the program's own example. If the program has none, the leaf is a tensor of ones."""
    if isinstance(example, torch.Tensor):
        return Leaf(name, example.detach().clone(), is_plain=example.is_contiguous() and not example.storage_offset())
    sizes = [size if isinstance(size, int) else size.node.hint or 2 for size in inferred.shape]
    return Leaf(name, torch.ones(sizes, dtype=inferred.dtype))


def _declared_axis(program: ExportedProgram, size: Any, requested: Axis | None) -> Axis:
    """Describes a symbolic size of the program. A size that is not linear in one symbol is a variable of its own."""
    expression = size.node.expr
    name = requested.name if requested else None
    symbol = min(expression.free_symbols, key=str)
    if len(expression.free_symbols) > 1 or not expression.is_polynomial() or expression.as_poly().degree() > 1:
        return Axis(name, expression)
    scale, offset = map(int, expression.as_poly().all_coeffs())
    bounds = program.range_constraints.get(symbol)
    # A lower bound of 2 is export's default, and the program accepts less.
    low = int(bounds.lower) if bounds is not None and bounds.lower > 2 else 0
    high = int(bounds.upper) if bounds is not None and bounds.upper < 2**62 else None
    return Axis(name, symbol, low, high, scale, offset)


def frozen_variables(leaves: Sequence[Leaf], inferred: Sequence[Any]) -> set[Hashable]:
    """Returns the variables of the dynamic axes that export made static. `inferred` is the trace's `user_inputs`."""
    return {
        axis.variable
        for leaf, like in zip(leaves, inferred, strict=True)
        for index, axis in leaf.axes.items()
        if static_shape(like)[index] is not None
    }


def reconcile_axes(leaves: Sequence[Leaf], inferred: Sequence[Any]) -> list[str]:
    """Updates the leaves' dynamic axes to match the trace, whose `user_inputs` are `inferred`. Returns warnings.

    An axis that export made static is removed with a warning, or raises if it is required. An unnamed axis is merged
    with the axes that export found equal to it.
    """
    pairs = [(leaf, like) for leaf, like in zip(leaves, inferred, strict=True) if leaf.axes]
    frozen = frozen_variables(leaves, inferred)
    # For each size in the trace: the first named axis that has this size, or else the first axis.
    first: dict[Hashable, Axis] = {}
    for leaf, like in pairs:
        for index, axis in leaf.axes.items():
            if axis.variable not in frozen:
                size = like.shape[index].node.expr
                if size not in first or (axis.name and not first[size].name):
                    first[size] = axis
    warnings = []
    for leaf, like in pairs:
        for index, axis in list(leaf.axes.items()):
            if axis.variable not in frozen:
                leaf.axes[index] = axis if axis.name else first[like.shape[index].node.expr]
                continue
            del leaf.axes[index]
            label = f"{index} of {leaf.name!r}" + (f" ({printable(axis.name)})" if axis.name else "")
            cause = f"did not stay dynamic: torch.export fixed it at {leaf.value.shape[index]}"
            advice = "A Python int is made of it somewhere, as by len(), range(), a window, linspace or one_hot."
            if axis.is_required:
                raise ConversionError(f"axis {label} {cause}. {advice}")
            warnings.append(f"Axis {label} {cause}, and so does the file. {advice}")
    return warnings


def input_ports(leaves: Sequence[Leaf]) -> list[Port]:
    """Returns an ONNX input for each leaf that is a tensor. Every dynamic axis gets a name."""
    tensors = [leaf for leaf in leaves if isinstance(leaf.value, torch.Tensor)]
    names = distinct_names([leaf.name for leaf in tensors])
    # An axis that several inputs share is named at its first place, and its other places copy that name.
    places: dict[Axis, tuple[str, int]] = {}
    shapes: dict[str, tuple[Dim, ...]] = {}
    for name, leaf in zip(names, tensors, strict=True):
        is_first = {i: places.setdefault(axis, (name, i)) == (name, i) for i, axis in leaf.axes.items()}
        shapes[name] = tuple(leaf.axes[i].name if is_first.get(i) else size for i, size in enumerate(leaf.value.shape))
    named = name_axes(shapes)
    labels = {axis: named[name][index] for axis, (name, index) in places.items()}
    ports = []
    for name, leaf in zip(names, tensors, strict=True):
        shape = [labels[leaf.axes[i]] if i in leaf.axes else size for i, size in enumerate(leaf.value.shape)]
        if leaf.value.is_complex():
            shape.append(2)
        ports.append(Port(name, dtype_of(leaf.value), tuple(shape)))
    return ports
