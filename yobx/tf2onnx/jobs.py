"""Turns tf2onnx's names for tensors, and its options, into a call of `yobx.to_onnx`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import yobx
from yobx._errors import ArgumentError

#: tf2onnx's default, and the one that yobx takes for a model that needs more.
_USUAL_OPSET, _NEWER_OPSET = 15, 20
TENSORFLOW_DOMAIN = "ai.onnx.converters.tensorflow"
_PLAIN = re.compile(r"(list\()?(string|int|float|bool)\)?")


@dataclass
class Tensor:
    """An input or an output."""

    #: In TensorFlow's graph, as in `x:0`.
    graph_name: str
    #: What tf2onnx calls it in the file.
    name: str
    #: What yobx calls it, for a source whose tensors are chosen by name.
    key: str = ""


@dataclass
class Job:
    source: Any
    inputs: list[Tensor]
    outputs: list[Tensor]
    #: Further arguments of `to_onnx`.
    options: dict[str, Any] = field(default_factory=dict)
    #: The model behind a trace, which holds its variables only weakly.
    owner: Any = None
    #: The names of the graph's nodes, where they are known.
    nodes: Collection[str] = ()

    def convert(
        self,
        opset: int | None,
        custom_ops: Mapping[str, str] | None,
        inputs_as_nchw: str | Sequence[str] | None,
        outputs_as_nchw: str | Sequence[str] | None,
        shape_override: Mapping[str, Sequence[int | str | None]] | None,
    ) -> yobx.ConvertedModel:
        shapes: list[Any] = [None] * len(self.inputs)
        for name, sizes in (shape_override or {}).items():
            if not self._is_inner(name):  # yobx works out the shapes of those itself.
                shapes[self.inputs.index(find(self.inputs, name))] = [-1 if size is None else size for size in sizes]
        moved = [(self.inputs, inputs_as_nchw), (self.outputs, outputs_as_nchw)]
        run = partial(
            yobx.to_onnx,
            self.source,
            [tensor.key for tensor in self.inputs if tensor.key] or None,
            dynamic_shapes=shapes if shape_override else None,
            extra_converters={op_type: _keeping(domain) for op_type, domain in (custom_ops or {}).items()},
            outputs=[tensor.key for tensor in self.outputs if tensor.key] or None,
            input_names=[tensor.name for tensor in self.inputs],
            output_names=[tensor.name for tensor in self.outputs],
            channels_first=[find(tensors, name).name for tensors, names in moved for name in _listed(names)],
            **self.options,
        )
        try:
            return run(opset=opset or _USUAL_OPSET)
        except yobx.UnsupportedOpsError as error:
            if opset or not all("opset" in refusal.reason for refusal in error.refusals):
                raise
        return run(opset=_NEWER_OPSET)

    def _is_inner(self, name: str) -> bool:
        inputs = {x for tensor in self.inputs for x in (tensor.graph_name, tensor.name, f"{tensor.key}:0")}
        is_known = name.partition(":")[0] in self.nodes or name in (tensor.name for tensor in self.outputs)
        return is_known and inputs.isdisjoint((name, f"{name}:0"))


def _listed(names: str | Sequence[str] | None) -> Sequence[str]:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names or ()


def find(tensors: Sequence[Tensor], name: str) -> Tensor:
    for spelling in (name, f"{name}:0"):
        for tensor in tensors:
            if spelling in (tensor.graph_name, tensor.name, f"{tensor.key}:0"):
                return tensor
    raise ArgumentError(f"there is no tensor {name!r} among {[tensor.graph_name for tensor in tensors]}")


def as_named(names: str | Sequence[str]) -> list[Tensor]:
    return [Tensor(name, name, name) for name in _listed(names)]


def identities(names: Sequence[str]) -> list[Tensor]:
    """A function's results. One with no name goes by that of the Identity that returns it."""
    graph_names = (f"Identity_{index}:0" if index else "Identity:0" for index in range(len(names)))
    return [Tensor(graph_name, name or graph_name) for graph_name, name in zip(graph_names, names, strict=True)]


def _keeping(domain: str) -> Callable[..., Any]:
    """A converter that writes the op as it is, with the attributes that ONNX can hold."""

    def convert(g: Any, sts: dict[str, Any], outputs: list[str], op: Any) -> Any:
        settings = {x.name: op.get_attr(x.name) for x in op.op_def.attr if _PLAIN.fullmatch(x.type)}
        settings = {name: value for name, value in settings.items() if value != []}
        return g.make_node(op.type, [sts[x.name] for x in op.inputs], outputs, domain=domain, **settings)

    return convert
