"""Says what PyTorch's ops do with their operands, from which `verify` derives its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from yobx.frontend.operand_roles import (
    HALVES,
    NOT_FINITE,
    Cut,
    Dividend,
    Index,
    Landmarks,
    Need,
    Requirement,
    Role,
    RoleRules,
    Threshold,
    compared,
    thresholds,
)
from yobx.frontend.tape import Value
from yobx.torch.internals.operators import OpOverload, schema_of
from yobx.torch.internals.pytree import tree_leaves
from yobx.torch.tracing.op_behaviors import op_family

#: A rule takes an op's arguments in the order of its schema, with a `Value` for each tensor and each symbolic size.
_Rule: TypeAlias = Callable[..., Iterable[Role]]


def roles_of(op_type: str, function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> list[Role]:
    if (name := op_family(op_type)) not in _ROLES:
        return []
    rest = schema_of(function).arguments[len(arguments) :] if isinstance(function, OpOverload) else ()
    return _ROLES.apply(name, *arguments, *(options.get(entry.name, entry.default_value) for entry in rest))


def _embedding(table: Value, ids: Value, padding_id: int, *_: Any) -> Iterator[Role]:
    yield Index(ids, len(table.data))
    if padding_id >= 0:
        yield Threshold(ids, padding_id, is_equality=True)


def _indexing(x: Value, indices: Sequence[Value | None], *_: Any) -> Iterator[Role]:
    axis = 0
    for index in indices:
        is_mask = index is not None and index.data.dtype == np.bool_
        if index is not None and not is_mask:
            yield Index(index, x.data.shape[axis])
        axis += index.data.ndim if index is not None and is_mask else 1


def _cuts(x: Value, axis: int, *positions: Value | int | None) -> list[Role]:
    numbers = (at.data if isinstance(at, Value) else at for at in positions if at is not None)
    return [Cut(x.data.shape[axis], abs(int(at))) for at in numbers]


def _classes(scores: Value, labels: Value, *_: Any) -> list[Role]:
    return [Index(labels, scores.data.shape[min(1, scores.data.ndim - 1)])] if labels.data.dtype.kind == "i" else []


def _among(x: Value, boundaries: Value) -> Iterator[Role]:
    yield Requirement(boundaries, Need.SORTED)
    yield from thresholds(x, *(() if boundaries.varies else np.unique(boundaries.data)))


def _needs(need: Need, position: int = 0) -> _Rule:
    return lambda *arguments: [Requirement(x, need) for x in tree_leaves(arguments[position]) if x is not None]


_RULES: dict[str, _Rule] = {
    "embedding": _embedding,
    "embedding_bag _embedding_bag*": lambda table, ids, *_: [Index(ids, len(table.data))],
    "gather index_select scatter scatter_add scatter_reduce index_add index_copy index_fill index_reduce": (
        lambda x, axis, indices, *_: [Index(indices, x.data.shape[axis])]
    ),
    "take_along_dim": lambda x, indices, axis: [Index(indices, x.data.size if axis is None else x.data.shape[axis])],
    "take": lambda x, indices: [Index(indices, x.data.size)],
    "index index_put": _indexing,
    "one_hot": lambda ids, count: [Index(ids, count)] if count > 0 else [],
    "nll_loss* cross_entropy_loss": _classes,
    "isin": lambda x, keys, *_: [] if keys.varies else [Threshold(x, key, True) for key in np.unique(keys.data)],
    "lt le gt ge less less_equal greater greater_equal maximum minimum fmax fmin sym_max sym_min": compared,
    "max min": lambda a, b: compared(a, b) if isinstance(b, Value) else [],
    "eq ne not_equal": lambda a, b: compared(a, b, is_equality=True),
    "relu leaky_relu prelu elu selu celu sign sgn heaviside": lambda x, *_: thresholds(x, 0),
    "relu6": lambda x: thresholds(x, 0, 6),
    "hardsigmoid hardswish": lambda x: thresholds(x, -3, 3),
    "clamp clip hardtanh clamp_min clamp_max": thresholds,
    "threshold": lambda x, level, _: thresholds(x, level),
    "softshrink hardshrink": lambda x, level: thresholds(x, -level, level),
    "bucketize": lambda x, boundaries, *_: _among(x, boundaries),
    "searchsorted": lambda boundaries, x, *_: _among(x, boundaries),
    "isnan isinf isposinf isneginf isfinite nan_to_num nansum nanmean": lambda x, *_: [Landmarks(x, NOT_FINITE)],
    "round floor ceil trunc": lambda x, *_: [Landmarks(x, HALVES)],
    "xlogy special_xlog1py": lambda x, y: [Landmarks(x, (0,)), Landmarks(y, (0,))],
    "floor_divide fmod remainder": lambda x, _: [Dividend(x)],
    "slice narrow unfold": lambda x, axis, first, second, *_: _cuts(x, axis, first, second),
    "topk split": lambda x, at, axis, *_: _cuts(x, axis, at),
    "triu tril": lambda x, diagonal: _cuts(x, -1, diagonal),
    "cholesky linalg_cholesky* linalg_eigh _linalg_eigh linalg_eigvalsh logdet": _needs(Need.POSITIVE_DEFINITE),
    "inverse linalg_inv* linalg_solve* _linalg_solve_ex": _needs(Need.INVERTIBLE),
    "scatter index_copy": _needs(Need.DISTINCT, 2),
    "index_put": _needs(Need.DISTINCT, 1),
}
#: A rule may also fail because the overloads of an op differ in their arguments.
_ROLES = RoleRules(_RULES, also_ignored=(AttributeError, TypeError))
