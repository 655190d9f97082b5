"""Says how TFLite's ops react to rounding and what they leave undefined. See `Behavior`."""

from __future__ import annotations

from yobx.frontend.op_behavior import Behavior, behavior_table

behavior_of = behavior_table(
    {
        Behavior.JUMPS: """
            CEIL FLOOR FLOOR_DIV FLOOR_MOD ROUND SIGN ATAN2 FAKE_QUANT MaxPoolingWithArgmax2D
            TFLite_Detection_PostProcess
        """,
        Behavior.QUANTIZES: "FAKE_QUANT QUANTIZE",
        Behavior.TIES: "ARG_MAX ARG_MIN TOPK_V2",
        Behavior.SUMS: """
            SUM MEAN CUMSUM *SEGMENT_SUM BATCH_MATMUL FULLY_CONNECTED *CONV* AVERAGE_POOL_2D RESIZE_BILINEAR SVDF
            Convolution2DTransposeBias
        """,
        Behavior.CASTS: "CAST",
        Behavior.APPROXIMATES: "LOGISTIC TANH GELU ELU SIN COS *LSTM *RNN",
        Behavior.SATURATES: "LOGISTIC SOFTMAX TANH",
        Behavior.INTERPOLATES: "RESIZE_BILINEAR",
        Behavior.SLIDES: "CONV_2D CONV_3D DEPTHWISE_CONV_2D *_POOL_2D BATCH_TO_SPACE_ND",
        Behavior.MEASURES: "SHAPE RANK ZEROS_LIKE",
    }
)
