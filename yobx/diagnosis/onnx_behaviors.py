"""How ONNX's operators react to rounding. `verify` needs this where the source is itself an ONNX file."""

from yobx.frontend.op_behavior import Behavior, behavior_table

behavior_of = behavior_table(
    {
        Behavior.JUMPS: "Ceil Floor Mod Round Sign ThresholdedRelu QuantizeLinear DynamicQuantizeLinear",
        Behavior.CASTS: "Cast CastLike",
        Behavior.APPROXIMATES: "Sigmoid Tanh Erf Gelu Softplus Mish Elu Selu Celu Sin Cos LSTM GRU RNN",
        Behavior.SATURATES: "Sigmoid Softmax Tanh",
        Behavior.INTERPOLATES: "Resize GridSample RoiAlign",
        Behavior.SLIDES: "Conv AveragePool MaxPool",
        Behavior.MEASURES: "Shape Size SequenceLength",
        Behavior.TIES: "ArgMax ArgMin TopK",
        Behavior.SUMS: """
            Sum Mean ReduceSum* ReduceMean ReduceLogSum* CumSum LogCumSumExp MeanVarianceNormalization Einsum Gemm
            *MatMul* *Conv* *AveragePool LinearAttention LinearClassifier LinearRegressor
        """,
    }
)
