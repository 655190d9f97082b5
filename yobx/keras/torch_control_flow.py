"""Keras's loops and branches as PyTorch's higher-order ops. Keras's PyTorch back end runs them in Python.

Each public function has the parameters of the Keras function that it stands in for, after that function itself. It
leaves to the `original` what a trace can unroll.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

import keras
import torch
from keras import tree
from torch import Tensor
from torch.overrides import TorchFunctionMode

from yobx._errors import ConversionError
from yobx.keras.flat_call import VariableScope
from yobx.torch.internals.operators import cond_op, scan_op, while_loop_op
from yobx.torch.internals.pytree import tree_leaves, tree_map
from yobx.torch.internals.tensors import is_fake


class _Captures(TorchFunctionMode):
    """Turns the tensors that a body reads from outside, such as weights, into operands. A body can read no others."""

    #: The instance whose body is innermost. Traces hold `pytorch_lock`, so all threads can share this.
    innermost: _Captures | None = None

    def __init__(self) -> None:
        super().__init__()
        self._enclosing = _Captures.innermost
        self._is_paused = False
        self._outer: dict[int, Tensor] = {}
        self._own: dict[int, Any] = {}
        #: None while the body is rehearsed.
        self._replacements: dict[int, Tensor] | None = None

    @property
    def operands(self) -> list[Tensor]:
        return list(self._outer.values())

    def rehearse(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a body in the enclosing trace, where nothing needs its results, to see what it reads and returns."""
        self._own |= {id(x): x for x in tree.flatten(arguments)}
        with VariableScope() as variables, self, patch.object(_Captures, "innermost", self):
            results = _copied(function(*arguments))
        if variables.assigned:
            raise ConversionError(f"a loop or a branch assigns to {variables.assigned[0].path!r}")
        return results

    def run(self, operands: Sequence[Tensor], function: Callable[..., Any], *arguments: Any) -> tuple[Tensor, ...]:
        """Calls a body with its own `operands` in place of the outer tensors. Returns its results, flattened."""
        self._replacements = dict(zip(self._outer, operands, strict=True))
        with self, patch.object(_Captures, "innermost", self):
            return tuple(y for y in tree.flatten(_copied(function(*arguments))) if y is not None)

    def apply(self, op: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a higher-order op. PyTorch does not show that call to the mode of an enclosing body."""
        return op(*arguments) if self._enclosing is None else self._enclosing.__torch_function__(op, (), arguments)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_paused:
            return func(*args, **(kwargs or {}))
        self._is_paused = True
        try:
            args, kwargs = tree_map(self._operand, (args, kwargs or {}))
            results = func(*args, **kwargs)
        finally:
            self._is_paused = False
        self._own |= {id(y): y for y in tree_leaves(results)}
        return results

    def _operand(self, x: Any) -> Any:
        x = x.value if isinstance(x, keras.Variable) else x
        if self._replacements is not None:
            return self._replacements.get(id(x), x)
        if torch.is_tensor(x) and is_fake(x) and id(x) not in self._own:
            self._outer[id(x)] = x
        return x


def _copied(nest: Any) -> Any:
    """Returns contiguous copies. A body's results must share no memory with its operands, and keep one layout."""

    def copy(x: Any) -> Any:
        return None if x is None else keras.ops.convert_to_tensor(x).clone(memory_format=torch.contiguous_format)

    return tree.map_structure(copy, nest)


def _packed(like: Any, tensors: Sequence[Tensor]) -> Any:
    """Nests the tensors as `like` is, with None where that has None."""
    remaining = iter(tensors)
    return tree.pack_sequence_as(like, [None if x is None else next(remaining) for x in tree.flatten(like)])


def scanned(step: Callable[[Any, Any], tuple[Any, Any]], start: Any, sequences: Any) -> tuple[Any, Any]:
    """Runs `state, y = step(state, rows)` along the first axis. Returns the last state and the stacked `y`."""
    start, captures = _copied(start), _Captures()
    carried, flat = tree.flatten(start), tree.flatten(sequences)
    _, first = captures.rehearse(step, start, tree.map_structure(lambda x: x[0], sequences))
    count, end = len(carried), len(carried) + len(flat)

    def body(*operands: Tensor) -> tuple[Tensor, ...]:
        return captures.run(
            operands[end:], step, _packed(start, operands[:count]), _packed(sequences, operands[count:])
        )

    results = captures.apply(scan_op, body, carried, flat, captures.operands)
    return _packed(start, results), _packed(first, results[count:])


def scan(
    original: Callable[..., Any],
    f: Callable[..., Any],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: Any = 1,
) -> Any:
    sequences = torch.arange(length) if xs is None else tree.map_structure(keras.ops.convert_to_tensor, xs)
    if isinstance(tree.flatten(sequences)[0].shape[0], int):
        return original(f, init, xs, length, reverse, unroll)

    def ordered(nest: Any) -> Any:
        return tree.map_structure(lambda x: x.flip(0), nest) if reverse else nest

    def step(state: Any, rows: Any) -> tuple[Any, Any]:
        state, y = f(state, None if xs is None else rows)
        return state, [*map(torch.zeros_like, tree.flatten(state))] if y is None else y

    last, stacked = scanned(step, init, ordered(sequences))
    return last, ordered(stacked)


def cond(original: Callable[..., Any], pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    if not isinstance(pred, torch.SymBool) and not is_fake(pred):
        return original(pred, true_fn, false_fn)
    captures = _Captures()
    like, _ = captures.rehearse(true_fn), captures.rehearse(false_fn)
    results = captures.apply(
        cond_op,
        pred,
        lambda *operands: captures.run(operands, true_fn),
        lambda *operands: captures.run(operands, false_fn),
        tuple(captures.operands),
    )
    return _packed(like, results)


def switch(original: Callable[..., Any], index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    if not is_fake(index):
        return original(index, branches, *operands)
    first, *others = branches
    if not others:
        return first(*operands)
    return cond(original, index <= 0, lambda: first(*operands), lambda: switch(original, index - 1, others, *operands))


def while_loop(
    original: Callable[..., Any],
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    maximum_iterations: Any = None,
) -> Any:
    is_sequence = isinstance(loop_vars, tuple | list)
    start = _copied((0, tuple(loop_vars) if is_sequence else (loop_vars,)))

    def goes_on(count: Tensor, state: Any) -> Any:
        wanted = keras.ops.convert_to_tensor(cond(*state)).reshape(())
        return wanted if maximum_iterations is None else wanted & (count < maximum_iterations)

    def step(count: Tensor, state: Any) -> Any:
        return count + 1, body(*state)

    captures, carried = _Captures(), tuple(tree.flatten(start))
    captures.rehearse(goes_on, *start), captures.rehearse(step, *start)
    results = captures.apply(
        while_loop_op,
        lambda *operands: captures.run(operands[len(carried) :], goes_on, *_packed(start, operands))[0],
        lambda *operands: captures.run(operands[len(carried) :], step, *_packed(start, operands)),
        carried,
        tuple(captures.operands),
    )
    _, last = _packed(start, results)
    return last if is_sequence else last[0]


def fori_loop(original: Callable[..., Any], lower: Any, upper: Any, body_fun: Callable[..., Any], init_val: Any) -> Any:
    if isinstance(lower, int) and isinstance(upper, int):
        return original(lower, upper, body_fun, init_val)
    first, end = (torch.scalar_tensor(n, dtype=torch.int32) if not torch.is_tensor(n) else n for n in (lower, upper))
    return while_loop(original, lambda i, _: i < end, lambda i, x: (i + 1, body_fun(i, x)), (first, init_val))[1]
