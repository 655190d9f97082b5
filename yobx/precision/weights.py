"""Finds a model's weights, and rounds them to 8 bits."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from onnx import NodeProto

from yobx.builder.dtypes import FLOAT32, DType, is_float
from yobx.builder.export import Weight
from yobx.precision.graph_index import GraphIndex, attribute, kind_of

#: The operators whose products with weights take most of a network's time.
PRODUCTS = frozenset({"Attention", "Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN"})
#: A constant with fewer elements is more likely a part of a formula, such as a change of colour space.
_FEWEST_ELEMENTS = 16
_NEGLIGIBLE_SHARE = 1e-4
_LARGEST_LEVEL = 127
#: With fewer channels, a factor for each input would take too large a share of a matrix's bytes.
_FEWEST_BALANCED = 128


@dataclass(frozen=True)
class LayerWeight:
    """The matrix or kernel of a layer, or an embedding table."""

    stored: Weight
    #: The axis of its output channels, or of a table's rows.
    axis: int
    #: The name of the first node that reads it.
    layer: str
    #: Whether a layer sums over it, which is not so for a table.
    is_kernel: bool
    _levels: dict[bytes, np.ndarray] = field(default_factory=dict, compare=False)

    @cached_property
    def magnitudes(self) -> np.ndarray:
        """The largest magnitude in each channel."""
        array = self.stored.read()
        others = tuple(axis for axis in range(array.ndim) if axis != self.axis)
        return np.maximum(array.max(others), -array.min(others)).astype(FLOAT32)

    @cached_property
    def balanced(self) -> tuple[LayerWeight, np.ndarray] | None:
        """Splits a large matrix into one whose inputs have more even magnitudes, and a factor for each input.

        A transformer has a few inputs with far larger weights, which would set the step for all others.
        """
        if len(self.stored.shape) != 2 or min(self.stored.shape) < _FEWEST_BALANCED:
            return None
        largest = np.abs(self.stored.read()).max(self.axis, keepdims=True)
        factors = np.sqrt(np.maximum(largest / (largest.max() or 1), 1e-4)).astype(np.float16).astype(self.stored.dtype)
        stored = replace(self.stored, read=lambda: self.stored.read() / factors.astype(FLOAT32))
        return LayerWeight(stored, self.axis, self.layer, self.is_kernel), factors

    def scales(self, dtype: DType) -> np.ndarray:
        """Returns the step of each channel, in this float dtype."""
        steps = self.magnitudes / _LARGEST_LEVEL
        return np.where(steps > 0, np.maximum(steps, np.finfo(dtype).tiny), 1).astype(dtype)

    def along_axis(self, vector: np.ndarray) -> np.ndarray:
        return vector.reshape(-1, *[1] * (len(self.stored.shape) - self.axis - 1))

    def in_8_bits(self, scales: np.ndarray, dtype: DType, zero_point: int = 0) -> Weight:
        def read() -> np.ndarray:
            if (key := scales.tobytes()) not in self._levels:  # The search writes the model many times.
                self._levels[key] = self._rounded(scales)
            return self._levels[key].view(dtype) + dtype.type(zero_point)

        return Weight(f"{self.stored.name}_{dtype}", dtype, self.stored.shape, read)

    def _rounded(self, scales: np.ndarray) -> np.ndarray:
        exact = np.moveaxis(self.stored.read() / self.along_axis(scales.astype(FLOAT32)), self.axis, 0)
        levels = np.rint(exact)
        if self.is_kernel:
            for group_size in dict.fromkeys([exact[0, 0].size, exact[0].size]):
                levels = _with_cancelling_errors(levels.reshape(-1, group_size), exact.reshape(-1, group_size))
        levels = np.clip(levels, -_LARGEST_LEVEL, _LARGEST_LEVEL).astype(np.int8).reshape(exact.shape)
        return np.ascontiguousarray(np.moveaxis(levels, 0, self.axis))


def _with_cancelling_errors(levels: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Rounds the nearest ties of each row the other way, until the row's errors sum to half a step at most.

    A window's pixels are alike, and activations share a mean, so it is mostly the sum of the errors that reaches the
    result. The idea is from Guo et al., "SQuant" (2022).
    """
    if levels.shape[1] == 1:
        return levels
    errors = levels - exact
    excess = np.rint(errors.sum(1, keepdims=True))
    order = np.argsort(-errors * np.sign(excess), axis=1)
    changes = np.zeros_like(levels)
    np.put_along_axis(changes, order, (np.arange(levels.shape[1]) < np.abs(excess)) * np.sign(excess), axis=1)
    return levels - changes


def find_weights(index: GraphIndex) -> dict[str, LayerWeight]:
    """Returns the weights by name. Vectors, masks and other constants are not among them."""
    weights = {}
    for name, stored in index.constants.items():
        if not is_float(stored.dtype) or len(stored.shape) < 2 or math.prod(stored.shape) < _FEWEST_ELEMENTS:
            continue
        readers = ((node, output_channel_axis(index, node, name)) for node in index.readers[name])
        node, axis = next(((node, axis) for node, axis in readers if axis is not None), (None, None))
        if node is not None and axis is not None:
            weight = LayerWeight(stored, axis % len(stored.shape), node.name or name, kind_of(node) in PRODUCTS)
            is_vector = math.prod(stored.shape) == stored.shape[axis]  # Such as the frequencies of a position code.
            if not is_vector and np.isfinite(weight.magnitudes).all():
                weights[name] = weight
    # A table of two token types saves nothing, and its error reaches every token.
    least = _NEGLIGIBLE_SHARE * sum(weight.stored.nbytes for weight in weights.values())
    return {name: weight for name, weight in weights.items() if weight.is_kernel or weight.stored.nbytes >= least}


def output_channel_axis(index: GraphIndex, node: NodeProto, name: str) -> int | None:
    """Returns the axis of the weight `name` along which `node` has its output channels. None if it is no layer."""
    position, shape = list(node.input).index(name), index.shapes[name] or []
    match kind_of(node), position:
        case ("Conv", 1) | ("Gather" | "GatherND", 0):
            return int(attribute(node, "axis", 0))
        case ("ConvTranspose", 1) | ("GRU" | "LSTM" | "RNN", 1 | 2):
            return 1
        case "Gemm", 0:
            return int(attribute(node, "transA", 0))
        case "Gemm", 1:
            return 1 - int(attribute(node, "transB", 0))
        case "MatMul", _:
            return -1 if position else -2
        case ("Einsum", _) | ("Slice", 0):
            return next((axis for axis, size in enumerate(shape) if size != 1), 0)
        case "Transpose", 0:  # Layers that share a weight may read it in two layouts.
            return 0 if any(kind_of(reader) in PRODUCTS for reader in index.readers[node.output[0]]) else None
    return None
