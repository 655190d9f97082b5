"""Each Keras layer, found by introspection, converts to the right answer or is refused by name."""

import inspect

import keras
import pytest
import tensorflow as tf
from keras import layers

from tests.support import floats
from tests.tensorflow.oracle import randomised
from tests.tensorflow.sweep.calls import call, check_call, for_each, real, through, whole, words

LAYERS = {cls.__name__: cls for _, cls in inspect.getmembers(layers, inspect.isclass) if issubclass(cls, keras.Layer)}
LEFT_OUT = for_each(
    {
        "InputLayer Layer Wrapper": "it computes nothing",
        "FlaxLayer JaxLayer TorchModuleWrapper": "it wraps the code of another framework",
    }
)
SERIES, IMAGES, IDS = real(6, 4), real(8, 8, 3, low=0, high=255), whole(3, low=0, high=7)
#: By the rank in a layer's name.
SPATIAL = {"1D": SERIES, "2D": real(7, 6, 4), "3D": real(5, 4, 6, 2)}
#: By the name of a parameter that has no default.
GUESSES = {
    "activation": "tanh",
    "axes": -1,
    "cell": lambda: layers.GRUCell(3),
    "cells": lambda: [layers.GRUCell(3), layers.LSTMCell(2)],
    "dims": (2, 1),
    "equation": "abc,cd->abd",
    "function": lambda: keras.ops.cumsum,
    "layer": lambda: layers.Dense(3),
    "layers": lambda: [layers.Rescaling(0.5), layers.CenterCrop(4, 5)],
    "output_shape": (6, 3),
    "target_shape": (3, 8),
    **for_each({"factor height_factor rate scale stddev width_factor": 0.3}),
    **for_each({"filters head_dim height kernel_size key_dim max_number n output_size pool_size units": 3}),
    **for_each({"num_heads num_key_value_heads": 2, "num_query_heads output_dim": 4, "input_dim num_bins width": 7}),
}
SETTINGS = {
    "Bidirectional": {"layer": lambda: layers.LSTM(3, return_sequences=True)},
    "CategoryEncoding": {"num_tokens": 7},
    "ContrastLimitedAdaptiveHistogramEqualization": {"tile_grid_size": (2, 2)},
    "Discretization": {"bin_boundaries": [-1.0, 0.0, 0.5]},
    "GroupNormalization": {"groups": 2},
    "IntegerLookup": {"vocabulary": [5, 1, 3]},
    "MaxNumBoundingBoxes": {"bounding_box_format": "xyxy"},
    "MelSpectrogram": {"fft_length": 16, "sequence_stride": 8, "num_mel_bins": 4},
    "Normalization": {"mean": floats(4), "variance": floats(4, low=0.5)},
    "RandomPosterization": {"factor": (2, 6)},
    "STFTSpectrogram": {"frame_length": 16},
    "StringLookup": {"vocabulary": ["a", "é"]},
    "TextVectorization": {"vocabulary": ["a", "cat", "the", "é"]},
}


def _one_step(cell, x):
    return cell(x, tf.nest.map_structure(lambda state: state + 0.3, cell.get_initial_state(tf.shape(x)[0])))


CALLS = for_each(
    {
        "Add AdditiveAttention Attention Average Concatenate Dot Maximum Minimum Multiply Subtract": call([SERIES] * 2),
        "CategoryEncoding Embedding Hashing IntegerLookup ReversibleEmbedding": call(IDS),
        "ConvLSTM1D": call(real(3, 6, 2)),
        "ConvLSTM2D": call(real(3, 5, 4, 2)),
        "ConvLSTM3D": call(real(3, 4, 4, 5, 2)),
        "GRUCell LSTMCell SimpleRNNCell StackedRNNCells": through(_one_step, real(4)),
        "GroupedQueryAttention MultiHeadAttention": call(SERIES, SERIES),
        "HashedCrossing": call([whole(1), whole(1)]),
        "MaxNumBoundingBoxes": call({"images": IMAGES, "bounding_boxes": {"boxes": real(5, 4), "labels": whole(5)}}),
        "MelSpectrogram": call(real(64)),
        "RepeatVector": call(real(4)),
        "STFTSpectrogram": call(real(64, 1)),
        "StringLookup": call(words(3)),
        "TextVectorization": call(words()),
    }
)


def _takes_images(cls):
    return "image_preprocessing" in cls.__module__ or cls is layers.Pipeline


def _make(name, folder):
    cls = LAYERS[name]
    if cls is layers.TFSMLayer:
        randomised(keras.Sequential([keras.Input((6, 4)), layers.Dense(3)])).export(folder, verbose=False)
        return cls(str(folder))
    required = [p for p in inspect.signature(cls).parameters.values() if p.default is p.empty and p.name in GUESSES]
    settings = {p.name: GUESSES[p.name] for p in required} | SETTINGS.get(name, {})
    return cls(**{key: value() if callable(value) else value for key, value in settings.items()})


def _built(name, folder):
    layer = _make(name, folder)
    how = CALLS.get(name) or call(
        next((x for rank, x in SPATIAL.items() if rank in name), IMAGES if _takes_images(type(layer)) else SERIES)
    )
    how.function(layer)(*map(tf.constant, how.feeds([2])[0]))
    return layer if name in ("Normalization", "STFTSpectrogram") else randomised(layer), how


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(LAYERS.keys() - LEFT_OUT.keys()))
def test_layer(name, tmp_path):
    layer, how = _built(name, tmp_path)
    if "training" in inspect.signature(layer.call).parameters and how.apply is not _one_step:
        how = through(lambda layer, *args: layer(*args, training=False), *how.args)
    check_call(layer, how)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in LAYERS if name.startswith("Random") or "Dropout" in name])
def test_random_layer_in_training(name, tmp_path):
    layer, how = _built(name, tmp_path)
    check_call(layer, through(lambda layer, *args: layer(*args, training=True), *how.args))
