"""Judges the conversion of a TFLite file by LiteRT's answers, with no help from yobx's own parity code."""

from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

import yobx
from tests.support import assert_same_distribution, run, session_for
from tests.tflite.support import OPTIMIZED, REFERENCE, XNNPACK, as_pairs, convert
from yobx._worker import Worker
from yobx.tflite.graph import Graph
from yobx.tflite.loading.reader import read_model
from yobx.tflite.running.serialization import serialize

NOT_RUN, REFUSED, RIGHT, RIGHT_OP_BY_OP = "not run by LiteRT", "refused by name", "right", "right op by op"
#: LiteRT casts NaN to an integer, which C++ leaves undefined. Such a file does not count as right.
OPEN = "right but for the level of NaN"
_DRAWS = 300


class Isolated:
    """Calls a function of a module in a worker. The result is None if the function fails, or ends the worker."""

    def __init__(self, module, function, seconds=120):
        self._seconds = seconds
        self._path, self._function, self._worker = Path(__file__).with_name(f"{module}.py"), function, None

    def __call__(self, *arguments):
        if self._worker is None or not self._worker.is_alive:
            self._worker = Worker(self._path)
        with suppress(RuntimeError, TimeoutError):
            return self._worker.call(self._function, *arguments, seconds=self._seconds)


_litert = Isolated("litert", "answers", seconds=15)  # A quantised loop may never end.


def _answers(content, feed, count=1):
    """For each set of kernels that runs the file, its outputs in `count` calls."""
    runs = (_litert(content, kernels.name, feed, count) for kernels in (OPTIMIZED, REFERENCE, XNNPACK))
    return [[list(map(as_pairs, outputs)) for outputs in calls] for calls in runs if calls is not None]


def _agrees(got, answers, steps):
    """Whether each element is that of one of LiteRT's sets of kernels, give or take its output's step."""
    return all(
        np.all(reduce(np.logical_or, (_is_close(y, want[index], step) for (want,) in answers), False))
        for index, (y, step) in enumerate(zip(got, steps, strict=False))
    )


def _is_close(got, want, step):
    if want.dtype.kind in "OS":
        return got.shape == want.shape and [text.encode() for text in got.flat] == list(want.flat)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind != "f":
        return np.abs(got.astype(np.int64) - want.astype(np.int64)) <= step
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    return np.isclose(got, want, rtol=1e-4, atol=step + 2e-6 * scale, equal_nan=True)


def verdict(content, feeds):
    """One of the verdicts above. It raises an error if the conversion is wrong."""
    cases = [(feed, answers) for feed in feeds if (answers := _answers(content, feed))]
    if not cases:
        return NOT_RUN
    try:
        converted = convert(content)
    except yobx.UnsupportedOpsError:
        return REFUSED
    except yobx.ConversionError as error:  # TensorFlow's converter may write such a scale for a tensor of zeros.
        assert "negative or not finite" in str(error)
        return REFUSED
    model, session = read_model(Path("model.tflite"), content), session_for(converted.proto)
    graph, state = model.graphs[0], converted.initial_state.values()
    levels_of = {op.outputs[0]: op.inputs[0] for op in graph.ops if op.type == "DEQUANTIZE"}
    steps = [_step(levels_of[y]) if y in levels_of else y.is_quantized for y in graph.outputs]
    if any("is random" in warning for warning in converted.warnings):
        for feed, _ in cases:
            got = [run(session, *map(as_pairs, feed), *state)[: len(graph.outputs)] for _ in range(_DRAWS)]
            assert_same_distribution(got, _answers(content, feed, _DRAWS)[0], atol=max(steps))
        return RIGHT
    if all(_agrees(run(session, *map(as_pairs, feed), *state), answers, steps) for feed, answers in cases):
        return RIGHT
    assert any(tensor.is_quantized for each in model.graphs for tensor in each.tensors), "the outputs differ"
    return OPEN if _check_each_op(model, graph, [feed for feed, _ in cases]) else RIGHT_OP_BY_OP


def _step(tensor):
    return float(tensor.quantization.scale.max()) if tensor.is_quantized else 0


def _check_each_op(model, graph, feeds):
    """A step that one op is off can grow in the next. So LiteRT runs each op on the operands that it has in ONNX.

    Returns whether a QUANTIZE differed, which it may do only at NaN.
    """
    met_nan = False
    inner = [y for op in graph.ops for y in op.outputs] or graph.outputs
    session = session_for(convert(serialize(model, replace(graph, outputs=inner))).proto)
    for feed in feeds:
        values = dict(zip([*graph.inputs, *inner], [*feed, *run(session, *map(as_pairs, feed))], strict=True))
        for op in graph.ops:
            if op.type == "IF":
                condition, *operands = (values.get(x, x.constant) for x in op.inputs)
                met_nan |= _check_each_op(model, model.graphs[op.callees[0 if condition else 1]], [operands])
                continue
            inputs = [x for x in dict.fromkeys(op.operands) if x.constant is None]
            operands = [values[x] @ np.complex64([1, 1j]) if x.is_complex and x in inner else values[x] for x in inputs]
            answers = _answers(serialize(model, Graph(inputs, op.outputs, [op])), operands)
            got, steps = [values[y] for y in op.outputs], [y.is_quantized for y in op.outputs]
            if op.type == "QUANTIZE" and operands and not _agrees(got, answers, steps):
                is_nan = np.isnan(operands[0])
                got, answers, met_nan = [got[0][~is_nan]], [[[y[~is_nan]]] for ((y,),) in answers], True
            assert _agrees(got, answers, steps), f"{op.type} at {op.path} {'differs' if answers else 'fails in LiteRT'}"
    return met_nan
