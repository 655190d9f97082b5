"""Says how TensorFlow's ops react to rounding and what they leave undefined, which the diagnosis needs to know."""

from yobx.frontend.op_behavior import Behavior, behavior_table

behavior_of = behavior_table(
    {
        Behavior.JUMPS: "Ceil Floor FloorDiv FloorMod Mod Rint Round Sign TruncateDiv TruncateMod FakeQuant* Quantize*",
        Behavior.TIES: "ApproxTopK ArgMax ArgMin InTopK* MaxPoolWithArgmax TopK TopKV2",
        Behavior.SUMS: """
            Sum Mean Cumsum CumulativeLogsumexp *SegmentSum* *SegmentMean* SparseReduceSum* Einsum *MatMul*
            Conv Conv2D* Conv3D* DepthwiseConv2d* AvgPool* FractionalAvgPool ResizeBilinear*
        """,
        Behavior.FREE_SIGNS: "Qr SelfAdjointEig* Svd",
        Behavior.UNDEFINED: "Empty",
        Behavior.WORKSPACE: "FusedBatchNorm*",
    }
)
