"""Turns tf2onnx's names for tensors, and its options, into a call of `yobx.to_onnx`."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import yobx
from yobx._errors import ArgumentError
from yobx.targets import ONNXRUNTIME, TARGETS

#: tf2onnx's default opset.
_DEFAULT_OPSET = 15
#: The opset for a model that the default opset cannot express.
_FALLBACK_OPSET = 20
#: The domain in which tf2onnx puts a custom op by default.
TENSORFLOW_DOMAIN = "ai.onnx.converters.tensorflow"
#: The types of TensorFlow attributes that ONNX has too.
_PLAIN_ATTRIBUTE = re.compile(r"(list\()?(string|int|float|bool)\)?")


@dataclass
class Tensor:
    """An input or an output, under each of its names."""

    #: Its name in TensorFlow's graph, such as `x:0`.
    graph_name: str
    #: The name that tf2onnx gives it in the ONNX file.
    name: str
    #: The name by which `to_onnx` selects it. It is empty if the source's tensors go by position.
    key: str = ""

    @property
    def spellings(self) -> tuple[str, ...]:
        """Returns the names by which a script may refer to the tensor."""
        return self.graph_name, self.name, f"{self.key}:0"


@dataclass
class Job:
    """A source to convert, with the inputs and outputs that tf2onnx would give it."""

    source: Any
    inputs: list[Tensor]
    outputs: list[Tensor]
    #: Further arguments of `to_onnx`.
    options: dict[str, Any] = field(default_factory=dict)
    #: The model behind a trace. It is kept alive here, since a trace holds its variables only weakly.
    owner: Any = None
    #: The names of the graph's nodes, where they are known.
    nodes: Collection[str] = ()
    #: What the user should know of the choices that were made. They join the warnings of the result.
    warnings: list[str] = field(default_factory=list)

    def convert(
        self,
        opset: int | None,
        custom_ops: Mapping[str, str] | None,
        inputs_as_nchw: str | Sequence[str] | None,
        outputs_as_nchw: str | Sequence[str] | None,
        shape_override: Mapping[str, Sequence[int | str | None]] | None,
        platforms: str | Sequence[str] | None = None,
    ) -> yobx.ConvertedModel:
        """Converts with tf2onnx's options. Without `opset`, it tries tf2onnx's default and then a newer opset."""
        shapes: list[Any] = [None] * len(self.inputs)
        for name, sizes in (shape_override or {}).items():
            if not self._is_inner(name):  # yobx infers the shapes of inner tensors itself.
                shapes[self.inputs.index(find_tensor(self.inputs, name))] = [
                    -1 if size is None else size for size in sizes
                ]
        channels_first = [find_tensor(self.inputs, name).name for name in _listed(inputs_as_nchw)]
        channels_first += [find_tensor(self.outputs, name).name for name in _listed(outputs_as_nchw)]
        keys = [tensor.key for tensor in self.inputs if tensor.key]
        has_no_inputs = self.nodes and not self.inputs  # Without a graph to go by, yobx finds the inputs itself.
        run = partial(
            yobx.to_onnx,
            self.source,
            [] if has_no_inputs else keys or None,
            dynamic_shapes=shapes if shape_override else None,
            extra_converters={op_type: _custom_op_converter(domain) for op_type, domain in (custom_ops or {}).items()},
            outputs=[tensor.key for tensor in self.outputs if tensor.key] or None,
            input_names=self._new_input_names(),
            output_names=[tensor.name for tensor in self.outputs],
            channels_first=channels_first,
            target=target_for(platforms),
            **self.options,
        )
        try:
            converted = run(opset=opset or _DEFAULT_OPSET)
        except yobx.UnsupportedOpsError as error:
            if opset or not all("opset" in refusal.reason for refusal in error.refusals):
                raise
            converted = run(opset=_FALLBACK_OPSET)
        converted.warnings += self.warnings
        return converted

    def _new_input_names(self) -> list[str] | dict[str, str]:
        """Goes by key where there are keys, since one key may stand for all parts of a sparse feature."""
        if not all(tensor.key for tensor in self.inputs):
            return [tensor.name for tensor in self.inputs]
        return {tensor.key: tensor.name for tensor in self.inputs if tensor.name != tensor.key.removesuffix(":0")}

    def _is_inner(self, name: str) -> bool:
        """Whether the graph has a tensor of this name that is not an input."""
        inputs = {spelling for tensor in self.inputs for spelling in tensor.spellings}
        is_known = name.partition(":")[0] in self.nodes or name in (tensor.name for tensor in self.outputs)
        return is_known and inputs.isdisjoint((name, f"{name}:0"))


def target_for(platforms: str | Sequence[str] | None) -> str:
    """Returns yobx's target for tf2onnx's list of platforms. It warns of those that yobx has no target for."""
    names = _listed(platforms)
    if ignored := [name for name in names if name not in TARGETS]:
        warnings.warn(f"yobx ignores the target {', '.join(ignored)}: it has {', '.join(TARGETS)}", stacklevel=5)
    return next((name for name in names if name in TARGETS), ONNXRUNTIME.name)


def _listed(names: str | Sequence[str] | None) -> Sequence[str]:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return names or ()


def find_tensor(tensors: Sequence[Tensor], name: str) -> Tensor:
    """Returns the tensor that a script means by `name`, in which `:0` may be left out."""
    for spelling in (name, f"{name}:0"):
        for tensor in tensors:
            if spelling in tensor.spellings:
                return tensor
    raise ArgumentError(f"there is no tensor {name!r} among {[tensor.graph_name for tensor in tensors]}")


def named_tensors(names: str | Sequence[str]) -> list[Tensor]:
    """Returns tensors that go by the same name in the graph, in the file and in yobx."""
    return [Tensor(name, name, name) for name in _listed(names)]


def result_tensors(names: Sequence[str]) -> list[Tensor]:
    """Returns the results of a traced function. A result whose name is empty is named after its Identity node."""
    graph_names = (f"Identity_{index}:0" if index else "Identity:0" for index in range(len(names)))
    return [Tensor(graph_name, name or graph_name) for graph_name, name in zip(graph_names, names, strict=True)]


def _custom_op_converter(domain: str) -> Callable[..., Any]:
    """Makes a converter that copies a TensorFlow or TFLite op into `domain`, with the attributes that ONNX can hold."""

    def convert(g: Any, sts: dict[str, Any], outputs: list[str], op: Any) -> Any:
        attributes = {name: value for name, value in _attributes_of(op).items() if value != []}
        inputs = [None if x is None else sts[x.name] for x in op.inputs]
        return g.make_node(op.type, inputs, outputs, domain=domain, **attributes)

    return convert


def _attributes_of(op: Any) -> dict[str, Any]:
    if hasattr(op, "op_def"):
        return {x.name: op.get_attr(x.name) for x in op.op_def.attr if _PLAIN_ATTRIBUTE.fullmatch(x.type)}
    from flatbuffers import flexbuffers

    try:
        options = flexbuffers.Loads(op.custom_options)
    except Exception:  # A custom op may store any bytes.
        options = None
    if isinstance(options, dict):
        return {name: value for name, value in options.items() if not isinstance(value, dict | None)}
    return {"custom_options": op.custom_options} if op.custom_options else {}
