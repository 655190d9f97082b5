"""`Source`, the common form of everything that can be traced, and its constructors for functions and signatures."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, TypeAlias

import tensorflow as tf

from yobx._errors import ArgumentError
from yobx.frontend.port_names import key_name, position_of
from yobx.tensorflow.internals import argument_keywords, call_flat, flatten_with_paths

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)

#: Inputs by name, each with its spec if the user gave one.
NamedInputs: TypeAlias = Mapping[str, tf.TensorSpec | None]


@dataclass
class Source:
    """A function of nested tensors, with what is known of its inputs and outputs.

    An entry is one positional argument of the function, and may be a nest of tensors.
    """

    #: The function, which takes one argument for each entry of `inputs`.
    call: Callable[..., Any]
    #: The entries that the source declares, as nests of `tf.TensorSpec`, or None if it declares none.
    inputs: list[Any] | None = None
    #: A name for each entry, for tensors that have none.
    parameters: list[str] = field(default_factory=list)
    #: A name for each flattened output that no dict key names.
    output_names: list[str] | None = None
    #: The concrete function for `inputs`, if the source has been traced already.
    concrete: Any = None
    #: Reorders or unwraps the user's entries so that they line up with `inputs`.
    align: Callable[[list[Any]], list[Any]] = list
    #: Whether AutoGraph must rewrite Python control flow. It does not enter Keras's code or a `tf.function`.
    needs_autograph: bool = False
    #: False where the declared sizes are only those that the model was built with, and the user's may replace them.
    enforces_sizes: bool = True
    #: The source to trace instead if tracing this one fails.
    fallback: Source | None = None
    #: The source to trace instead if the user gives no inputs.
    guess: Source | None = None
    #: True where the inputs' float dtypes are a guess, which the traced graph must confirm.
    assumes_floats: bool = False
    #: Runs the stored graph on arrays, with a time limit in seconds. It is set where `call` is only yobx's replay of
    #: that graph.
    original: Callable[[Sequence[Any], float | None], list[Any]] | None = None
    #: Whether the source is a graph that has been cut at the user's inputs and outputs already.
    is_cut: bool = False
    #: Returns `Place.numbered_layers`. It is called after tracing, which may build more layers.
    numbered_layers: Callable[[], frozenset[str]] = frozenset
    #: The Keras model or layer that `call` runs, if it runs one.
    layer: Any = None
    #: Objects that must stay alive as long as `call` does, such as the owner of its variables.
    owners: Any = None
    warnings: list[str] = field(default_factory=list)


def named_inputs(inputs: Any) -> NamedInputs | None:
    """Returns the inputs of a stored model by name, if the user gave names, or specs that have names."""
    if isinstance(inputs, Mapping) and all(isinstance(spec, tf.TensorSpec | None) for spec in inputs.values()):
        return inputs
    entries = inputs if isinstance(inputs, list | tuple) else [inputs]
    if all(isinstance(entry, str) for entry in entries):
        return dict.fromkeys(entries)
    has_names = all(isinstance(entry, tf.TensorSpec) and entry.name for entry in entries)
    return {spec.name: spec for spec in entries} if has_names else None


def with_input_order(source: Source, wanted: Sequence[str]) -> Source:
    """Returns the source with its inputs in the order of the names `wanted`, which must name each one once."""
    specs = source.inputs or []
    names = [
        spec_name(spec) or name for spec, name in zip_longest(specs, source.parameters[: len(specs)], fillvalue="")
    ]
    order = [position_of(name, names, "input") for name in wanted]
    if sorted(order) != list(range(len(names))):
        error = ArgumentError(
            f"the model needs each of the inputs {names} once: only a graph or a SavedModel can be cut"
        )
        raise error.with_remedy(inputs=names)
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
    """Returns the source with only the outputs `wanted`, in that order. `names` are the names of all its outputs."""
    positions = [position_of(name, names, "output") for name in wanted]

    def call(*arguments: Any) -> list[Any]:
        results = [y for y in tf.nest.flatten(source.call(*arguments), expand_composites=True) if y is not None]
        return [results[position] for position in positions]

    return replace(source, call=call, output_names=[names[i] for i in positions], concrete=None)


def is_keras_class(kind: type) -> bool:
    """Whether a class derives from Keras's `Layer`. It compares names, so that it recognises tf-keras too."""
    return any(base.__name__ == "Layer" and "keras" in base.__module__ for base in kind.__mro__)


def function_source(source: Any) -> Source:
    """Wraps a Python function, a `tf.function`, a concrete function, a `tf.Module` or a loaded SavedModel."""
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
    inputs = None if declared is None else list(declared)
    names = [p.name for p in parameters]
    is_plain = not isinstance(function, tf.types.experimental.PolymorphicFunction)
    return Source(function, inputs, names, needs_autograph=is_plain)


def concrete_source(function: Any) -> Source:
    """Wraps a concrete function. The entries are its flattened tensor inputs, since tracing fixed the others."""
    tensors = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    leaves = [(p, x) for p, x in flatten_with_paths(function.structured_input_signature) if isinstance(x, tf.TypeSpec)]
    names = [tensor.op.name for tensor in tensors]
    if len(leaves) == len(tensors):
        names = [_traced_name(path, spec) or name for (path, spec), name in zip(leaves, names, strict=True)]
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, name) for tensor, name in zip(tensors, names, strict=True)]
    return Source(lambda *xs: call_flat(function, xs), specs, concrete=function, align=lambda xs: by_name(xs, names))


def _traced_name(path: tuple[Any, ...], spec: Any) -> str | None:
    """Returns the name that the user gave a spec, or else its dict key, where tracing made up "argument_key"."""
    name = getattr(spec, "name", None)
    is_made_up = not name or (len(path) > 2 and name.endswith("_".join(map(str, ("", *path[2:])))))
    return (is_made_up and key_name(path[2:])) or name


def choose_signature(names: Sequence[str], wanted: str | None) -> str:
    """Returns `wanted`, or the default signature if that is None. It raises with the choices if there is no match."""
    names = sorted(name for name in names if not name.startswith("__saved_model_"))
    if wanted in names or (wanted is None and (len(names) == 1 or "serving_default" in names)):
        return wanted or (names[0] if len(names) == 1 else "serving_default")
    if not names:
        raise ArgumentError("the SavedModel has no signature: save it with `signatures=`, or with `model.export()`")
    problem = "has no default signature" if wanted is None else f"has no signature {wanted!r}"
    error = ArgumentError(f"the SavedModel {problem}; choose one of {names} with signature= or --signature")
    raise error.with_remedy(signature=next(iter(difflib.get_close_matches(wanted or "predict", names)), names[0]))


def signature_source(loaded: Any, name: str) -> Source:
    """Wraps a signature of a loaded SavedModel, with its inputs and outputs in the model's own order.

    A signature sorts them by name, but the call inside it still has the original order.
    """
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
        # This closure must hold `loaded`, which owns the variables.
        results = call_flat(loaded.signatures[name], [xs[order.index(i)] for i in range(len(xs))])
        return [results[key] for key in keys]

    names = [specs[i].name for i in order]
    return Source(call, [specs[i] for i in order], output_names=keys, align=lambda xs: by_name(xs, names))


def _position_in_call(tensor: tf.Tensor) -> int:
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor.value_index if tensor.op.type.endswith("PartitionedCall") else 0


def by_name(entries: list[Any], names: list[str]) -> list[Any]:
    """Flattens the entries. If their dict keys or their specs' names are exactly `names`, they come in that order."""
    leaves = flatten_with_paths(entries)
    if len(leaves) > len(names):  # The extra leaves are Python arguments, which the trace has fixed.
        leaves = [(path, x) for path, x in leaves if hasattr(x, "shape")]
    for labels in ([key_name(path) for path, _ in leaves], [spec_name(x) or "" for _, x in leaves]):
        labels = [label if label in names else label.removesuffix(":0") for label in labels]
        if len(labels) == len(names) == len(set(names)) and set(labels) == set(names):
            return [leaves[labels.index(name)][1] for name in names]
    return [x for _, x in leaves]


def spec_name(leaf: Any) -> str | None:
    """Returns the name of a `tf.TensorSpec` or a Keras input, or None."""
    return None if tf.is_tensor(leaf) and hasattr(leaf, "numpy") else getattr(leaf, "name", None)


def positional_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [p for p in _all_parameters(function).values() if p.kind in _POSITIONAL]


def takes_any_count(function: Callable[..., Any]) -> bool:
    """Whether a function has a `*args` parameter."""
    return any(p.kind == p.VAR_POSITIONAL for p in _all_parameters(function).values())


def _all_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # A built-in has no signature.
        return {"args": inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)}
