"""The `opencv` target, for the dnn module of OpenCV 5.1.

Where one form serves OpenCV 4 too, the rewrites choose it. That version needs static sizes for most models, and has no
control flow. Start at the table below. What OpenCV gets wrong in other targets' files too is in `misread`.
"""

from __future__ import annotations

from functools import partial

from yobx.parity.engines.engine import Engine
from yobx.passes.runner import Pass
from yobx.targets.fitting import RuntimeTable, fitted_target
from yobx.targets.misread.tripwires import keep_out_opencv_4
from yobx.targets.onnxruntime.kernel_dtypes import run_in_float32
from yobx.targets.opencv import limits, operands, recurrent, rewrites, windows

_OPERATORS = """
    Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization BitShift
    BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast CastLike Ceil Celu CenterCropPad Clip Compress Concat
    Constant ConstantOfShape Conv ConvInteger ConvTranspose Cos Cosh CumSum DFT DepthToSpace DequantizeLinear Det Div
    Dropout DynamicQuantizeLinear Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements
    GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HannWindow
    HardSigmoid HardSwish Hardmax Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu
    Less LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul MatMulInteger Max MaxPool Mean Min Mish Mod Mul
    Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow QLinearConv QLinearMatMul QuantizeLinear RNN
    RandomNormalLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize RoiAlign Round ScatterElements ScatterND Selu Shape Shrink
    Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh
    ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze Where Xor
"""
_TABLE = RuntimeTable(
    title="OpenCV",
    newest_opset=20,
    operators=frozenset(_OPERATORS.split()),
    dtypes={"bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16"},
    rewrites={**rewrites.RULES, **windows.RULES, **recurrent.RULES},
    passes=[
        Pass("fitting", operands.prepare_operands, required=True),
        # OpenCV widens the input of a float16 LayerNormalization, and not its scale.
        Pass("fitting", partial(run_in_float32, ["LayerNormalization"]), required=True),
        Pass("tripwires", keep_out_opencv_4),
    ],
    limits=limits.LIMITS,
)
OPENCV = fitted_target("opencv", _TABLE, Engine("opencv"))
