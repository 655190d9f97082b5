"""Chooses the graph to convert, names its inputs and outputs, and cuts it at the tensors that the user names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from yobx._errors import ArgumentError
from yobx.builder.protocol import Shape
from yobx.frontend import Port
from yobx.frontend.port_names import apply_dynamic_axes, as_names, distinct_names, name_axes
from yobx.tflite.graph import Graph, Model, Op, SignatureDef, Tensor
from yobx.tflite.loading.state import writers_for

DEFAULT_SIGNATURE = "serving_default"
_SETUP = ("CALL_ONCE", "HASHTABLE_IMPORT")


@dataclass(frozen=True)
class EntryPoint:
    """A graph, whose inputs and outputs are in the order of LiteRT's `get_input_details` and `get_output_details`."""

    graph: Graph
    input_names: list[str]
    output_names: list[str]

    def tensor(self, name: str, role: str) -> Tensor:
        """Returns the tensor that the user means. It goes by its name in the signature, its own, or its op's path."""
        graph = self.graph
        tensors = {op.path: op.outputs[0] for op in reversed(graph.ops) if op.outputs}
        tensors |= {tensor.name: tensor for tensor in graph.tensors}
        ports = {"input": (self.input_names, graph.inputs), "output": (self.output_names, graph.outputs)}
        tensors |= dict(zip(*ports[role], strict=True))
        for spelling in (name, name.removesuffix(":0"), f"{name}:0"):
            if spelling in tensors:
                return tensors[spelling]
        raise ArgumentError(
            f"the model has no tensor {name!r}; its {role}s are {ports[role][0]}, and `yobx inspect --tensors` lists"
            " the others"
        )


def choose_entry_point(model: Model, signature: str | None) -> EntryPoint:
    chosen = _choose_signature(model.signatures, signature) or SignatureDef(0, {}, [])
    graph, unused = model.graphs[chosen.graph_index], list(chosen.output_names)

    def output_name(tensor: Tensor) -> str:
        """One tensor may be several outputs, each with a name of its own."""
        position = next((i for i, (named, _) in enumerate(unused) if named is tensor), None)
        return tensor.name if position is None else unused.pop(position)[1] or tensor.name

    return _named(graph, [chosen.input_names.get(x) or x.name for x in graph.inputs], map(output_name, graph.outputs))


def _choose_signature(signatures: Mapping[str, SignatureDef], name: str | None) -> SignatureDef | None:
    if name is None and len(signatures) < 2:
        return next(iter(signatures.values()), None)
    if (chosen := signatures.get(DEFAULT_SIGNATURE if name is None else name)) is not None:
        return chosen
    if name is not None:
        raise ArgumentError(f"the model has no signature {name!r}; it has {list(signatures)}")
    error = ArgumentError(f"the model has several signatures, so choose one of {list(signatures)}")
    raise error.with_remedy(signature=next(iter(signatures)))


def _named(graph: Graph, input_names: list[str], output_names: Iterable[str]) -> EntryPoint:
    names = distinct_names([*input_names, *output_names])
    return EntryPoint(graph, names[: len(input_names)], names[len(input_names) :])


def cut(model: Model, entry: EntryPoint, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> EntryPoint:
    """Returns the part of the graph between the named tensors. By default those are the graph's own."""
    if inputs is None and outputs is None:
        return entry
    graph, names = entry.graph, list(entry.output_names if outputs is None else outputs)
    fed = {entry.tensor(name, "input"): name for name in inputs or ()}
    results = [entry.tensor(name, "output") for name in names]
    ops = _ops_between(model, graph, fed.keys(), results)
    if torn := next((op for op in ops if not fed.keys().isdisjoint(op.outputs)), None):
        raise ArgumentError(f"the op {torn.path!r} has several results, so feed all of them or none")
    needed = {*results, *(tensor for op in ops for tensor in op.operands)} - fed.keys()
    own = {tensor: name for tensor, name in zip(graph.inputs, entry.input_names, strict=True) if tensor in needed}
    if inputs is not None and own:
        raise ArgumentError(f"the outputs also need the inputs {list(own.values())}")
    fed = own if inputs is None else fed
    if constants := [name for tensor, name in fed.items() if tensor.constant is not None]:
        raise ArgumentError(f"{constants[0]!r} is a constant, and cannot be an input")
    return _named(Graph(list(fed), results, ops), list(fed.values()), names)


def _ops_between(model: Model, graph: Graph, fed: Collection[Tensor], results: list[Tensor]) -> list[Op]:
    """Returns the ops that the results depend on, in this call or, through the state, in a later one."""
    producers, writers = defaultdict[Tensor, list[Op]](list), writers_for(model, graph)
    for op in graph.ops:
        for tensor in op.results:
            producers[tensor] += [] if tensor in fed else [op]
    waiting = [op for op in graph.ops if op.type in _SETUP] + [op for tensor in results for op in producers[tensor]]
    kept = set[Op]()
    while waiting:
        if (op := waiting.pop()) not in kept:
            kept.add(op)
            waiting += [*writers(op), *(producer for tensor in op.operands for producer in producers[tensor])]
    return [op for op in graph.ops if op in kept]


def names_in(inputs: Any) -> list[str] | None:
    """Returns the argument `inputs` of `to_onnx` as names of tensors, or None if it holds examples or specs instead."""
    if inputs is None or not isinstance(inputs, str | list | tuple):
        return None
    names = as_names(inputs)
    return names if all(isinstance(name, str) for name in names) else None


def input_ports(entry: EntryPoint, examples: Any, dynamic_shapes: Any) -> list[Port]:
    """Returns the inputs. An example or a spec sets an input's sizes, and `dynamic_shapes` then changes them."""
    tensors, shapes = entry.graph.inputs, dict[str, Shape]()
    given, requests = _per_input(entry, examples, "inputs"), _per_input(entry, dynamic_shapes, "dynamic_shapes")
    for name, tensor, example, request in zip(entry.input_names, tensors, given, requests, strict=True):
        shape = tensor.declared_shape if example is None else (*_shape_of(name, example), *[2] * tensor.is_complex)
        if not shape and isinstance(request, list | tuple):  # A file does not tell a scalar from an unknown rank.
            shape = (None,) * len(request)
        shapes[name] = apply_dynamic_axes(name, shape, request)
    return [Port(name, x.dtype, shape) for x, (name, shape) in zip(tensors, name_axes(shapes).items(), strict=True)]


def _shape_of(name: str, example: Any) -> Shape:
    if not hasattr(example, "shape"):
        raise ArgumentError(f"the input {name!r} needs a name, an array or a spec, and not a {type(example).__name__}")
    return tuple(None if size is None else int(size) for size in example.shape)


def _per_input(entry: EntryPoint, given: Any, argument: str) -> list[Any]:
    """Returns an item for each input, from a list in their order or a dict by their names."""
    tensors = entry.graph.inputs
    if given is None:
        return [None] * len(tensors)
    if isinstance(given, Mapping) and all(isinstance(name, str) for name in given):
        by_tensor = {entry.tensor(name, "input"): item for name, item in given.items()}
        if by_tensor.keys() <= set(tensors):
            return [by_tensor.get(tensor) for tensor in tensors]
    elif len(items := list(given) if isinstance(given, list | tuple) else [given]) == len(tensors):
        return items
    raise ArgumentError(
        f"{argument} needs an entry for each of the inputs {entry.input_names}, or a dict by those names"
    )
