"""Turns any JAX source into a `StableHloModel`: a function, a Flax module, or an `Exported`, live or serialised."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from yobx._errors import ArgumentError, ConversionError
from yobx._text import brief
from yobx.frontend import LoadOptions
from yobx.frontend.formats import ModelFile, reading
from yobx.stablehlo import ops  # noqa: F401  (Importing it registers the built-in converters.)
from yobx.stablehlo.loading.vetting import check_intact
from yobx.stablehlo.registry import USER
from yobx.stablehlo.source_model import StableHloModel
from yobx.stablehlo.tracing.arguments import resolve_arguments
from yobx.stablehlo.tracing.functions import Function, function_program, plain_function, trace
from yobx.stablehlo.tracing.programs import Program, exported_program
from yobx.stablehlo.tracing.symbolic_sizes import trace_symbolically


def load_model(source: Any, options: LoadOptions) -> StableHloModel:
    options.refuse_signatures()
    converters = {**USER, **options.extra_converters}
    if isinstance(source, ModelFile):
        with reading(source.path):
            source = source.path.read_bytes()
    if isinstance(source, bytes | bytearray):
        source = _deserialized(source)
        check_intact(source.mlir_module_serialized)
    if isinstance(source, jax.export.Exported):
        program = exported_program(source, options.dynamic_shapes)
    else:
        program = _traced(_as_function(source), options, list(converters))
    return StableHloModel(program, options.outputs, converters, options.trust_code)


def _deserialized(content: bytes | bytearray) -> jax.export.Exported:
    try:
        return jax.export.deserialize(bytearray(content))
    except Exception as error:  # The flatbuffer's reader raises nearly every kind of exception.
        raise ConversionError(
            f"JAX {jax.__version__} cannot read this export ({type(error).__name__}: {brief(error)}). It is damaged, or"
            " from a newer JAX, or it names a pytree class that must be registered first, as --import can do"
        ) from error


def _as_function(source: Any) -> Function:
    if isinstance(source, Function):
        return source
    if "flax" in sys.modules:
        from yobx.stablehlo.tracing.flax_modules import flax_function

        return flax_function(source) or plain_function(source)
    return plain_function(source)


def _traced(function: Function, options: LoadOptions, custom_calls: list[str]) -> Program:
    inputs, dynamic_shapes = options.inputs, options.dynamic_shapes
    if inputs is None and options.fallback_inputs is not None:
        shapes = [port.shape or () for port in options.fallback_inputs]
        dynamic_shapes = [[size or -1 for size in shape] for shape in shapes]
        sizes = ([size if isinstance(size, int) else 0 for size in shape] for shape in shapes)
        inputs = [
            jax.ShapeDtypeStruct(shape, port.dtype) for shape, port in zip(sizes, options.fallback_inputs, strict=True)
        ]
    if inputs is None:
        raise ArgumentError(
            "a JAX function does not declare its inputs: give an example or a jax.ShapeDtypeStruct for each"
        )
    arguments = resolve_arguments(function.original, inputs, dynamic_shapes)
    if arguments.constants and not arguments.inputs:
        raise ArgumentError("the inputs hold no array: for a shape, give jax.ShapeDtypeStruct(shape, dtype)")
    traced = trace_symbolically(function, arguments)
    program = function_program(function, traced.arguments, traced.trace, custom_calls)
    traced.tests.check(program, traced.shapes, traced.start, partial(trace, function, arguments))
    least = {axis: found.low for axis, found in traced.ranges.items()}
    return replace(program, warnings=[*program.warnings, *traced.warnings], least_sizes=least)
