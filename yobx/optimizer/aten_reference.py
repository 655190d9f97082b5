"""`ATen` nodes in NumPy, so that `onnx.reference` can run the original file, which onnxruntime cannot load."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from yobx.optimizer.aten_arguments import DOMAINS, Arguments, arguments_of, operator_of

_REDUCTION_OF_MODE = (np.sum, np.mean, np.max)


def _run(self: OpRun, *operands: Any, **attributes: Any) -> tuple[np.ndarray, ...]:
    given = arguments_of(self.onnx_node, operands, lambda x: (x.dtype, x.shape))
    compute = _layer_norm if operator_of(self.onnx_node) == "layer_norm" else _embedding_bag
    return (compute(given),) * len(self.output)


def _layer_norm(given: Arguments) -> np.ndarray:
    x = given["input"].astype(np.float64)
    axes = tuple(range(-np.size(given["normalized_shape"]), 0))
    y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + given.get("eps", 1e-5))
    return (y * given.get("weight", 1) + given.get("bias", 0)).astype(given["input"].dtype)


def _embedding_bag(given: Arguments) -> np.ndarray:
    weight, indices = given["weight"], given["indices"]
    if indices.ndim == 2:
        bounds = [row * indices.shape[1] for row in range(len(indices) + 1)]
    elif given.get("include_last_offset", 0):
        bounds = [*given["offsets"]]
    else:
        bounds = [*given["offsets"], len(indices)]
    if bounds[0] or (np.diff(bounds) < 0).any() or bounds[-1] != indices.size or (indices < 0).any():
        raise ValueError("embedding_bag needs offsets that rise from 0 within its indices, and no negative index")
    rows = weight[indices.ravel()] * np.reshape(given.get("per_sample_weights", 1), (-1, 1))
    is_counted = indices.ravel() != given.get("padding_idx", -1)
    result = np.zeros((len(bounds) - 1, weight.shape[1]), weight.dtype)
    for bag, (start, end) in enumerate(pairwise(bounds)):
        if len(members := rows[start:end][is_counted[start:end]]):
            reduce = _REDUCTION_OF_MODE[np.asarray(given.get("mode", 0)).item()]
            result[bag] = reduce(members, 0)
    return result


OPERATORS: list[type[OpRun]] = [type("ATen", (OpRun,), {"_run": _run, "op_domain": domain}) for domain in DOMAINS]
