"""Hands a Keras model on the JAX back end to the front end for StableHLO."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax

from yobx.frontend import LoadOptions, SourceModel
from yobx.frontend.port_names import distinct_names
from yobx.keras.flat_call import FlatCall
from yobx.stablehlo.loader import load_model
from yobx.stablehlo.tracing.functions import Function


def trace(call: FlatCall, options: LoadOptions) -> SourceModel:
    variables = dict(zip(distinct_names([variable.path for variable in call.weights]), call.weights, strict=True))

    def apply(values: Mapping[str, Any], *tensors: Any) -> tuple[list[Any], dict[str, Any]]:
        return call(tensors, ((variables[name], x) for name, x in values.items())), {}

    values = {name: variable.value for name, variable in variables.items()}
    function = Function(apply, lambda *tensors: None, values, may_tie_axes=True)
    examples = {x.name: x.example for x in call.inputs if x.example is not None}
    inputs = []
    for port in call.ports:
        sizes = examples[port.name].shape if port.name in examples else port.shape or ()
        inputs.append(jax.ShapeDtypeStruct([size if isinstance(size, int) else 0 for size in sizes], port.dtype))
    for_function = LoadOptions(
        inputs=inputs,
        dynamic_shapes=[list(port.shape or ()) for port in call.ports],
        extra_converters=options.extra_converters,
        trust_code=options.trust_code,
    )
    return load_model(function, for_function)
