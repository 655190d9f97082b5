"""A Keras model as a function of tensors, which changes none of the model's variables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.frontend.signature import Port
from yobx.keras.failures import ON_TENSORFLOW, with_plain_errors
from yobx.tensorflow.tracing.arguments import Composite, Input
from yobx.tensorflow.tracing.sources import Source
from yobx.tensorflow.tracing.tracer import named_results

#: The sizes to try, in order. Each pair is for an input's first axis and for its other axes.
_LIKELY_SIZES = ((2, 32), (2, 224), (2, 8), (2, 2), (32, 32), (2, 4096))


@dataclass
class FlatCall:
    """A call that takes the model's inputs, its state and its seeds, and returns its outputs and its next state."""

    source: Source
    #: The result of `resolve_arguments`.
    arguments: list[Any]
    #: The variables whose values the file takes and returns.
    state: Sequence[keras.Variable] = ()
    #: The variables of random generators, which each run of the file starts at a random value.
    seeds: Sequence[keras.Variable] = ()
    #: Each call fills in the next three fields. The variables are in the order in which the model first uses them.
    output_names: list[str] = field(default_factory=list)
    used: list[keras.Variable] = field(default_factory=list)
    assigned: list[keras.Variable] = field(default_factory=list)

    def __post_init__(self) -> None:
        leaves = [leaf for leaf in tf.nest.flatten(self.arguments) if isinstance(leaf, Input | Composite)]
        self.inputs = [_dense_input(leaf) for leaf in leaves]

    @property
    def ports(self) -> list[Port]:
        """The dtype and shape of each argument. All dynamic axes have names."""
        carried = [Port(x.path, np.dtype(x.dtype), tuple(x.shape)) for x in (*self.state, *self.seeds)]
        return [Port(x.name, np.dtype(x.dtype.as_numpy_dtype), x.shape) for x in self.inputs] + carried

    @property
    def weights(self) -> list[keras.Variable]:
        """The variables that are neither state nor seeds: the model's own, and any more that the last call used."""
        carried = {*map(id, self.state), *map(id, self.seeds)}
        variables = {id(variable): variable for variable in (*self.source.layer.variables, *self.used)}
        return [variable for key, variable in variables.items() if key not in carried]

    def nested(self, tensors: Iterable[Any]) -> list[Any]:
        """Returns the model's arguments, with a tensor for each input."""
        remaining = iter(tensors)
        return tf.nest.map_structure(lambda leaf: next(remaining) if isinstance(leaf, Input) else leaf, self.arguments)

    def __call__(self, tensors: Sequence[Any], weights: Iterable[tuple[keras.Variable, Any]] = ()) -> list[Any]:
        """Calls the model with a tensor for each of `ports`. `weights` has tensors that take the place of variables."""
        count = len(self.inputs)
        carried = zip((*self.state, *self.seeds), tensors[count:], strict=True)
        with VariableScope([*weights, *carried]) as variables, with_plain_errors():
            named = named_results(self.source, self.source.call(*self.nested(tensors[:count])))
            results = [*(y for _, y in named), *self.state]
            results = [y if keras.ops.is_tensor(y) else keras.ops.convert_to_tensor(y) for y in results]
        self.output_names = [name for name, _ in named]
        self.used, self.assigned = list(variables.used.values()), variables.assigned
        return results


class VariableScope(keras.StatelessScope):
    """A scope in which variables have the given values, or else those of the scope around it.

    It keeps what is assigned to the variables, and notes which are used.
    """

    def __init__(self, values: Iterable[tuple[keras.Variable, Any]] = ()) -> None:
        super().__init__()
        self.state_mapping.update((id(variable), value) for variable, value in values)
        #: The variables that were read or assigned, by their ids, in the order of their first use.
        self.used: dict[int, keras.Variable] = {}
        self._assigned: set[int] = set()

    @property
    def assigned(self) -> list[keras.Variable]:
        return [variable for key, variable in self.used.items() if key in self._assigned]

    def get_current_value(self, variable: keras.Variable) -> Any:
        self.used.setdefault(id(variable), variable)
        value = super().get_current_value(variable)
        return self.original_scope.get_current_value(variable) if value is None and self.original_scope else value

    def add_update(self, update: tuple[keras.Variable, Any]) -> None:
        variable, _ = update
        self.used.setdefault(id(variable), variable)
        self._assigned.add(id(variable))
        super().add_update(update)


def likely_sizes(ports: Sequence[Port]) -> Iterator[dict[str, int]]:
    """Yields sizes for the dynamic axes, by name. A model that is given no example is likely to take one of them."""
    leading = {port.shape[0] for port in ports if port.shape}
    names = [size for port in ports for size in port.shape or () if isinstance(size, str)]
    for batch, other in _LIKELY_SIZES:
        yield {name: batch if name in leading else other for name in names}


def without_backend_tensors(nest: Any) -> Any:
    """Turns the back end's tensors into NumPy's arrays, and JAX's symbolic sizes into None."""

    def plain(x: Any) -> Any:
        if keras.ops.is_tensor(x):
            return keras.ops.convert_to_numpy(x)
        if type(x).__name__ == "ShapeDtypeStruct":
            return tf.TensorSpec([size if isinstance(size, int) else None for size in x.shape], x.dtype)
        return x

    return tf.nest.map_structure(plain, nest)


def _dense_input(leaf: Input | Composite) -> Input:
    backend = keras.backend.backend()
    if isinstance(leaf, Composite) or leaf.dtype == tf.string:
        raise ConversionError(
            f"input {leaf.parts[0].name!r} is ragged, sparse or a string, which Keras's {backend} back end cannot"
            f" trace. {ON_TENSORFLOW}"
        )
    if leaf.shape is None:
        raise ConversionError(f"input {leaf.name!r} needs a known rank on Keras's {backend} back end")
    return leaf
