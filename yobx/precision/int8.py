"""The precisions `int8-weights` and `int8`.

    a weight           becomes   Cast(int8 weight) * scales, which a runtime folds when it loads the file
    Relu(Conv(x, w))   becomes   DQ(Q(Relu(Conv(DQ(Q(x)), DQ(w), DQ(bias)))))       with `int8` only
    MatMul(x, w)       becomes   MatMul(DQ(Q(x)), DQ(w)), and Gemm likewise         with `int8` only

Q and DQ are QuantizeLinear and DequantizeLinear. onnxruntime fuses a Conv only with a pair behind it. Its integer
products can return floats, which spares their results a rounding.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import cache

import numpy as np
from onnx import NodeProto

from yobx.builder.dtypes import FLOAT16, FLOAT32, INT32
from yobx.builder.export import ExportedModel
from yobx.precision.activations import Activations
from yobx.precision.float16_limits import fits_float16
from yobx.precision.graph_index import GraphIndex, key_of
from yobx.precision.growth import growing_values
from yobx.precision.pair_placement import Placement, integer_layers
from yobx.precision.parts import Part, in_graph_order
from yobx.precision.rewriter import Rewriter
from yobx.precision.weights import LayerWeight, find_weights
from yobx.targets.target import Int8Form

_INT8 = np.dtype(np.int8)
#: A bias may take this many steps, which leaves int32 as much again for the sum of products.
_LARGEST_BIAS = 2**30
_LONG_VECTOR = 1024


class Int8Weights:
    """The `Scheme` that lowers only the storage of weights."""

    def __init__(self, index: GraphIndex, form: Int8Form) -> None:
        self.index, self.form = index, form
        self.weights = find_weights(index)
        self.parts = [Part(name, weight.layer, _saved_bytes(weight)) for name, weight in self.weights.items()]
        self.left_out: list[Part] = []

    def write(self, lowered: Collection[str]) -> ExportedModel:
        return _WeightWriter(self, lowered).run()


class Int8(Int8Weights):
    """The `Scheme` that also quantises the operands of convolutions and products. Its `activations` need runs."""

    def __init__(self, index: GraphIndex, form: Int8Form, state: Collection[tuple[str, str]], max_error: float) -> None:
        super().__init__(index, form)
        self._max_error = max_error
        growing = growing_values(index, state)
        self.layers = [node for node in integer_layers(index, self.weights) if node.input[0] not in growing]
        quantized = {node.input[1] for node in self.layers}
        self.left_out = [
            Part(name, x.layer) for name, x in self.weights.items() if x.is_kernel and name not in quantized
        ]
        self.activations = Activations(index.model, Placement(index, self.layers, form).ranges)
        arithmetic = [Part(key_of(node), node.name or key_of(node), weights=(node.input[1],)) for node in self.layers]
        self.parts = in_graph_order(self.parts, arithmetic)
        self.scale_and_zero_point = cache(self._scale_and_zero_point)

    def write(self, lowered: Collection[str]) -> ExportedModel:
        return _PairWriter(self, lowered).run()

    def _scale_and_zero_point(self, name: str) -> tuple[np.float32, np.generic]:
        dtype = self.form.activations
        low, high = self.activations.histograms[name].best_range(dtype == _INT8, self._max_error)
        scale = np.float32(max((high - low) / 255, 1e-20) if high > low else 1)
        return scale, dtype.type(0 if dtype == _INT8 else round(-low / float(scale)))


def _saved_bytes(weight: LayerWeight) -> int:
    stored = weight.stored
    return stored.nbytes - math.prod(stored.shape) - stored.shape[weight.axis] * stored.dtype.itemsize


class _WeightWriter(Rewriter):
    def __init__(self, scheme: Int8Weights, lowered: Collection[str]) -> None:
        super().__init__(scheme.index)
        self.form = scheme.form
        self.weights = {name: weight for name, weight in scheme.weights.items() if name in lowered}
        self._widened = cache(self._widen)

    def rewrite(self, node: NodeProto) -> None:
        node.input[:] = [self._widened(name) if name in self.weights else name for name in node.input]
        self.keep(node)

    def _widen(self, name: str) -> str:
        weight = self.weights[name]
        if not self.form.casts_weights:
            scales = weight.scales(weight.stored.dtype)
            return self.dequantize(self.store_weight(weight.in_8_bits(scales, _INT8)), scales, np.int8(0), weight.axis)
        weight, input_factors = weight.balanced or (weight, None)
        dtype = weight.stored.dtype
        scales = weight.scales(dtype)
        if fits_float16(scales.min()) and fits_float16(scales.max()):
            scales = scales.astype(FLOAT16).astype(dtype)  # The levels are rounded to these, so that loses nothing.
        result = self.cast(self.store_weight(weight.in_8_bits(scales, _INT8)), dtype)
        for factors in (weight.along_axis(scales), input_factors):
            if factors is not None:
                operands = [result, self._store_factors(f"{name}_scale", factors)]
                result = self.add("Mul", operands, self.new_name(f"{name}_scaled"))
        return result

    def _store_factors(self, name: str, factors: np.ndarray) -> str:
        """Stores a vector of factors, in float16 if it is long and float16 holds it exactly."""
        if factors.size < _LONG_VECTOR or factors.dtype == FLOAT16 or not fits_float16(factors.max()):
            return self.store(name, factors)
        half = factors.astype(FLOAT16)
        return (
            self.cast(self.store(name, half), factors.dtype) if (half == factors).all() else self.store(name, factors)
        )

    def dequantize(self, levels: str, scales: np.ndarray, zero_point: np.generic, axis: int) -> str:
        zero_points = self.store(f"{levels}_zero_point", np.full(scales.shape, zero_point))
        operands = [levels, self.store(f"{levels}_scale", scales), zero_points]
        return self.add("DequantizeLinear", operands, self.new_name(f"{levels}_dequantized"), axis=axis)


class _PairWriter(_WeightWriter):
    def __init__(self, scheme: Int8, lowered: Collection[str]) -> None:
        super().__init__(scheme, lowered)
        self._scheme = scheme
        layers = [node for node in scheme.layers if key_of(node) in lowered]
        self._layers = set(map(key_of, layers))
        self._placement = Placement(scheme.index, layers, scheme.form)
        self._parameters, self._rounded = cache(self._store_parameters), cache(self._add_pair)
        self._kernels: dict[tuple[str, bytes], str] = {}

    def rewrite(self, node: NodeProto) -> None:
        if key_of(node) in self._layers:
            self._quantize_operands(node)
        if (result := key_of(node)) in self._placement.results:
            node.output[0] = self.new_name(f"{result}_unrounded")
        super().rewrite(node)
        if result in self._placement.results:
            self._add_pair(result, node.output[0])

    def _quantize_operands(self, node: NodeProto) -> None:
        x, weight = node.input[0], self.weights[node.input[1]]
        node.input[0] = x if x in self._placement.results else self._rounded(x)
        scales, input_scale = weight.scales(FLOAT32), self._scheme.scale_and_zero_point(self._placement.ranges[x])[0]
        if any(node.input[2:]) and self.form.is_fully_integer:
            bias = self.index.constants[node.input[2]].read().reshape(-1).astype(float)
            scales = np.maximum(scales, np.abs(bias) / input_scale / _LARGEST_BIAS).astype(FLOAT32)
            steps = scales * input_scale
            levels = self.store(f"{node.input[2]}_int32", np.rint(bias / steps).astype(INT32))
            node.input[2] = self.dequantize(levels, steps, np.int32(0), axis=0)
        if (key := (node.input[1], scales.tobytes())) not in self._kernels:
            dtype = self.form.weights
            zero_point = dtype.type(0 if dtype == _INT8 else 128)
            levels = self.store_weight(weight.in_8_bits(scales, dtype, int(zero_point)))
            self._kernels[key] = self.dequantize(levels, scales, zero_point, weight.axis)
        node.input[1] = self._kernels[key]

    def _add_pair(self, name: str, unrounded: str = "") -> str:
        """Adds the pair for the value `name`. If its node now computes `unrounded`, the pair takes over the name."""
        parameters = self._parameters(self._placement.ranges[name])
        levels = self.add("QuantizeLinear", [unrounded or name, *parameters], self.new_name(f"{name}_quantized"))
        return self.add(
            "DequantizeLinear", [levels, *parameters], name if unrounded else self.new_name(f"{name}_rounded")
        )

    def _store_parameters(self, name: str) -> tuple[str, str]:
        scale, zero_point = self._scheme.scale_and_zero_point(name)
        return self.store(f"{name}_scale", scale), self.store(f"{name}_zero_point", zero_point)
