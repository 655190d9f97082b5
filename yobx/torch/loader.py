"""Turns any PyTorch source into a `PyTorchModel`: a file, an exported program, a module or a function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from yobx._errors import ArgumentError, ConversionError
from yobx.frontend import LoadOptions, Port
from yobx.frontend.formats import ModelFile
from yobx.frontend.translation import translate
from yobx.torch.loading.pt2_files import load
from yobx.torch.registry import USER, Converter, user_key
from yobx.torch.remedies.dynamic_shapes import advising
from yobx.torch.remedies.examples import guessed_inputs
from yobx.torch.source_model import PyTorchModel
from yobx.torch.sources import as_module
from yobx.torch.tracing.arguments import Axis, resolve_arguments
from yobx.torch.tracing.exporter import export_module
from yobx.torch.tracing.ports import declared_arguments, input_ports
from yobx.torch.tracing.quantized_modules import check_quantization
from yobx.torch.tracing.threads import pytorch_lock

#: The sizes to try for a dynamic axis after the first, when a module is traced without the user's examples.
_GUESSED_SIZES = (2, 32, 224)


@pytorch_lock()
def load_model(source: Any, options: LoadOptions) -> PyTorchModel:
    options.refuse_signatures()
    if options.outputs is not None:
        raise ArgumentError("only a TensorFlow model's outputs can be chosen: wrap the module in one that returns them")
    converters = converters_for(options)
    if isinstance(source, ModelFile):
        source = load(source.path, options.trust_code)
    if isinstance(source, ExportedProgram):
        return _load_program(source, options.dynamic_shapes, converters)
    module, file_inputs = as_module(source), options.fallback_inputs
    check_quantization(module)
    if options.inputs is None and file_inputs is not None:
        return _load_with_guessed_examples(module, options, file_inputs)
    if options.inputs is None:
        error = ArgumentError(
            "a module does not declare its inputs: give an example of each, at the sizes that it takes"
        )
        guess = guessed_inputs(module) if options.dynamic_shapes is None else None
        raise error if guess is None else error.with_remedy(inputs=guess)
    load_with = partial(load_module, module, options.inputs, converters)
    advice = partial(advising, module, options.inputs, options.dynamic_shapes, lambda axes: translate(load_with(axes)))
    with advice():
        model = load_with(options.dynamic_shapes)
    model.advising = advice
    if file_inputs is not None:
        _adopt_dynamic_axes(model, file_inputs)
    return model


def converters_for(options: LoadOptions) -> dict[str, Converter]:
    return USER | {user_key(op): convert for op, convert in options.extra_converters.items()}


def _load_program(program: ExportedProgram, dynamic_shapes: Any, converters: Mapping[str, Converter]) -> PyTorchModel:
    try:
        return PyTorchModel(program, program, declared_arguments(program, dynamic_shapes), converters)
    except ConversionError as error:
        if dynamic_shapes is not None:  # The program's axes are dynamic without it.
            error.with_remedy(dynamic_shapes=None)
        raise


def load_module(
    module: torch.nn.Module, inputs: Any, converters: Mapping[str, Converter], dynamic_shapes: Any
) -> PyTorchModel:
    arguments = resolve_arguments(module, inputs, dynamic_shapes)
    return PyTorchModel(module, export_module(module, arguments), arguments, converters)


def _load_with_guessed_examples(module: torch.nn.Module, options: LoadOptions, ports: Sequence[Port]) -> PyTorchModel:
    """Traces the module on arrays of ones that fit `ports`, the inputs of the ONNX file that is being verified."""
    errors = []
    for guess in _GUESSED_SIZES:
        try:
            examples = [np.ones(_guessed_shape(port, guess), port.dtype) for port in ports]
            model = load_model(module, replace(options, inputs=examples, dynamic_shapes=None))
        except ConversionError as error:
            errors.append(error)
        else:
            model.examples = [None] * len(ports)
            return model
    raise errors[0]


def _guessed_shape(port: Port, guess: int) -> list[int]:
    """Gives each dynamic axis the size `guess`, except for the first axis, which is taken to be a batch of 2."""
    shape = []
    for axis, size in enumerate(port.shape or ()):
        if isinstance(size, int):
            shape.append(size)
        else:
            shape.append(2 if axis == 0 else guess)
    return shape


def _adopt_dynamic_axes(model: PyTorchModel, ports: Sequence[Port]) -> None:
    """Gives the model the dynamic axes of `ports`, the inputs of the ONNX file that is being verified.

    `verify` runs the module itself and not its trace, so the module can be given any size that the file takes.
    """
    by_name = {port.name: port for port in ports}
    tensors = [leaf for leaf in model.arguments.leaves if isinstance(leaf.value, torch.Tensor)]
    if all(port.name in by_name for port in model.signature.inputs):
        ports = [by_name[port.name] for port in model.signature.inputs]
    for leaf, port in zip(tensors, ports, strict=False):
        leaf.axes = {
            index: Axis(name=size or None, variable=size or (port.name, index))
            for index, size in enumerate((port.shape or ())[: leaf.value.ndim])
            if not isinstance(size, int)
        }
    model.signature = replace(model.signature, inputs=input_ports(model.arguments.leaves))
