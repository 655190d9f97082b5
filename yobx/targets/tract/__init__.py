"""The `tract` target, for tract 0.23 once it is given the sizes of the inputs.

Start at the table below. `rewrites`, `sizes` and `control_flow` fit a graph to tract, and `limits` refuses the rest.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from yobx.builder import editor
from yobx.parity.engines.engine import Engine
from yobx.passes.runner import Pass
from yobx.targets.fitting import RuntimeTable, fitted_target
from yobx.targets.onnxruntime.kernel_dtypes import run_in_float32
from yobx.targets.tract.control_flow import fit_control_flow
from yobx.targets.tract.limits import GENERAL_LIMITS, LIMITS
from yobx.targets.tract.rewrites import GUARDS, LATE_REWRITES, REWRITES
from yobx.targets.tract.sizes import separate_integers_from_sizes

_OPERATORS = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization BitShift BitwiseAnd
    BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Clip Concat Constant ConstantOfShape Conv ConvInteger
    ConvTranspose Cos Cosh CumSum DFT DepthToSpace DequantizeLinear Div Dropout DynamicQuantizeLinear Einsum Elu Equal
    Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool
    Greater GreaterOrEqual GridSample HardSigmoid HardSwish Hardmax Identity If InstanceNormalization IsInf IsNaN LRN
    LSTM LayerNormalization LeakyRelu Less LessOrEqual Log Loop LpNormalization MatMul MatMulInteger Max MaxPool Mean
    MeanVarianceNormalization Min Mish Mod Mul Multinomial Neg NonMaxSuppression NonZero Not Or PRelu Pad Pow
    QLinearConv QLinearMatMul QuantizeLinear RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range
    Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu Reshape Resize Round Scan ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh
    Size Slice Softmax Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose
    Trilu Unsqueeze Where Xor
"""
_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
#: In float16, tract does not load these or gets them wrong.
_FLOAT32_ONLY = ("GRU", "Gemm", "LSTM", "LogSoftmax", "MeanVarianceNormalization", "RNN")
_TABLE = RuntimeTable(
    title="tract",
    newest_opset=20,
    operators=frozenset(_OPERATORS.split()),
    dtypes={"bool", "float16", "float32", "float64", *_INTEGERS},
    rewrites=REWRITES,
    passes=[
        Pass("fitting", fit_control_flow, required=True),
        Pass("fitting", partial(editor.sweep_by_kind, GUARDS), required=True),
        Pass("fitting", separate_integers_from_sizes, required=True),
        Pass("fitting", partial(run_in_float32, _FLOAT32_ONLY), required=True),
    ],
    late_rewrites=LATE_REWRITES,
    limits=LIMITS,
    general_limits=GENERAL_LIMITS,
)
# `sizes` needs CastLike, of opset 15. From opset 18 on, bitwise operators and scatters need no decomposition.
TRACT = replace(
    fitted_target("tract", _TABLE, Engine("tract")), default_opset=18, opsets=lambda: range(15, _TABLE.newest_opset + 1)
)
