"""The operators that TensorRT has, and the dtypes of the data that each one takes."""

from __future__ import annotations

from yobx.builder.facts import Node
from yobx.builder.schemas import REDUCTIONS

_FLOATS = "float32 float16 bfloat16"
_NUMBERS = f"{_FLOATS} int32 int64"

_OPERATORS_BY_DTYPES = {
    f"{_NUMBERS} bool uint8": "Cast CastLike",
    f"{_NUMBERS} bool": """Concat Constant ConstantOfShape Expand EyeLike Flatten Gather GatherElements GatherND
        Identity If Loop OneHot Reshape ReverseSequence Shape Size Slice Split Squeeze Tile Transpose Trilu Unsqueeze
        Where""",
    _NUMBERS: f"""Abs Add ArgMax ArgMin Clip CumSum DepthToSpace Div Equal Greater GreaterOrEqual Less LessOrEqual Max
        Min Mod Mul Neg Pad Pow ScatterElements ScatterND Shrink Sign SpaceToDepth Sub Sum TopK
        {" ".join(REDUCTIONS - {"ReduceL2", "ReduceLogSum", "ReduceLogSumExp"})}""",
    _FLOATS: """Acos Acosh Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Ceil Celu Conv ConvTranspose
        Cos Cosh Dropout Einsum Elu Erf Exp Floor GRU Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool
        GroupNormalization HardSigmoid HardSwish Hardmax InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization
        LeakyRelu Log LogSoftmax MatMul MaxPool Mean MeanVarianceNormalization PRelu QuantizeLinear RMSNormalization RNN
        RandomNormal RandomNormalLike RandomUniform RandomUniformLike Reciprocal ReduceL2 ReduceLogSum ReduceLogSumExp
        Relu Resize RotaryEmbedding Round Scan Selu Sigmoid Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh
        ThresholdedRelu""",
    f"{_FLOATS} int32": "TensorScatter",
    "float32 float16": "DeformConv GridSample LpNormalization LpPool Mish NonMaxSuppression NonZero RoiAlign",
    "float32 int32 int64": "Range",
    "float32": "BlackmanWindow HammingWindow HannWindow STFT",
    "bool": "And Not Or Xor",
    "int8": "DequantizeLinear",
}
#: For each operator, the names of the dtypes that its data may have.
OPERATORS = {
    op_type: frozenset(dtypes.split())
    for dtypes, op_types in _OPERATORS_BY_DTYPES.items()
    for op_type in op_types.split()
}
#: These operators' first operand is a condition, an index or a size, if they have one.
_TYPED_BY_RESULT = frozenset(
    {"BlackmanWindow", "Constant", "ConstantOfShape", "HammingWindow", "HannWindow", "If", "Loop", "OneHot", "Where"}
    | {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


def data_of(node: Node) -> str:
    """Returns the value whose dtype `OPERATORS` speaks of."""
    return node.results[0] if node.kind in _TYPED_BY_RESULT else node.operands[0]
