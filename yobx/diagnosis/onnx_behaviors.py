"""How ONNX's operators react to rounding. The diagnosis needs this where the source is itself an ONNX file."""

from yobx.frontend.op_behavior import Behavior, behavior_table

behavior_of = behavior_table(
    {
        Behavior.JUMPS: "Ceil Floor Mod Round Sign ThresholdedRelu QuantizeLinear DynamicQuantizeLinear",
        Behavior.TIES: "ArgMax ArgMin TopK",
        Behavior.SUMS: """
            Sum Mean ReduceSum* ReduceMean ReduceLogSum* CumSum LogCumSumExp MeanVarianceNormalization Einsum Gemm
            *MatMul* *Conv* *AveragePool LinearAttention LinearClassifier LinearRegressor
        """,
    }
)
