"""Reads a module's function `main` into a `Block`, with each call replaced by the ops of its function."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, MutableMapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from jax.extend.mlir import deserialize_portable_artifact
from jax.interpreters.mlir import make_ir_context

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.frontend.resource_limits import check_growth, check_op_count
from yobx.stablehlo.graph import Block, Op, Tensor
from yobx.stablehlo.loading.attributes import attributes_of, constant_of, dtype_and_shape
from yobx.stablehlo.loading.locations import Place

#: These ops return their operands as they are, since the file runs on one device and in one order.
PASS_THROUGH = frozenset(
    {"optimization_barrier", "sdy.sharding_constraint", "sdy.reshard", "Sharding", "annotate_device_placement"}
)
#: These ops stay even if nothing reads their results.
_HAVE_EFFECTS = frozenset({"shape_assertion", "send", "recv", "infeed", "outfeed"})


def parse(serialized: bytes) -> Any:
    try:
        with (context := make_ir_context()):
            return deserialize_portable_artifact(serialized, context)
    except Exception as error:  # jaxlib raises several kinds of error.
        raise unreadable(error) from error


def unreadable(cause: Exception) -> ConversionError:
    return ConversionError(
        f"the StableHLO module is damaged, or from a newer JAX than the installed one ({brief(cause)})"
    )


def op_type_of(operation: Any) -> str:
    """Returns the `Op.type` of an operation in MLIR."""
    name: str = operation.name.removeprefix("stablehlo.")
    if name in ("custom_call", "composite"):
        name = operation.attributes["name" if name == "composite" else "call_target_name"].value
    return name.removeprefix("stablehlo.")


def read_main(native: Any, platforms: Sequence[str] = ("cpu",), path: str = "") -> Block:
    """Reads the function `main`, with the code for the CPU if there are several `platforms`.

    `path` goes before the path of each op.
    """
    reader = _Reader(native, path)
    try:
        return reader.main([name.lower() for name in platforms])
    except RecursionError:
        raise ConversionError("the StableHLO module's functions call themselves, or are nested too deeply") from None


def has_effect(op: Op) -> bool:
    own = op.type in _HAVE_EFFECTS or op.attributes.get("has_side_effect", False)
    return own or any(has_effect(inner) for block in op.blocks for inner in block.ops)


@dataclass
class _Sink:
    """The ops of the block that is being read."""

    ops: list[Op] = field(default_factory=list)
    #: JAX computes a size anew for each use. This has the results of each such computation, by the op and its operands.
    sizes: ChainMap[Hashable, list[Tensor]] = field(default_factory=ChainMap)


_Tensors = MutableMapping[Any, Tensor]


class _Reader:
    def __init__(self, module: Any, path: str) -> None:
        functions = (view.operation for view in module.body.operations if view.operation.name == "func.func")
        self._functions = {function.attributes["sym_name"].value: function for function in functions}
        self._path, self._numbers, self._steps = path, count(), count()
        self._types: dict[Any, Any] = {}
        self._attributes: dict[Any, dict[str, Any]] = {}
        self._constants: dict[Hashable, Tensor] = {}

    def main(self, platforms: list[str]) -> Block:
        native, sink = self._body_of("main"), _Sink()
        inputs = [self._tensor(argument.type) for argument in native.arguments]
        if len(platforms) > 1:
            inputs[0].constant = np.array(platforms.index("cpu") if "cpu" in platforms else 0, inputs[0].dtype)
            inputs[0].is_size = True
        outputs = self._inline(native, inputs, {}, Place(self._path), sink)
        return Block(inputs[len(platforms) > 1 :], sink.ops, outputs).computing(outputs, has_effect)

    def _body_of(self, name: str) -> Any:
        if name not in self._functions or not len(self._functions[name].regions[0].blocks):
            raise ConversionError(f"the StableHLO module does not define its function {name!r}")
        return self._functions[name].regions[0].blocks[0]

    def _tensor(self, native_type: Any) -> Tensor:
        if native_type not in self._types:
            self._types[native_type] = dtype_and_shape(native_type)
        dtype, shape = self._types[native_type]
        return Tensor(f"{self._path}%{next(self._numbers)}", dtype, shape, native_type)

    def _block(self, native: Any, outer: _Tensors, place: Place, around: _Sink) -> Block:
        inputs = [self._tensor(argument.type) for argument in native.arguments]
        sink = _Sink([], around.sizes.new_child())
        outputs = self._inline(native, inputs, outer, place, sink)
        return Block(inputs, sink.ops, outputs).computing(outputs, has_effect)

    def _inline(self, native: Any, inputs: list[Tensor], tensors: _Tensors, place: Place, sink: _Sink) -> list[Tensor]:
        """Adds the ops of a block in MLIR to `sink`, and returns what that block returns."""
        tensors.update(zip(native.arguments, inputs, strict=True))
        *operations, last = (view.operation for view in native.operations)
        for operation in operations:
            check_op_count(next(self._steps), "the StableHLO module")
            results = self._results_of(operation, [tensors[x] for x in operation.operands], tensors, place, sink)
            tensors.update(zip(operation.results, results, strict=True))
        return [tensors[x] for x in last.operands]

    def _results_of(self, native: Any, inputs: list[Tensor], tensors: _Tensors, at: Place, sink: _Sink) -> list[Tensor]:
        """Returns an operation's results. It adds no op for a constant, a no-op, or a size that is known already."""
        op_type = op_type_of(native)
        if op_type == "constant":
            return [self._constant(native)]
        if op_type in PASS_THROUGH or (op_type == "convert" and inputs[0].native == native.result.type):
            return inputs
        if op_type == "get_tuple_element" and (pack := inputs[0].produced_by("tuple")):
            return [pack.inputs[native.attributes["index"].value]]
        if native not in self._attributes:
            self._attributes[native] = attributes_of(native)
        attributes = self._attributes[native]
        if op_type == "case" and (index := inputs[0].constant) is not None:
            regions = list(native.regions)
            return self._inline(regions[index if 0 <= index < len(regions) else -1].blocks[0], [], tensors, at, sink)
        if not len(native.regions) and (op_type == "get_dimension_size" or all(x.is_size for x in inputs)):
            key = op_type, repr(attributes), *inputs, *(result.type for result in native.results)
            if key not in sink.sizes:
                sink.sizes[key] = self._new_results(op_type, native, inputs, tensors, at, sink)
                for y in sink.sizes[key]:
                    y.is_size |= op_type != "func.call" and y.may_hold_sizes
            return sink.sizes[key]
        return self._new_results(op_type, native, inputs, tensors, at, sink)

    def _new_results(
        self, op_type: str, native: Any, inputs: list[Tensor], tensors: _Tensors, at: Place, sink: _Sink
    ) -> list[Tensor]:
        attributes, place = self._attributes[native], at.of(native.location)
        if op_type == "func.call":
            return self._inline(self._body_of(attributes["callee"]), inputs, {}, place, sink)
        bodies = [self._block(region.blocks[0], tensors, at, sink) for region in native.regions]
        bodies += [
            self._block(self._body_of(name), {}, place, sink) for name in attributes.get("called_computations", ())
        ]
        outputs = [self._tensor(result.type) for result in native.results]
        op = Op(op_type, inputs, outputs, attributes, bodies, place.path or op_type, place.line, native)
        if native.name == "stablehlo.composite":
            inner = _Sink([], sink.sizes.new_child())
            results = self._inline(self._body_of(attributes["decomposition"]), inputs, {}, place, inner)
            op.decomposition = Block([], inner.ops, results)
        for y in outputs:
            y.producer = op
        sink.ops.append(op)
        if op_type == "while":  # A value that the loop only carries is the one that came in.
            carried = zip(inputs, outputs, bodies[1].inputs, bodies[1].outputs, strict=True)
            return [x if old is new else y for x, y, old, new in carried]
        return outputs

    def _constant(self, operation: Any) -> Tensor:
        """Returns a constant's tensor. Equal scalars and sizes share one, so that equal computations can be merged."""
        if operation not in self._constants:
            tensor = self._tensor(operation.result.type)
            if tensor.dtype is None:
                raise ConversionError(f"the module has a constant of the type {tensor.native}, which yobx cannot store")
            tensor.constant = constant_of(operation, tensor.dtype, tensor.shape)
            tensor.is_size = tensor.may_hold_sizes
            check_growth(tensor.constant.nbytes if tensor.uniform_value is not None else 0, "a constant")
            if tensor.is_size:
                tensor = self._constants.setdefault((tensor.native, tensor.constant.tobytes()), tensor)
            self._constants[operation] = tensor
        return self._constants[operation]
