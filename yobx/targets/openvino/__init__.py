"""The `openvino` target, for the CPU device of OpenVINO 2026 with its inference precision set to f32.

Start at the table below. `rewrites` and `integers` fit a graph to OpenVINO, and `limits` refuses the rest.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from yobx.builder import editor
from yobx.parity.engines.engine import Engine
from yobx.passes.runner import Pass
from yobx.targets.fitting import RuntimeTable, fitted_target
from yobx.targets.openvino.integers import keep_integers_exact
from yobx.targets.openvino.limits import GENERAL_LIMITS, LIMITS, warn_of_narrow_dtypes
from yobx.targets.openvino.rewrites import GUARDS, REWRITES

_OPERATORS = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization BitShift BitwiseAnd
    BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Compress Concat Constant ConstantOfShape Conv
    ConvInteger ConvTranspose Cos Cosh CumSum DFT DeformConv DepthToSpace DequantizeLinear Div Dropout
    DynamicQuantizeLinear Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu
    Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample HardSigmoid HardSwish Hardmax
    Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax
    Loop LpNormalization LpPool MatMul MatMulInteger Max MaxPool MaxRoiPool MaxUnpool Mean MeanVarianceNormalization Min
    Mish Mod Mul Multinomial Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow QLinearConv QLinearMatMul
    QuantizeLinear RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize
    ReverseSequence RoiAlign Round ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax
    Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu Unique
    Unsqueeze Where Xor
"""
_TABLE = RuntimeTable(
    title="OpenVINO",
    newest_opset=20,
    operators=frozenset(_OPERATORS.split()),
    # It computes uint32 and uint64 as int32, and drops a Cast to bfloat16.
    dtypes={"bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16"},
    rewrites=REWRITES,
    passes=[
        Pass("fitting", partial(editor.sweep_by_kind, GUARDS), required=True),
        Pass("fitting", keep_integers_exact, required=True),
        Pass("runtime_limits", warn_of_narrow_dtypes, required=True),
    ],
    limits=LIMITS,
    general_limits=GENERAL_LIMITS,
)
# Before opset 18, the bitwise operators would be written on unsigned integers.
OPENVINO = replace(fitted_target("openvino", _TABLE, Engine("openvino")), default_opset=18)
