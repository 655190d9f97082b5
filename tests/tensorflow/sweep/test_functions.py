"""Each public function, found by introspection, converts to the right answer or is refused by name."""

import inspect

import keras
import pytest
import tensorflow as tf

import yobx
from tests.tensorflow.sweep import keras_functions, tensorflow_functions
from tests.tensorflow.sweep.calls import BATCHES, call, check_call, convert_call, for_each
from tests.tensorflow.sweep.keras_functions import IMAGES, X

MODULES = {
    "keras.ops": (keras.ops, keras_functions.OPS),
    "keras.ops.image": (keras.ops.image, keras_functions.IMAGE),
    "keras.activations": (keras.activations, keras_functions.ACTIVATIONS),
    "tf.math": (tf.math, tensorflow_functions.MATH),
    "tf.nn": (tf.nn, tensorflow_functions.NN),
    "tf.image": (tf.image, tensorflow_functions.IMAGE),
    "tf.linalg": (tf.linalg, tensorflow_functions.LINALG),
    "tf.signal": (tf.signal, tensorflow_functions.SIGNAL),
    "tf.bitwise": (tf.bitwise, tensorflow_functions.BITWISE),
}
FUNCTIONS = {
    f"{prefix}.{name}": (function, calls.get(name))
    for prefix, (module, calls) in MODULES.items()
    for name, function in inspect.getmembers(module, callable)
    if not name.startswith("_") and not inspect.isclass(function)
}
LEFT_OUT = for_each(
    {
        "keras.activations.deserialize keras.activations.get keras.activations.serialize keras.ops.dtype "
        "keras.ops.is_tensor keras.ops.convert_to_numpy": "it gives no tensor",
    }
)
#: With the op that the refusal must name.
REFUSED = for_each(
    {
        "keras.ops.eig tf.linalg.eig tf.linalg.eigvals": "Eig",
        "keras.ops.eigh tf.linalg.eigh": "SelfAdjointEigV2",
        "keras.ops.lstsq keras.ops.svd tf.linalg.svd": "Svd",
        "tf.image.adjust_jpeg_quality tf.image.decode_jpeg tf.image.random_jpeg_quality "
        "tf.image.stateless_random_jpeg_quality": "DecodeJpeg",
        "tf.image.decode_and_crop_jpeg": "DecodeAndCropJpeg",
        "tf.image.decode_bmp": "DecodeBmp",
        "tf.image.decode_gif": "DecodeGif",
        "tf.image.decode_image": "DecodeImage",
        "tf.image.decode_jxl": "DecodeJxl",
        "tf.image.decode_png": "DecodePng",
        "tf.image.decode_webp": "DecodeWebP",
        "tf.image.encode_jpeg": "EncodeJpeg",
        "tf.image.encode_png": "EncodePng",
        "tf.image.extract_jpeg_shape": "ExtractJpegShape",
        "tf.image.generate_bounding_box_proposals": "GenerateBoundingBoxProposals",
        "tf.image.is_jpeg": "Substr",
        "tf.linalg.logm": "MatrixLogarithm",
        "tf.nn.ctc_beam_search_decoder": "CTCBeamSearchDecoder",
        "tf.nn.learned_unigram_candidate_sampler": "LearnedUnigramCandidateSampler",
    }
)
#: The framework itself cannot trace these with a batch of unknown size.
STATIC = {
    *(f"keras.ops.{name}" for name in ("gcd", "image.map_coordinates", "lcm", "lstsq", "tri")),
    *("keras.ops.unfold", "keras.ops.vsplit", "tf.linalg.eigh_tridiagonal"),
}
#: Keras runs these only eagerly, so there is no graph to convert. They count as failures.
UNTRACEABLE = {"keras.ops.bartlett", "keras.ops.isin", "keras.ops.vectorize"}
#: TensorFlow has no CPU kernel for the keys, and its forms for three axes give the answers.
TWINS = {f"tf.signal.{kind}nd": getattr(tf.signal, f"{kind}3d") for kind in ("fft", "ifft", "rfft", "irfft")}


def _guess(name, function):
    required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    return call(*[IMAGES if ".image." in name else X for p in required if p.kind == p.POSITIONAL_OR_KEYWORD])


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - LEFT_OUT.keys()))
def test_function(name):
    function, how = FUNCTIONS[name]
    how, batches = how or _guess(name, function), BATCHES[-1:] if name in STATIC else BATCHES
    if name in UNTRACEABLE:
        with pytest.raises(yobx.ConversionError, match="TensorFlow cannot trace"):
            convert_call(function, how, BATCHES[-1:])
    elif name in REFUSED:
        with pytest.raises(yobx.UnsupportedOpsError) as error:
            convert_call(function, how, batches)
        assert REFUSED[name] in {refusal.op_type for refusal in error.value.refusals}
    else:
        check_call(function, how, batches, TWINS.get(name))


def test_at_least_95_percent_are_right():
    """`test_function` holds each one to its place in these tables."""
    numeric = FUNCTIONS.keys() - LEFT_OUT.keys()
    assert len(numeric - REFUSED.keys() - UNTRACEABLE) >= 0.95 * len(numeric)
