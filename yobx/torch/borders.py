"""The names and shapes of a program's inputs and outputs."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import TreeSpec

from yobx._errors import ConversionError
from yobx._signatures import distinct_names, key_name, name_axes, request_at
from yobx._text import printable
from yobx.builder.protocol import Dim
from yobx.parity import Port
from yobx.torch.arguments import Arguments, Axis, Leaf, add_axes, requests_by_argument
from yobx.torch.graphs import user_inputs
from yobx.torch.tensors import dtype_of, static_shape


def paths_in(spec: TreeSpec) -> Iterator[list[Any]]:
    """For each leaf, the keys and positions that lead to it."""
    if spec.is_leaf():
        yield []
        return
    for key, child in zip(keys_of(spec), spec.children(), strict=True):
        yield from ([key, *path] for path in paths_in(child))


def keys_of(spec: TreeSpec) -> Sequence[Any]:
    """The name of each child, or else its position."""
    context, count = spec.context, spec.num_children
    # A dict's context lists its keys, a named tuple's is its class, and a dataclass's starts with its fields.
    lists = [context, getattr(context, "_fields", None), *(context if isinstance(context, list) else ())]
    keys = next(
        (x for x in lists if isinstance(x, list | tuple) and len(x) == count and all(isinstance(k, str) for k in x)),
        None,
    )
    return keys or range(count)


def argument_names(program: ExportedProgram) -> list[str]:
    positional, keywords = program.call_spec.in_spec.children()
    names = program.module_call_graph[0].signature.forward_arg_names
    return names or [*(f"args_{index}" for index in range(positional.num_children)), *keywords.context]


def output_names(program: ExportedProgram, results: Sequence[Any]) -> list[str]:
    """One for each result but None."""
    pairs = [(path, y) for path, y in zip(paths_in(program.call_spec.out_spec), results, strict=True) if y is not None]
    names = [key_name(path) or f"output_{index}" for index, (path, _) in enumerate(pairs)]
    for name, (_, result) in zip(names, pairs, strict=True):
        if not isinstance(result, torch.fx.Node | bool | int | float):
            raise ConversionError(f"output {name!r} is a {type(result).__name__}, and not a tensor or a number")
    if not names:
        raise ConversionError("the model returns no tensor, so there is nothing to convert")
    return names


def declared_arguments(program: ExportedProgram, dynamic_shapes: Any) -> Arguments:
    """Those of a program that the user exported. `dynamic_shapes` can only name its axes."""
    specs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    paths, inferred = list(paths_in(program.call_spec.in_spec)), user_inputs(program)
    examples = torch.utils._pytree.tree_leaves(program.example_inputs) if program.example_inputs else []
    positional, keywords = program.call_spec.in_spec.children()
    requests = dict(
        zip(
            [*range(positional.num_children), *keywords.context],
            requests_by_argument(argument_names(program), dynamic_shapes, {}),
            strict=True,
        )
    )
    leaves = []
    for position, (spec, path, like) in enumerate(zip(specs, paths, inferred, strict=True)):
        leaf = Leaf(
            key_name(path[2:]) or spec.name, like if isinstance(like, torch.SymInt) else getattr(spec, "value", None)
        )
        if isinstance(like, torch.SymInt):
            leaf.value = torch.tensor(like.node.hint or 2)
        elif isinstance(like, torch.Tensor):
            given = examples[position] if len(examples) == len(specs) else None
            sizes = [size if isinstance(size, int) else size.node.hint or 2 for size in like.shape]
            leaf.value = (
                given.detach().clone() if isinstance(given, torch.Tensor) else torch.ones(sizes, dtype=like.dtype)
            )
            leaf.is_plain = not isinstance(given, torch.Tensor) or (
                given.is_contiguous() and not given.storage_offset()
            )
            add_axes(leaf, request_at(requests[path[1]], path[2:]), position)
            for index, size in enumerate(static_shape(like)):
                if size is None:
                    leaf.axes[index] = _declared_axis(program, like.shape[index], leaf.axes.get(index))
        leaves.append(leaf)
    return Arguments(leaves, program.call_spec.in_spec)


def _declared_axis(program: ExportedProgram, size: Any, asked: Axis | None) -> Axis:
    expression, name = size.node.expr, asked.name if asked else None
    symbol = min(expression.free_symbols, key=str)
    if len(expression.free_symbols) > 1 or not expression.is_polynomial() or expression.as_poly().degree() > 1:
        return Axis(name, expression)
    bounds, (scale, offset) = program.range_constraints.get(symbol), map(int, expression.as_poly().all_coeffs())
    # A lower bound of 2 is export's default, and the program accepts less.
    low = int(bounds.lower) if bounds is not None and bounds.lower > 2 else 0
    return Axis(
        name, symbol, low, int(bounds.upper) if bounds is not None and bounds.upper < 2**62 else None, scale, offset
    )


def settle_axes(leaves: Sequence[Leaf], inferred: Sequence[Any]) -> list[str]:
    """Takes out the axes that export froze, and returns a warning for each. Unnamed axes that it tied become one."""
    pairs = [(leaf, like) for leaf, like in zip(leaves, inferred, strict=True) if leaf.axes]
    frozen = {
        axis.variable for leaf, like in pairs for i, axis in leaf.axes.items() if static_shape(like)[i] is not None
    }
    first: dict[Hashable, Axis] = {}
    for leaf, like in pairs:
        for index, axis in leaf.axes.items():
            if axis.variable not in frozen and (
                not first.setdefault(like.shape[index].node.expr, axis).name and axis.name
            ):
                first[like.shape[index].node.expr] = axis
    warnings = []
    for leaf, like in pairs:
        for index, axis in list(leaf.axes.items()):
            if axis.variable not in frozen:
                leaf.axes[index] = axis if axis.name else first[like.shape[index].node.expr]
                continue
            del leaf.axes[index]
            label = f"xis {index} of {leaf.name!r}{f' ({printable(axis.name)})' if axis.name else ''}"
            cause = f"did not stay dynamic: torch.export fixed it at {leaf.value.shape[index]}"
            advice = "A Python int is made of it somewhere, as by len(), range(), a window, linspace or one_hot."
            if axis.is_required:
                raise ConversionError(f"a{label} {cause}. {advice}")
            warnings.append(f"A{label} {cause}, and so does the file. {advice}")
    return warnings


def input_ports(leaves: Sequence[Leaf]) -> list[Port]:
    """One for each tensor."""
    tensors = [leaf for leaf in leaves if isinstance(leaf.value, torch.Tensor)]
    names = distinct_names([leaf.name for leaf in tensors])
    places: dict[Axis, tuple[str, int]] = {}
    shapes: dict[str, tuple[Dim, ...]] = {}
    for name, leaf in zip(names, tensors, strict=True):
        is_first = {i: places.setdefault(axis, (name, i)) == (name, i) for i, axis in leaf.axes.items()}
        shapes[name] = tuple(leaf.axes[i].name if is_first.get(i) else size for i, size in enumerate(leaf.value.shape))
    named = name_axes(shapes)
    labels = {axis: named[name][index] for axis, (name, index) in places.items()}
    return [
        Port(
            name,
            dtype_of(x.value),
            (
                *(labels[x.axes[i]] if i in x.axes else size for i, size in enumerate(x.value.shape)),
                *[2] * x.value.is_complex(),
            ),
        )
        for name, x in zip(names, tensors, strict=True)
    ]
