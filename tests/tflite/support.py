"""Builds small TFLite files, and compares their conversions with LiteRT, with no help from yobx's own parity code."""

import tempfile
from itertools import count
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import yobx
from tests.support import assert_same, floats, ints, run, session_for
from yobx.builder.dtypes import as_bytes
from yobx.tflite.graph import Graph, Model, Op, Quantization, Tensor
from yobx.tflite.running.serialization import serialize
from yobx.tflite.schema import tables

REFERENCE, XNNPACK = OpResolverType.BUILTIN_REF, OpResolverType.BUILTIN
OPTIMIZED = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
_NUMBERS = count()


def tensor(shape=(), type="FLOAT32", scale=None, zero_point=0, axis=0, name=None, **fields):
    """A size of None is dynamic. With a `scale`, the tensor is quantised."""
    quantization = None
    if scale is not None:
        scales = np.array(scale, np.float32).reshape(-1)
        quantization = Quantization(scales, np.broadcast_to(np.array(zero_point, np.int64), scales.shape), axis)
    sizes = tuple(1 if size is None else size for size in shape)
    dynamic = frozenset(axis for axis, size in enumerate(shape) if size is None)
    return Tensor(name or f"t{next(_NUMBERS)}", type, sizes, dynamic, quantization, **fields)


def constant(values, type=None, **parameters):
    """Python's numbers become int32 and float32."""
    array = np.asarray(values)
    if not hasattr(values, "dtype") and array.dtype.kind in "if":
        array = array.astype(np.int32 if array.dtype.kind == "i" else np.float32)
    type = type or ("STRING" if array.dtype == object else array.dtype.name.upper())
    return tensor(array.shape, type, constant=array, **parameters)


def options(table, **values):
    """For example `options("Conv2D", strideW=1, strideH=1)`."""
    return getattr(tables, f"{table}OptionsT")(**values)


def file_of(inputs, outputs, ops, subgraphs=()):
    """The bytes of a model. The `subgraphs` get the indices from 1 on."""
    graph = Graph(list(inputs), list(outputs), list(ops))
    return serialize(Model([graph, *subgraphs]), graph)


def single_op(op_type, inputs, outputs, op_options=None, **fields):
    """A file of one op. Its inputs are those that are neither constant, nor variable, nor None."""
    outputs = outputs if isinstance(outputs, list) else [outputs]
    fed = [x for x in dict.fromkeys(inputs) if x is not None and x.constant is None and not x.is_variable]
    return file_of(fed, outputs, [Op(op_type, list(inputs), outputs, op_options, **fields)])


class LiteRT:
    """An interpreter that keeps its state from call to call. It runs in this process, so a kernel may abort it."""

    def __init__(self, content, kernels=REFERENCE):
        self.interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)

    def __call__(self, *feed):
        interpreter = self.interpreter
        inputs = interpreter.get_input_details()
        for details, x in zip(inputs, feed, strict=True):
            if tuple(details["shape"]) != np.shape(x):
                interpreter.resize_tensor_input(details["index"], np.shape(x))
        interpreter.allocate_tensors()
        for details, x in zip(inputs, map(np.asarray, feed), strict=True):
            if x.size:
                interpreter.set_tensor(details["index"], as_bytes(x) if x.dtype == object else x)
        interpreter.invoke()
        return [
            np.zeros(y["shape"], y["dtype"]) if 0 in y["shape"] else np.asarray(interpreter.get_tensor(y["index"]))
            for y in interpreter.get_output_details()
        ]


def convert(content, *arguments, **keywords):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.tflite")).write_bytes(content)
        return yobx.to_onnx(path, *arguments, **keywords)


def feed_for(content, size=3, seed=0):
    """Random inputs, with `size` for each dynamic axis. Levels span their whole range."""
    feed = []
    for number, details in enumerate(Interpreter(model_content=content).get_input_details()):
        shape, dtype = [size if n < 0 else int(n) for n in details["shape_signature"]], np.dtype(details["dtype"])
        if dtype.kind == "f":
            feed.append(floats(*shape, dtype=dtype, seed=(seed, number)))
        else:
            low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max + 1) if details["quantization"][0] else (-9, 10)
            low, high = (0, 2) if dtype.kind == "b" else (max(low, 0) if dtype.kind == "u" else low, high)
            feed.append(ints(*shape, low=low, high=high, dtype=dtype, seed=(seed, number)))
    return feed


def check(content, *feeds, kernels=REFERENCE, steps=1, rtol=1e-5, atol=1e-6, **keywords):
    """Converts a file, compares it with LiteRT on each feed, and returns the result.

    A feed is a list of arrays. By default there are two random ones, of different sizes. A model with state is called
    on them in turn. A quantised output may be `steps` levels off.
    """
    converted = convert(content, **keywords)
    session, state = session_for(converted.proto), list(converted.initial_state.values())
    litert = LiteRT(content, kernels)
    for feed in feeds or (feed_for(content, 3), feed_for(content, 5, seed=1)):
        litert = litert if state else LiteRT(content, kernels)
        want, got = litert(*feed), run(session, *map(as_pairs, feed), *state)
        got, state = got[: len(want)], got[len(want) :]
        for y, expected, details in zip(got, want, litert.interpreter.get_output_details(), strict=True):
            if details["quantization"][0] and expected.dtype.kind in "iu":
                assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
                np.testing.assert_allclose(y.astype(np.int64), expected.astype(np.int64), rtol=0, atol=steps)
            else:
                assert_same([y], [as_pairs(expected)], rtol, atol)
    return converted


def as_pairs(x):
    return np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x
