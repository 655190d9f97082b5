"""Ops on complex tensors. The ONNX value of such a tensor has an extra last axis, for the real and imaginary parts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.einsum import einsum
from yobx.lowering.terms import Term, broadcast, in_float64
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, ignoring_op
from yobx.tensorflow.registry import BUILT_IN, COMPLEX, built_in
from yobx.tensorflow.translation.bindings import numpy_dtype
from yobx.tensorflow.translation.results import has_doubtful_shapes

#: Ops that treat the real and the imaginary part separately, and in the same way.
_LINEAR = """Add AddN AddV2 BatchToSpaceND BiasAdd BroadcastTo ConcatV2 Cumsum DepthToSpace Diag DiagPart
    DynamicPartition DynamicStitch ExpandDims Fill Gather GatherNd GatherV2 MatrixBandPart MatrixDiagPartV3 MatrixDiagV3
    MatrixSetDiagV3 Mean MirrorPad Neg OneHot Pack Pad PadV2 Reshape ReverseSequence ReverseV2 Roll ScatterNd
    SegmentMean SegmentSum Select SelectV2 Slice SpaceToBatchND SpaceToDepth Split SplitV Squeeze StridedSlice
    StridedSliceGrad Sub Sum TensorScatterAdd TensorScatterSub TensorScatterUpdate TensorStridedSliceUpdate Tile
    Transpose Unpack UnsortedSegmentSum ZerosLike"""
#: Ops whose converter for real tensors also works on the stored pairs.
_PASS_THROUGH = "Const EnsureShape Identity IdentityN PreventGradient ReadVariableOp Snapshot StopGradient"
#: Ops that read only the shape of their input.
_SHAPE_ONLY = "Rank Shape ShapeN Size"


def complex_formula(*op_types: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a decorator that registers `function(op, *inputs)`. Each complex input and result is a `Complex`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def convert(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
            return _store(sts, op.outputs[0], function(op, *(_operand(g, sts, tensor) for tensor in op.inputs)))

        COMPLEX.update(dict.fromkeys(op_types, convert))
        built_in(*(op_type for op_type in op_types if op_type not in BUILT_IN))(convert)
        return function

    return register


def _operand(g: Builder, sts: State, tensor: tf.Tensor) -> Any:
    """Returns a `Complex` for a complex tensor, and a `Term` for any other."""
    name = sts[tensor.name]
    if not tensor.dtype.is_complex:
        return Term(g, name)
    parts = sts.shared.parts.get(name)
    return Complex.from_pairs(Term(g, name)) if parts is None else Complex(Term(g, parts[0]), Term(g, parts[1]))


def _store(sts: State, tensor: tf.Tensor, result: Complex | Term) -> str:
    """Returns the ONNX value for the output `tensor`. It records a complex result's parts, for the next op to reuse."""
    dtype = numpy_dtype(tensor.dtype.real_dtype)
    if isinstance(result, Term):
        return result.cast(dtype).name
    result = result.map(lambda part: part.cast(dtype))
    if tensor.shape.rank is not None and not has_doubtful_shapes(sts, tensor.op):
        for part in result:
            part.g.annotate(part.name, shape=tensor.shape.as_list())
    name = result.pairs().name
    sts.shared.parts[name] = result.real.name, result.imag.name
    return name


def _convert_part(g: Builder, sts: State, op: Op, part_index: int) -> list[Term]:
    """Runs the op's converter for real tensors, on the real (0) or the imaginary (1) part of each complex input."""
    complex_inputs = [tensor for tensor in op.inputs if tensor.dtype.is_complex]
    originals = {tensor.name: sts[tensor.name] for tensor in complex_inputs}
    sts.update({tensor.name: _operand(g, sts, tensor)[part_index].name for tensor in complex_inputs})
    try:
        results = BUILT_IN[op.type](g, sts, [g.unique_name("part") for _ in op.outputs], op)
    finally:
        sts.update(originals)
    return [Term(g, name) for name in ([results] if isinstance(results, str) else results)]


def _convert_linear(g: Builder, sts: State, outputs: list[str], op: Op) -> list[str]:
    conjugates = op.type == "ConjugateTranspose"
    parts = zip(op.outputs, _convert_part(g, sts, op, 0), _convert_part(g, sts, op, 1), strict=True)
    return [_store(sts, tensor, Complex(real, -imag if conjugates else imag)) for tensor, real, imag in parts]


def _convert_shape_only(g: Builder, sts: State, outputs: list[str], op: Op) -> list[str]:
    return [size.name for size in _convert_part(g, sts, op, 0)]


def _convert_pass_through(g: Builder, sts: State, outputs: list[str], op: Op) -> Any:
    return BUILT_IN[op.type](g, sts, outputs, op)


COMPLEX.update(dict.fromkeys([*_LINEAR.split(), "ConjugateTranspose"], _convert_linear))
COMPLEX.update(dict.fromkeys(_SHAPE_ONLY.split(), _convert_shape_only))
COMPLEX.update(dict.fromkeys(_PASS_THROUGH.split(), _convert_pass_through))


def _ones_like(z: Complex) -> Complex:
    return z.constant(1).map(lambda part: part.expand(z.real.shape))


def _squared_difference(a: Complex, b: Complex) -> Complex:
    return Complex.from_real((a.real - b.real) ** 2.0 + (a.imag - b.imag) ** 2.0)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Angle": Complex.angle,
    "Complex": lambda real, imag: Complex(*broadcast(real, imag)),
    "ComplexAbs": Complex.magnitude,
    "Conj": lambda z: z.conjugate(),
    "Cos": in_float64(Complex.cos),
    "Div": Complex.divided_by,
    "DivNoNan": lambda a, b: a.divided_by(b).replaced(b.is_zero(), 0),
    "Equal": Complex.equals,
    "Exp": Complex.exp,
    "Imag": lambda z: z.imag,
    "Log": in_float64(Complex.log),
    "Mul": Complex.times,
    "MulNoNan": lambda a, b: a.times(b).replaced(b.is_zero(), 0),
    "NotEqual": lambda a, b: ~a.equals(b),
    "OnesLike": _ones_like,
    "Pow": in_float64(Complex.power),
    "Real": lambda z: z.real,
    "RealDiv": Complex.divided_by,
    "Reciprocal": lambda z: z.constant(1).divided_by(z),
    "Rsqrt": lambda z: z.constant(1).divided_by(z.sqrt()),
    "Sign": Complex.sign,
    "Sin": in_float64(Complex.sin),
    "Sqrt": Complex.sqrt,
    "Square": lambda z: z.times(z),
    "SquaredDifference": _squared_difference,
    "Tanh": in_float64(Complex.tanh),
}
for _op_type, _function in _ELEMENTWISE.items():
    complex_formula(_op_type)(ignoring_op(_function))


@complex_formula("Cast")
def convert_cast(op: Op, x: Complex | Term) -> Complex | Term:
    target = op.outputs[0].dtype
    if op.get_attr("Truncate") and target.real_dtype.size < op.inputs[0].dtype.real_dtype.size:
        raise ConversionError("with Truncate=True it cuts off a float's last bits, and ONNX's Cast can only round")
    if isinstance(x, Term):
        return Complex.from_real(x.cast(numpy_dtype(target.real_dtype)))
    if target.is_complex:
        return x
    return ~x.is_zero() if target == tf.bool else x.real


@complex_formula("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def convert_matmul(op: Op, a: Complex, b: Complex) -> Complex:
    def factor(z: Complex, flag: str) -> Complex:
        if not op.get_attr(flag):
            return z
        return (z.conjugate() if flag.startswith("adj") else z).map(lambda part: part.T)

    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    return factor(a, flags[0]).times(factor(b, flags[1]), lambda x, y: x @ y)


@complex_formula("Einsum")
def convert_einsum(op: Op, z: Complex, other: Complex | None = None) -> Complex:
    contract = partial(einsum, attribute(op, "equation"))
    return z.map(contract) if other is None else z.times(other, contract)
