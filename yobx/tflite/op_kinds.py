"""Classes of ops that both the converters and `verify` treat specially."""

from __future__ import annotations

from yobx.tflite.graph import Op

RANDOM = frozenset({"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"})
#: The custom ops for which LiteRT's interpreter has a kernel.
CUSTOM_IN_LITERT = frozenset(
    {
        "AudioSpectrogram",
        "Convolution2DTransposeBias",
        "MaxPoolingWithArgmax2D",
        "MaxUnpooling2D",
        "Mfcc",
        "NumericVerify",
        "TFLite_Detection_PostProcess",
    }
)
_LAYERS = ("BATCH_MATMUL", "CONV_2D", "FULLY_CONNECTED", "LSTM", "RNN", "SVDF", "TRANSPOSE_CONV")


def quantizes_its_input(op: Op) -> bool:
    """Whether this is a *hybrid* layer, as in a dynamic-range file: it has quantised weights, and takes floats.

    Its kernel quantises those floats with a scale from their own range, and multiplies in integers.
    """
    if not op.type.endswith(_LAYERS) or not op.outputs or op.outputs[0].type != "FLOAT32":
        return False
    return any(tensor.is_quantized for tensor in op.operands)
