"""From a PyTorch source to nodes in a builder."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar

import numpy as np
import torch
from torch.export import ExportedProgram

from yobx._choice import DEFAULTS, Choice
from yobx._errors import ArgumentError, ConversionError
from yobx._formats import ModelFile
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.parity import Port
from yobx.torch.arguments import Axis, resolve_arguments
from yobx.torch.borders import declared_arguments, input_ports
from yobx.torch.building import add_program
from yobx.torch.exporting import export_module
from yobx.torch.inventory import inventory
from yobx.torch.loading import load
from yobx.torch.program import Program
from yobx.torch.registry import USER, Converter, user_key
from yobx.torch.threads import exclusively

__all__ = ["build_graph", "inventory", "trace", "users_converters"]

_B = TypeVar("_B", bound=Builder)


@exclusively()
def trace(
    model: Any,
    inputs: Any = None,
    dynamic_shapes: Any = None,
    choice: Choice = DEFAULTS,
    fallback_inputs: Sequence[Port] | None = None,
) -> Program:
    """`fallback_inputs` are those of a file to compare with. They stand in for `inputs`, and say which axes vary."""
    choice.refuse_signatures()
    if choice.outputs is not None:
        raise ArgumentError("only a TensorFlow model's outputs can be chosen: wrap the module in one that returns them")
    if isinstance(model, ModelFile):
        model = load(model.path, choice.trust_code)
    if isinstance(model, ExportedProgram):
        return Program(model, model, declared_arguments(model, dynamic_shapes))
    module = _unwrapped(model) if isinstance(model, torch.nn.Module) else _as_module(model)
    if inputs is None and fallback_inputs is not None:
        return _on_ports(module, fallback_inputs)
    arguments = resolve_arguments(module, inputs, dynamic_shapes)
    program = Program(module, export_module(module, arguments), arguments)
    return program if fallback_inputs is None else _loosened(program, fallback_inputs)


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """Without what `torch.compile` and the parallel wrappers put around it."""
    if isinstance(module, torch.jit.ScriptModule):
        raise ConversionError("torch.export does not take TorchScript: pass the module that it was made from")
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    return _unwrapped(module._orig_mod) if isinstance(module, torch._dynamo.OptimizedModule) else module


def _as_module(function: Callable[..., Any]) -> torch.nn.Module:
    owner = getattr(function, "__self__", None)

    def call(*inputs: Any, **options: Any) -> Any:
        return function(*inputs, **options)

    class Function(torch.nn.Module):  # A built-in such as `torch.sin` has no signature to take over.
        forward = staticmethod(call if inspect.isbuiltin(function) else wraps(function)(call))

    module = Function().eval()
    if isinstance(owner, torch.nn.Module):  # A method, such as `model.encode`.
        module.model = owner
    return module


def _on_ports(module: torch.nn.Module, ports: Sequence[Port]) -> Program:
    errors = []
    for guess in (2, 32, 224):
        shapes = [
            [n if isinstance(n, int) else guess if axis else 2 for axis, n in enumerate(p.shape or ())] for p in ports
        ]
        try:
            examples = [np.ones(shape, port.dtype) for port, shape in zip(ports, shapes, strict=True)]
            program = trace(module, examples, fallback_inputs=ports)
        except ConversionError as error:
            errors.append(error)
        else:
            program.examples = [None] * len(ports)
            return program
    raise errors[0]


def _loosened(program: Program, ports: Sequence[Port]) -> Program:
    """The module itself is what runs, so it takes any size that the file does."""
    by_name = {port.name: port for port in ports}
    tensors = [leaf for leaf in program.arguments.leaves if isinstance(leaf.value, torch.Tensor)]
    if all(port.name in by_name for port in program.inputs):
        ports = [by_name[port.name] for port in program.inputs]
    for leaf, port in zip(tensors, ports, strict=False):
        sizes = enumerate((port.shape or ())[: leaf.value.ndim])
        leaf.axes = {i: Axis(n or None, n or (port.name, i)) for i, n in sizes if not isinstance(n, int)}
    program.inputs = input_ports(program.arguments.leaves)
    return program


def users_converters(extra: Mapping[Any, Converter]) -> dict[str, Converter]:
    return USER | {user_key(op): convert for op, convert in extra.items()}


@exclusively()
def build_graph(new_builder: Callable[[], _B], traced: Program, converters: Mapping[str, Converter]) -> _B:
    g = new_builder()
    add_program(g, traced, converters)
    return g
