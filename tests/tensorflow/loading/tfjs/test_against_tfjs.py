"""Compares with TensorFlow.js itself, since `verify` knows only the graph or the Keras model that the loader built."""

import shutil
import subprocess
from functools import partial

import keras
import numpy as np
import pytest

import yobx
from tests.support import assert_same, floats, run
from tests.tensorflow.loading.tfjs.graph_cases import GRAPH_CASES
from tests.tensorflow.loading.tfjs.layer_cases import ALIKE, DIFFERENT, IMAGES, STEPS, TOKENS
from tests.tensorflow.loading.tfjs.support import as_in_tfjs, run_in_tfjs, write_layers
from tests.tensorflow.loading.tfjs.test_weights import ENCODINGS, write_encoding
from tests.tensorflow.oracle import randomised

pytestmark = [pytest.mark.slow, pytest.mark.skipif(shutil.which("npm") is None, reason="it needs Node.js")]

VOLUMES, VIDEOS = [[floats(2, 4, 5, 4, 2)]], [[floats(2, 3, 4, 4, 2)]]
ACTIVATIONS = "elu gelu hardSigmoid linear logSoftmax mish relu relu6 selu sigmoid softmax softplus softsign swish tanh"
#: Chains of layers that TensorFlow.js itself builds and saves. `L` is `tf.layers`.
CHAINS = {
    **{name: (STEPS, f"L.dense({{units: 4, activation: '{name}'}})") for name in ACTIVATIONS.split()},
    "classifier": (
        IMAGES,
        "L.conv2d({filters: 4, kernelSize: 3, padding: 'same', activation: 'relu', kernelRegularizer: 'l1l2'}),"
        "L.batchNormalization(), L.maxPooling2d({poolSize: 2}), L.dropout({rate: 0.5}), L.flatten(),"
        "L.dense({units: 3, kernelConstraint: 'maxNorm', kernelInitializer: 'leCunNormal'}), L.softmax()",
    ),
    "convolutions": (
        IMAGES,
        "L.zeroPadding2d({padding: [[1, 0], [2, 1]]}), L.depthwiseConv2d({kernelSize: 2, depthMultiplier: 2}),"
        "L.separableConv2d({filters: 2, kernelSize: 2, dilationRate: 2}), L.prelu({sharedAxes: [1, 2]}),"
        "L.conv2dTranspose({filters: 2, kernelSize: 3, strides: 2}), L.cropping2D({cropping: [1, 2]}),"
        "L.upSampling2d({interpolation: 'bilinear'}), L.averagePooling2d({poolSize: 3, padding: 'same'})",
    ),
    "channels_first": (
        IMAGES,
        "L.conv2d({filters: 2, kernelSize: 2, dataFormat: 'channelsFirst'}),L.flatten({dataFormat: 'channelsFirst'})",
    ),
    "one_axis": (
        STEPS,
        "L.conv1d({filters: 4, kernelSize: 2, dilationRate: 2}), L.layerNormalization(), L.maxPooling1d({poolSize: 2,"
        "strides: 1}), L.spatialDropout1d({rate: 0.1}), L.averagePooling1d({poolSize: 2}), L.globalMaxPooling1d()",
    ),
    "three_axes": (VOLUMES, "L.conv3d({filters: 2, kernelSize: 2}), L.maxPooling3d({poolSize: 2})"),
    "shapes": (
        IMAGES,
        "L.permute({dims: [2, 1, 3]}), L.rescaling({scale: 2, offset: 1}), L.globalAveragePooling2d({}),"
        "L.repeatVector({n: 4}), L.reshape({targetShape: [2, -1]})",
    ),
    "activation_layers": (
        STEPS,
        "L.leakyReLU(), L.elu(), L.gaussianNoise({stddev: 1}), L.alphaDropout({rate: 0.1}),"
        "L.gaussianDropout({rate: 0.1}), L.thresholdedReLU({theta: 0.1}), L.reLU({maxValue: 1})",
    ),
    "recurrent": (
        STEPS,
        "L.lstm({units: 3, returnSequences: true}), L.gru({units: 3, returnSequences: true, goBackwards: true}),"
        "L.timeDistributed({layer: L.dense({units: 2})}), L.simpleRNN({units: 2})",
    ),
    "cells": (STEPS, "L.rnn({cell: [L.lstmCell({units: 3}), L.lstmCell({units: 3}), L.gruCell({units: 3})]})"),
    "both_ways": (
        TOKENS,
        "L.embedding({inputDim: 5, outputDim: 3, maskZero: true}), L.bidirectional({layer: L.lstm({units: 2,"
        "returnSequences: true})}), L.bidirectional({layer: L.gru({units: 2}), mergeMode: 'ave'})",
    ),
    "convolutional_lstm": (VIDEOS, "L.convLstm2d({filters: 2, kernelSize: 3, padding: 'same'})"),
    "model_over_time": (
        STEPS,
        "L.timeDistributed({layer: tf.sequential({layers: [L.dense({units: 3, inputShape: [3]}),"
        "L.dense({units: 3})]})})",
    ),
}
#: Whole models in the same way.
MODELS = {
    "merges": (
        [[floats(2, 3), floats(2, 3, seed=1)]],
        """const [a, b] = ['inB', 'inA'].map((name) => tf.input({shape: [3], name}));
        const merges = [L.add(), L.average(), L.maximum(), L.minimum(), L.multiply(), L.dot({axes: -1})];
        const joined = L.concatenate().apply(merges.map((merge) => merge.apply([a, b])));
        const inner = tf.sequential({layers: [L.dense({units: 3, inputShape: [3]})]});
        return tf.model({inputs: [a, b], outputs: [joined, inner.apply(b), inner.apply(a)]});""",
    ),
    "teachable_machine": (
        IMAGES,
        """const x = tf.input({shape: [6, 7, 3]});
        const base = tf.model({inputs: x, outputs: L.conv2d({filters: 4, kernelSize: 2, name: 'Conv1'}).apply(x)});
        const head = [L.dense({units: 5, inputShape: [4], activation: 'relu'}), L.dense({units: 2, useBias: false})];
        const parts = [[base, L.globalAveragePooling2d({})], head];
        return tf.sequential({layers: parts.map((layers) => tf.sequential({layers}))});""",
    ),
    "integer_input": (
        [[np.int32([[1, 2, 0]])]],
        "return tf.sequential({layers: [L.inputLayer({inputShape: [3], dtype: 'int32'}), L.embedding({inputDim: 3,"
        " outputDim: 2})]});",
    ),
}
for name, (feeds, layers) in CHAINS.items():
    first = f"L.inputLayer({{inputShape: {list(feeds[0][0].shape[1:])}}})"
    MODELS[name] = feeds, f"return tf.sequential({{layers: [{first}, {layers}]}});"


def layers_job(path, case, quantization=None):
    model, feeds = case()
    return {"path": write_layers(path, randomised(model), quantization), "feeds": feeds}


def edited_keras_3_job(path):
    """TensorFlow.js gives these layers the meaning that they have in Keras 2."""
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((5, 3)), layers.Dense(4, "hard_sigmoid"), layers.Dense(2), layers.LeakyReLU(0.1)]
    )
    text = write_layers(path, randomised(model)).read_text()
    path.write_text(text.replace('"batch_shape"', '"batchInputShape"').replace(f'"{model.name}/', '"'))
    return {"path": path, "feeds": STEPS}


JOBS = {
    **{name: lambda path, x=x: {"path": path, "feeds": x(path)[0]} for name, x in GRAPH_CASES.items()},
    **{name: partial(layers_job, case=case) for name, case in (ALIKE | DIFFERENT).items()},
    **{name: lambda path, x=x: {"path": path, "feeds": x[0], "code": x[1]} for name, x in MODELS.items()},
    **{f"as_{x}": lambda path, x=x: {"path": write_encoding(path, x), "feeds": [[np.float32(1)]]} for x in ENCODINGS},
    **{f"layers_as_{x}": partial(layers_job, case=ALIKE["wrappers"], quantization=x) for x in ("uint8", "float16")},
    "edited_keras_3": edited_keras_3_job,
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """Maps each case to its job and to the answer of TensorFlow.js, which runs them all in one process."""
    folder = tmp_path_factory.mktemp("tfjs")
    install = [shutil.which("npm"), "install", "--silent", "--ignore-scripts", "--prefix", folder]
    subprocess.run([*install, "@tensorflow/tfjs@4.22.0"], check=True)
    jobs = []
    for name, make_job in JOBS.items():
        (folder / name).mkdir()
        jobs.append(make_job(folder / name / "model.json"))
    return dict(zip(JOBS, zip(jobs, run_in_tfjs(folder / "node_modules", folder, jobs), strict=True), strict=True))


@pytest.mark.parametrize("name", JOBS)
def test_the_file_gives_the_answer_of_tfjs(answers, name):
    job, answer = answers[name]
    assert not isinstance(answer, str), answer
    converted = yobx.to_onnx(job["path"])
    for feed, want in zip(job["feeds"], answer, strict=True):
        assert_same(list(map(as_in_tfjs, run(converted.proto, *feed))), want, rtol=1e-4, atol=1e-5)
    assert converted.verify(job["feeds"]).ok or not want[0].size
