"""Says how TensorFlow's ops react to rounding and what they leave undefined. See `Behavior`."""

from yobx.frontend.op_behavior import Behavior, behavior_table

behavior_of = behavior_table(
    {
        Behavior.JUMPS: """
            Ceil Floor FloorDiv FloorMod Mod Rint Round Sign TruncateDiv TruncateMod FakeQuant* Quantize* Angle Atan2
            RGBToHSV
        """,
        Behavior.QUANTIZES: "FakeQuant*Args FakeQuant*Vars FakeQuant*PerChannel QuantizeAndDequantizeV?",
        Behavior.TIES: "ApproxTopK ArgMax ArgMin InTopK* MaxPoolWithArgmax TopK TopKV2",
        Behavior.ANY_ORDER: "ApproxTopK",
        Behavior.PICKS_BY_SCORE: "CombinedNonMaxSuppression",
        Behavior.SUMS: """
            Sum Mean Cumsum CumulativeLogsumexp *SegmentSum* *SegmentMean* SparseReduceSum* Einsum *MatMul*
            Conv Conv2D* Conv3D* DepthwiseConv2d* AvgPool* FractionalAvgPool ResizeBilinear*
        """,
        Behavior.FREE_SIGNS: "Qr SelfAdjointEig* Svd",
        Behavior.UNDEFINED: "Empty",
        Behavior.WORKSPACE: "FusedBatchNorm*",
        Behavior.CASTS: "Cast",
        Behavior.APPROXIMATES: "Sigmoid Tanh Erf Erfc Softplus Elu Selu Sin Cos *LSTM* GRU* CudnnRNN*",
        Behavior.SATURATES: "Sigmoid Softmax Tanh",
        Behavior.INTERPOLATES: "ResizeArea ResizeBi* ScaleAndTranslate CropAndResize ImageProjectiveTransform*",
        Behavior.SLIDES: """
            Conv Conv2D Conv3D DepthwiseConv2dNative AvgPool AvgPool3D MaxPool MaxPoolV2 MaxPool3D BatchToSpaceND
        """,
        Behavior.FACTORISES: "Cholesky *Determinant Lu MatrixInverse Matrix*Solve* Qr SelfAdjointEig* Svd",
        Behavior.MEASURES: "Shape ShapeN Size Rank ZerosLike OnesLike TensorListLength TensorListElementShape",
    }
)
