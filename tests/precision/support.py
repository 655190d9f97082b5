"""Small networks, and a measure of error that shares no code with yobx's."""

import numpy as np
import onnx
import onnxruntime

from tests.optimizer.support import parsed
from tests.support import floats


def weights(*shape, seed=0):
    return floats(*shape, seed=seed) / np.sqrt(np.prod(shape[1:]) if len(shape) > 2 else shape[0]).astype(np.float32)


def error(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    return np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want.astype(float))


def perceptron(**replaced):
    text = """(float[n, 32] x) => (float[n, 10] y) {
        [first] a = MatMul(x, w1)  b = Relu(a)  [second] c = MatMul(b, w2)  d = Relu(c)  [third] y = MatMul(d, w3)}"""
    return parsed(text, **{"w1": weights(32, 64), "w2": weights(64, 48), "w3": weights(48, 10)} | replaced)


def perceptron_with_outlier():
    """One input of the second layer is always zero, and its huge weights set the step of all others."""
    w1, w2 = weights(32, 64), weights(64, 48)
    w1[:, 0], w2[0] = 0, 100
    return perceptron(w1=w1, w2=w2)


def stored_dtypes(model):
    """The dtypes of the initializers with at least 64 elements and two axes."""
    tensors = (x for x in model.graph.initializer if np.prod(x.dims) >= 64 and sum(n > 1 for n in x.dims) > 1)
    return sorted(onnx.helper.tensor_dtype_to_np_dtype(x.data_type).name for x in tensors)


def as_onnxruntime_runs_it(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "fused.onnx")
