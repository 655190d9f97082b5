"""A source as a function of nested tensors, with what it knows of its own inputs and outputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, TypeAlias

import tensorflow as tf

from yobx._choice import position_of
from yobx._errors import ArgumentError
from yobx._signatures import key_name
from yobx.tensorflow.internals import argument_keywords, call_flat, flatten_with_paths

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)

#: Inputs by name, each with its spec if the user gave one.
Named: TypeAlias = Mapping[str, tf.TensorSpec | None]


@dataclass
class Source:
    #: Takes one argument per entry of `inputs`.
    call: Callable[..., Any]
    #: The entries that the source declares: nests of `tf.TensorSpec`.
    inputs: list[Any] | None = None
    #: A name for each entry, for tensors that have none.
    parameters: list[str] = field(default_factory=list)
    #: A name for each flattened output that no dict key names.
    output_names: list[str] | None = None
    #: The trace for `inputs`, where there is one already.
    concrete: Any = None
    #: Reorders or unwraps the user's entries so that they line up with `inputs`.
    align: Callable[[list[Any]], list[Any]] = list
    #: AutoGraph rewrites a plain function's control flow. It stops at Keras's code and at a `tf.function`.
    needs_autograph: bool = False
    #: False where the declared sizes are only those that the model was built with, and the user's may replace them.
    enforces_sizes: bool = True
    #: What to trace in its place if this cannot be traced.
    fallback: Source | None = None
    #: What to trace in its place if the user gives no inputs.
    guess: Source | None = None
    #: Whether nothing says that the inputs are floats, so that the traced graph must show it.
    assumes_floats: bool = False
    #: Runs the original on arrays, within a number of seconds, where `call` is only yobx's reading of it.
    original: Callable[[Sequence[Any], float | None], list[Any]] | None = None
    #: Whether the user's names for inputs and outputs have been applied already.
    is_cut: bool = False
    #: Gives `Place.numbered_layers`, once tracing has built them all.
    numbered_layers: Callable[[], frozenset[str]] = frozenset
    #: What must live as long as `call` does.
    owners: Any = None
    warnings: list[str] = field(default_factory=list)


def with_input_order(source: Source, wanted: Sequence[str]) -> Source:
    specs = source.inputs or []
    names = [
        spec_name(spec) or name for spec, name in zip_longest(specs, source.parameters[: len(specs)], fillvalue="")
    ]
    order = [position_of(name, names, "input") for name in wanted]
    if sorted(order) != list(range(len(names))):
        raise ArgumentError(f"the model needs each of the inputs {names} once: only a graph file can be cut")
    names = [names[i] for i in order]
    return replace(
        source,
        call=lambda *xs: source.call(*(xs[order.index(i)] for i in range(len(xs)))),
        inputs=[specs[i] for i in order],
        parameters=names,
        concrete=None,
        align=lambda xs: by_name(xs, names),
    )


def with_outputs(source: Source, names: Sequence[str], wanted: Sequence[str]) -> Source:
    """`names` are those of all its outputs."""
    positions = [position_of(name, names, "output") for name in wanted]

    def call(*arguments: Any) -> list[Any]:
        results = [y for y in tf.nest.flatten(source.call(*arguments), expand_composites=True) if y is not None]
        return [results[position] for position in positions]

    return replace(source, call=call, output_names=[names[i] for i in positions], concrete=None)


def function_source(source: Any) -> Source:
    if isinstance(source, tf.types.experimental.ConcreteFunction):
        return concrete_source(source)
    if getattr(source, "signatures", None):  # What `tf.saved_model.load` returns.
        return signature_source(source, choose_signature(list(source.signatures), None))
    if not callable(source) or isinstance(source, type):
        raise ArgumentError(f"cannot convert a {type(source).__name__}: give a function, a Keras model or a path")
    function = source
    if isinstance(source, tf.Module) and isinstance(source.__call__, tf.types.experimental.PolymorphicFunction):
        function = source.__call__
    if len(traces := getattr(function, "concrete_functions", [])) == 1:  # A function of a loaded SavedModel.
        return concrete_source(traces[0])
    declared = getattr(function, "input_signature", None)
    parameters = positional_parameters(getattr(function, "python_function", function))
    if declared is None and parameters == [] and not takes_any_count(function):
        declared = []
    inputs, names = None if declared is None else list(declared), [p.name for p in parameters]
    is_plain = not isinstance(function, tf.types.experimental.PolymorphicFunction)
    return Source(function, inputs, names, needs_autograph=is_plain)


def concrete_source(function: Any) -> Source:
    """Its entries are its flattened tensor inputs: Python arguments were fixed when it was traced."""
    tensors = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    leaves = [(p, x) for p, x in flatten_with_paths(function.structured_input_signature) if isinstance(x, tf.TypeSpec)]
    names = [tensor.op.name for tensor in tensors]
    if len(leaves) == len(tensors):
        names = [_traced_name(path, spec) or name for (path, spec), name in zip(leaves, names, strict=True)]
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, name) for tensor, name in zip(tensors, names, strict=True)]
    return Source(lambda *xs: call_flat(function, xs), specs, concrete=function, align=lambda xs: by_name(xs, names))


def _traced_name(path: tuple[Any, ...], spec: Any) -> str | None:
    """The name that the user gave, or else the dict key. Tracing makes up "argument_key" for the latter."""
    name = getattr(spec, "name", None)
    is_made_up = not name or (len(path) > 2 and name.endswith("_".join(map(str, ("", *path[2:])))))
    return (is_made_up and key_name(path[2:])) or name


def choose_signature(names: Sequence[str], wanted: str | None) -> str:
    names = sorted(name for name in names if not name.startswith("__saved_model_"))
    if wanted in names or (wanted is None and (len(names) == 1 or "serving_default" in names)):
        return wanted or (names[0] if len(names) == 1 else "serving_default")
    if not names:
        raise ArgumentError("the SavedModel has no signature: save it with `signatures=`, or with `model.export()`")
    problem = "has no default signature" if wanted is None else f"has no signature {wanted!r}"
    raise ArgumentError(f"the SavedModel {problem}; choose one of {names} with signature= or --signature")


def signature_source(loaded: Any, name: str) -> Source:
    """A signature's inputs and outputs are sorted by name. The call that it wraps still has the model's own order."""
    function = loaded.signatures[name]
    flat = concrete_source(function)
    specs = flat.inputs or []
    if len(keywords := argument_keywords(function)) == len(specs):
        specs = [tf.TensorSpec.from_spec(spec, keyword) for spec, keyword in zip(specs, keywords, strict=True)]
    calls = [op for op in function.graph.get_operations() if op.type.endswith("PartitionedCall")]
    places = {tensor.name: i for i, tensor in enumerate(calls[0].inputs)} if len(calls) == 1 else {}
    order = sorted(range(len(specs)), key=lambda i: places.get(function.inputs[i].name, len(places)))
    keys = sorted(function.structured_outputs)
    if len(keys) == len(function.outputs):
        positions = {key: _position_in_call(y) for key, y in zip(keys, function.outputs, strict=True)}
        keys.sort(key=positions.__getitem__)

    def call(*xs: tf.Tensor) -> list[tf.Tensor]:
        # Through `loaded`, which owns the variables and must outlive this function.
        results = call_flat(loaded.signatures[name], [xs[order.index(i)] for i in range(len(xs))])
        return [results[key] for key in keys]

    names = [specs[i].name for i in order]
    return Source(call, [specs[i] for i in order], output_names=keys, align=lambda xs: by_name(xs, names))


def _position_in_call(tensor: tf.Tensor) -> int:
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor.value_index if tensor.op.type.endswith("PartitionedCall") else 0


def by_name(entries: list[Any], names: list[str]) -> list[Any]:
    """The flattened entries, in the order of `names` if they carry just those names."""
    leaves = flatten_with_paths(entries)
    if len(leaves) > len(names):  # Python arguments that a trace has fixed.
        leaves = [(path, x) for path, x in leaves if hasattr(x, "shape")]
    for labels in ([key_name(path) for path, _ in leaves], [spec_name(x) or "" for _, x in leaves]):
        labels = [label if label in names else label.removesuffix(":0") for label in labels]
        if len(labels) == len(names) == len(set(names)) and set(labels) == set(names):
            return [leaves[labels.index(name)][1] for name in names]
    return [x for _, x in leaves]


def spec_name(leaf: Any) -> str | None:
    """The name that a `tf.TensorSpec` or a Keras input carries."""
    return None if tf.is_tensor(leaf) and hasattr(leaf, "numpy") else getattr(leaf, "name", None)


def positional_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [p for p in _all_parameters(function).values() if p.kind in _POSITIONAL]


def takes_any_count(function: Callable[..., Any]) -> bool:
    return any(p.kind == p.VAR_POSITIONAL for p in _all_parameters(function).values())


def _all_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # A built-in has no signature.
        return {"args": inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)}
