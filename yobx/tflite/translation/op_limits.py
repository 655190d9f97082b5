"""The limits of the ops that convert, and the reasons against those that do not. `yobx ops` prints both."""

from __future__ import annotations

from yobx.frontend.op_catalog import refusal_reason

#: Each key lists op types, in which * stands for any text.
LIMITS = {
    "MaxPoolingWithArgmax2D MaxUnpooling2D": "the strides must equal the size of the window",
    "MaxUnpooling2D": "its indices must come from a MaxPoolingWithArgmax2D",
    "NON_MAX_SUPPRESSION_V*": "among equal scores the first box comes first, where LiteRT leaves the order open",
    "TFLite_Detection_PostProcess": (
        "the batch size must be 1; unused rows are zero; with max_classes_per_detection above 1, classes with equal"
        " scores are in rising order, where LiteRT leaves the order open"
    ),
    "RANDOM_* MULTINOMIAL": "the values differ from LiteRT's, and have the same distribution",
    "*LSTM": "on floats with no activation, the output gate multiplies the candidate and not the cell, as in LiteRT",
    "REDUCE_PROD": "if it is quantised, the axes must be constant",
    "QUANTIZE": "the level for NaN is open, as it is in LiteRT, and a number far out of range always saturates",
    "FAKE_QUANT": "narrow_range must be off, as in LiteRT",
    "POW": "an integer power that overflows wraps around, where LiteRT leaves it open",
    "BITCAST": "the file fails on NaN, whose bits ONNX cannot read",
    "HASHTABLE_IMPORT": "the keys and the values must be constants, and the op must be outside branches and loops",
    "LSH_PROJECTION": "each row of the input must hold a fixed count of numbers, in at most 16 bytes",
    "SKIP_GRAM": "a gram has at most 16 words, in at most 4096 patterns of gaps",
    "RANGE": "it must count in integers or in float32",
    "*REDUCE_WINDOW": "the maximum or minimum of a window with NaN is NaN, where LiteRT's depends on its position",
    "TOPK_V2": "the place of NaN in the order is open, as it is in LiteRT",
    "READ_VARIABLE": "the result has the size that the file stores, as in LiteRT, even if the variable has grown",
    "IF WHILE": "a handle must be the same on every path",
}
REFUSED = {
    "Flex*": (
        "it is a TensorFlow op that LiteRT runs only with the Flex delegate: convert the SavedModel or Keras model that"
        " the file came from"
    ),
    "CALL CONCAT_EMBEDDINGS DELEGATE PLACEHOLDER_FOR_GREATER_OP_CODES STABLEHLO_*": "LiteRT has no kernel for it",
    "edgetpu-custom-op ethos-u": "it holds code for an accelerator: convert the file from before it was compiled",
}
FLEX_ADVICE = (
    "Flex ops are TensorFlow's own, and LiteRT runs them only with the Flex delegate, so no file could be checked."
    " Convert the SavedModel or the Keras model that this file came from."
)


def is_flex(op_type: str) -> bool:
    return op_type.startswith("Flex")


def reason_against(op_type: str) -> str:
    return refusal_reason(op_type, REFUSED)
