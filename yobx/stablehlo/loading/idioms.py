"""Finds the ops that one JAX function has expanded to, and puts one op in their place.

`jnp.floor_divide` is nine ops, and `lax.erfc` some eighty, which hide a size or a GELU. The patterns are not written
down here. The installed JAX exports each function, and the graph is compared with that op by op. Where another version
of JAX has written other ops, they convert one by one.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from yobx.builder.dtypes import DType
from yobx.stablehlo.graph import BROADCASTS, Block, Op, Tensor
from yobx.stablehlo.loading.reader import has_effect, parse, read_main


class _Idiom(NamedTuple):
    function: Callable[..., Any]
    arity: int
    #: NumPy's kinds of the dtypes on which the idiom is looked for. "V" is bfloat16.
    kinds: str
    #: A pattern takes time to export, so it is tried only on the ops that have one of these words in their path.
    words: tuple[str, ...]


IDIOMS = {
    "jnp.floor_divide": _Idiom(jnp.floor_divide, 2, "i", ("floor_divide", "divmod")),
    "jnp.remainder": _Idiom(jnp.remainder, 2, "i", ("remainder", "divmod")),
    "jnp.logaddexp": _Idiom(jnp.logaddexp, 2, "f", ("logaddexp", "softplus")),
    "logistic": _Idiom(jax.lax.logistic, 1, "fV", ("div", "logistic")),
    "chlo.erfc": _Idiom(jax.lax.erfc, 1, "fV", ("erfc",)),
}


def with_idioms(block: Block) -> Block:
    """Returns the block with each idiom as one op. It also changes the given block's ops."""
    places = {op: index for index, op in enumerate(block.ops)}
    for op in block.ops:
        op.bodies = [with_idioms(body) for body in op.bodies]
        vars(op).pop("tensors_read", None)
    for index, op in enumerate(block.ops):
        for name, idiom in IDIOMS.items():
            if _may_end(op, idiom) and (found := _replacement(op, name, places)):
                block.ops[index], places[found] = found, index
                break
    return block.computing(block.outputs, has_effect)


def _may_end(op: Op, idiom: _Idiom) -> bool:
    """Whether `op` may be the idiom's last op. Ops that solve for a size, as in `8 * h`, have no path to go by."""
    is_on_sizes = op.type == "select" and op.outputs[0].is_size and idiom.kinds == "i"
    return is_on_sizes or any(word in op.path for word in idiom.words)


def _replacement(root: Op, name: str, places: dict[Op, int]) -> Op | None:
    """Returns one op for the idiom `name` if it ends at `root`, or None. `places` has each op's position."""
    if len(root.outputs) != 1 or (y := root.outputs[0]).dtype is None or y.dtype.kind not in IDIOMS[name].kinds:
        return None
    pattern, match = _pattern(name, y.dtype), _Match()
    match.variables = dict.fromkeys(pattern.inputs)
    if not match.tensor(pattern.outputs[0], y) or not all(op in places for op in match.ops):
        return None
    inputs = [x for x in match.variables.values() if x is not None]
    if len(inputs) != len(pattern.inputs) or any(x.shape != y.shape for x in inputs):
        return None
    inner = Tensor(f"{y.name}.inner", y.dtype, y.shape, y.native, producer=root, is_size=y.is_size)
    decomposition = Block([], sorted(match.ops, key=places.__getitem__), [inner])
    root.outputs = [inner]
    y.producer = Op(name, inputs, [y], {}, [], root.path, root.line, None, decomposition)
    return y.producer


@cache
def _pattern(name: str, dtype: DType) -> Block:
    idiom = IDIOMS[name]
    with jax.enable_x64(dtype.itemsize == 8), jax.core.eval_context():
        exported = jax.export.export(jax.jit(idiom.function))(*[jax.ShapeDtypeStruct((), dtype)] * idiom.arity)
    return read_main(parse(exported.mlir_module_serialized))


class _Match:
    """Compares a pattern with a graph. A constant of the pattern matches any tensor that is filled with its value."""

    def __init__(self) -> None:
        self.variables: dict[Tensor, Tensor | None] = {}
        self.ops: set[Op] = set()
        self._matched: set[tuple[Tensor, Tensor]] = set()

    def tensor(self, pattern: Tensor, x: Tensor) -> bool:
        """Whether `x` is computed as the `pattern` is. It records the variables and the ops that it meets."""
        if (pattern, x) in self._matched:
            return True
        self._matched.add((pattern, x))
        if pattern.dtype != x.dtype:
            return False
        if pattern in self.variables:
            self.variables[pattern] = self.variables[pattern] or x
            return _source(self.variables[pattern] or x) is _source(x)
        if pattern.constant is not None:
            x = x.before_broadcasts()
            return x.uniform_value is not None and np.array_equal(x.uniform_value, pattern.constant, equal_nan=True)
        wanted, op = pattern.producer, x.producer
        if wanted is None or op is None or (wanted.type, wanted.attributes) != (op.type, op.attributes):
            return False
        self.ops.add(op)
        return len(op.inputs) == len(wanted.inputs) and all(map(self.tensor, wanted.inputs, op.inputs))


def _source(x: Tensor) -> Tensor:
    """Returns the scalar that `x` is a broadcast of, or else `x`. JAX broadcasts a scalar anew for each use."""
    spread = x.produced_by(*BROADCASTS)
    return spread.inputs[0] if spread is not None and not spread.inputs[0].rank else x
