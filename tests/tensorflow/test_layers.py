"""Small Keras models, each on a point where converters are known to go wrong."""

import keras
import pytest
import tensorflow as tf
from keras import layers

import yobx
from tests.support import assert_same, floats, op_counts, run
from tests.tensorflow.oracle import chain, randomised

IMAGE, SEQUENCE = (None, None, 6), (None, 6)


def attention():
    x = keras.Input(SEQUENCE)
    attended = layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    return randomised(keras.Model(x, layers.LayerNormalization()(x + attended)))


def conv_after_tile():
    x = keras.Input(IMAGE)
    joined = keras.ops.concatenate([x, keras.ops.tile(x[..., :1], (1, 1, 1, 2))], axis=3)
    return randomised(keras.Model(x, layers.Conv2D(3, 1)(joined)))


def augmentation():
    return keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.2), layers.Dropout(0.5)])


MODELS = {
    "grouped": lambda: chain(IMAGE, layers.Conv2D(6, 3, 2, "same", groups=3), layers.Conv2D(4, 2, groups=2)),
    "separable": lambda: chain(IMAGE, layers.SeparableConv2D(4, 3, 2, "same", depth_multiplier=2)),
    "dilated": lambda: chain(
        IMAGE, layers.Conv2D(4, 3, padding="same", dilation_rate=2), layers.DepthwiseConv2D(2, dilation_rate=3)
    ),
    "transposed": lambda: chain(IMAGE, layers.Conv2DTranspose(3, 4, 2, "same"), layers.Conv2DTranspose(2, 2, 3)),
    "upsampling": lambda: chain(IMAGE, layers.UpSampling2D((2, 3)), layers.UpSampling2D(interpolation="bilinear")),
    "crop_and_pad": lambda: chain(
        IMAGE, layers.Cropping2D(((1, 0), (0, 2))), layers.ZeroPadding2D(), layers.MaxPooling2D()
    ),
    "normalisations": lambda: chain(
        IMAGE, layers.GroupNormalization(2), layers.BatchNormalization(), layers.UnitNormalization()
    ),
    "global_pools": lambda: chain(IMAGE, layers.GlobalMaxPooling2D(keepdims=True), layers.GlobalAveragePooling2D()),
    "augmentation": lambda: chain(IMAGE, augmentation(), layers.Conv2D(2, 3)),
    "conv_after_tile": conv_after_tile,
    "causal_conv": lambda: chain(
        SEQUENCE, layers.Conv1D(4, 3, padding="causal", dilation_rate=4), layers.AveragePooling1D(2)
    ),
    "transposed_1d": lambda: chain(SEQUENCE, layers.Conv1DTranspose(2, 3, 2, "same"), layers.PReLU(shared_axes=[1])),
    "activations": lambda: chain(
        SEQUENCE, *(layers.Dense(4, name) for name in ("gelu", "hard_silu", "mish", "softmax"))
    ),
    "attention": attention,
}


@pytest.mark.parametrize("name", MODELS)
def test_one_file_holds_at_two_sizes(name):
    model = MODELS[name]()
    converted = yobx.to_onnx(model)
    for x in (floats(2, 9, 8, 6), floats(1, 10, 13, 6)):
        x = x if len(model.input_shape) == 4 else x[:, 0]
        assert_same(run(converted.proto, x), [model(x, training=False).numpy()], rtol=1e-4, atol=1e-5)
    assert not converted.warnings


@pytest.mark.parametrize(
    "make",
    [
        lambda: chain(
            (None, None, 3),
            layers.Conv2D(4, 3, 2, "same"),
            layers.BatchNormalization(),
            layers.Activation("silu"),
            layers.ZeroPadding2D(),
            layers.MaxPooling2D(),
            layers.DepthwiseConv2D(3),
            layers.Conv2DTranspose(2, 3, 2, "same"),
        ),
        lambda: chain(
            (None, 3),
            layers.Conv1D(4, 3, activation="relu"),
            layers.BatchNormalization(),
            layers.MaxPooling1D(),
            layers.Conv1D(2, 3),
        ),
        lambda: chain((8, 8, 8, 1), layers.Conv3D(4, 3, activation="relu"), layers.MaxPooling3D(), layers.Conv3D(2, 2)),
    ],
)
def test_a_plain_cnn_keeps_only_the_transposes_at_its_border(make):
    converted = yobx.to_onnx(make())
    assert op_counts(converted.proto)["Transpose"] <= 2
    assert (report := converted.verify()).ok, report


@pytest.mark.parametrize("policy", ["mixed_float16", "float16", "mixed_bfloat16", "bfloat16", "float64"])
def test_dtype_policies(policy):
    dtype = policy.removeprefix("mixed_")
    model = chain(
        (None, 6), layers.Dense(8, "gelu", dtype=policy), layers.LayerNormalization(dtype=policy), dtype=dtype
    )
    converted = yobx.to_onnx(model)
    assert (
        converted.proto.graph.output[0].type.tensor_type.elem_type
        == {"float16": 10, "bfloat16": 16, "float64": 11}[dtype]
    )
    assert (report := converted.verify()).ok, report


def test_conversion_gives_the_same_bytes_each_time(tmp_path):
    model = attention()
    for name in "ab":
        yobx.to_onnx(model, [tf.TensorSpec([None, None, 6], name="x")]).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_captured_tensors_and_tables_give_the_same_bytes_each_time():
    def convert():
        scales = tf.constant(floats(40, 40))
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([3, 5], [1, 2]), 0)
        return yobx.to_onnx(lambda x: tf.gather(scales, table.lookup(x)), [tf.TensorSpec([None], tf.int32)]).proto

    assert convert().SerializeToString() == convert().SerializeToString()
