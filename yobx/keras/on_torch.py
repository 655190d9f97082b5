"""Hands a Keras model on the PyTorch back end to PyTorch's front end."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import keras
import numpy as np
import torch

from yobx._errors import ConversionError
from yobx._text import brief, format_shape, printable
from yobx.frontend import LoadOptions, Port, SourceModel
from yobx.frontend.port_names import distinct_names
from yobx.frontend.runs import SourceError
from yobx.keras.failures import ON_TENSORFLOW
from yobx.keras.flat_call import FlatCall, likely_sizes
from yobx.keras.torch_stand_ins import traceable_layers, with_global_generator
from yobx.tensorflow.internals import all_layers
from yobx.torch.analysis.tensors import as_tensor
from yobx.torch.loader import converters_for, load_module
from yobx.torch.tracing.runner import running_source
from yobx.torch.tracing.threads import pytorch_lock


class _Module(torch.nn.Module):
    """Calls the model with this module's parameters in place of its variables.

    The Keras layers are kept out of the submodules. There they would list each weight once for every layer around it,
    and under other names than on TensorFlow.
    """

    def __init__(self, call: FlatCall) -> None:
        super().__init__()
        self._call = call
        layers = all_layers(call.source.layer)
        wrapped = [layer.module for layer in layers if isinstance(layer, keras.layers.TorchModuleWrapper)]
        self.wrapped = torch.nn.ModuleList(wrapped)
        theirs = {id(parameter) for parameter in self.wrapped.parameters()}
        variables = [variable for variable in call.weights if id(variable.value) not in theirs]
        names = distinct_names([variable.path.replace(".", "_") for variable in variables], dir(self))
        self._variables = dict(zip(names, variables, strict=True))
        for name, variable in self._variables.items():
            self.register_parameter(name, torch.nn.Parameter(variable.value.detach().cpu(), requires_grad=False))

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        weights = [(variable, getattr(self, name)) for name, variable in self._variables.items()]
        is_traced = torch.compiler.is_exporting()
        with keras.device("cpu"), with_global_generator(), traceable_layers() if is_traced else nullcontext():
            return self._call(tensors, weights)


@pytorch_lock()
def trace(call: FlatCall, options: LoadOptions) -> SourceModel:
    axes = [{axis: size for axis, size in enumerate(x.shape or ()) if isinstance(size, str)} for x in call.ports]
    with _in_inference_mode(_Module(call)) as module:
        examples = _examples(module, call)
    with _in_inference_mode(_Module(call)) as module:  # The run has shown the variables that the model does not list.
        model = load_module(module, examples, converters_for(options), axes)
    for own, port in zip(call.inputs, model.signature.inputs, strict=False):
        if own.example is None and port.shape != own.port().shape:  # It is fixed at a size that yobx made up.
            raise ConversionError(
                f"input {own.name!r} cannot stay {format_shape(own.shape)} on Keras's PyTorch back end, since Python"
                " code makes a number of its size, as len(), int() and range() do. Fix the size with dynamic_shapes"
                f" or --shape. {ON_TENSORFLOW}"
            )
    return model


@contextmanager
def _in_inference_mode(module: _Module) -> Iterator[_Module]:
    """Holds the module in inference mode, and then restores the modes of the wrapped modules, which Keras changes."""
    modes = [(inner, inner.training) for inner in module.wrapped.modules()]
    module.eval()
    try:
        yield module
    finally:
        for inner, mode in modes:
            inner.training = mode


def _examples(module: _Module, call: FlatCall) -> list[torch.Tensor]:
    """Returns arguments that the model runs on: the user's examples, and made-up ones for the other inputs."""
    given = {x.name: x.example for x in call.inputs if x.example is not None and not x.dtype.is_complex}
    known: dict[Any, int] = {}
    for x in call.inputs:
        if x.name in given:
            known |= dict(zip(x.shape or (), given[x.name].shape, strict=True))
    errors = []
    for sizes in likely_sizes(call.ports):
        examples = [_example(port, given.get(port.name), sizes | known) for port in call.ports]
        try:
            with running_source():
                module(*examples)
        except SourceError as error:
            errors.append(error)
        else:
            return examples
    inputs = ", ".join(f"{printable(x.name)}: {x.dtype.name}{format_shape(x.shape)}" for x in call.inputs)
    raise ConversionError(
        f"the model does not run on ({inputs}) at any size that yobx tried: {brief(errors[0])}\nCheck the dtypes and"
        " shapes of the inputs, or give an example of each."
    ) from errors[0].__cause__


def _example(port: Port, given: np.ndarray | None, sizes: Mapping[Any, int]) -> torch.Tensor:
    shape = tuple(size if isinstance(size, int) else sizes[size] for size in port.shape or ())
    return as_tensor(given if given is not None and given.shape == shape else np.ones(shape, port.dtype))
