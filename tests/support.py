"""Inputs, running and comparing, with no help from yobx's own parity code."""

import re
import runpy
import zlib
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from yobx import _pipeline
from yobx.parity.engines.reference import evaluator_for
from yobx.passes import runner
from yobx.targets import ONNXRUNTIME

ROOT = Path(__file__).parents[1]
NEWEST_OPSET = ONNXRUNTIME.opsets()[-1]
OPTIONAL_PASSES = list(dict.fromkeys(p.name for p in _pipeline.passes_for(ONNXRUNTIME, NEWEST_OPSET) if not p.required))
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-8, 30, -30], np.float32)


def _rng(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def floats(*shape, low=-2.0, high=2.0, dtype=np.float32, seed=0):
    return np.asarray(_rng(shape, seed).uniform(low, high, shape)).astype(dtype)


def ints(*shape, low=-9, high=10, dtype=np.int32, seed=0):
    return np.asarray(_rng(shape, seed).integers(low, high, shape)).astype(dtype)


def made_finite(x):
    """`x` with ordinary numbers in place of NaN and infinity."""
    x = np.asarray(x)
    return np.where(np.isfinite(x), x, 0.75).astype(x.dtype) if x.dtype.kind in "fcV" else x


def texts(*items):
    return np.array(items, object)


def session_for(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString() if hasattr(model, "graph") else str(model), options)


def run(model, *feed):
    """The outputs of a ModelProto, a file or a session, for inputs given in order."""
    session = model if hasattr(model, "run") else session_for(model)
    return session.run(None, {entry.name: np.asarray(x) for entry, x in zip(session.get_inputs(), feed, strict=True)})


def run_by_specification(model, *feed):
    """As `run`, on the reference engine."""
    return evaluator_for(model)({entry.name: np.asarray(x) for entry, x in zip(model.graph.input, feed, strict=True)})


def fails(model, *feed):
    """Whether a check in the model stops the run."""
    try:
        run(model, *feed)
    except InvalidArgument as error:
        return "indices element out of data bounds" in str(error)
    return False


def assert_same(got, want, rtol=1e-5, atol=1e-6):
    assert len(got) == len(want)
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        a, b = np.asarray(a), np.asarray(b)
        assert a.shape == b.shape, f"output {index}"
        if b.dtype.kind in "OSU":
            assert list(a.flat) == [text.decode() if isinstance(text, bytes) else text for text in b.flat]
            continue
        assert a.dtype == b.dtype
        if b.dtype.kind == "f":
            np.testing.assert_allclose(
                a.astype(np.float64), b.astype(np.float64), rtol, atol, err_msg=f"output {index}"
            )
        else:
            np.testing.assert_array_equal(a, b, err_msg=f"output {index}")


def assert_same_distribution(got, want, atol=0):
    """Of each output: the dtype, the shape where it is not drawn too, and the first two moments of each element."""
    for ours, theirs in zip(zip(*got, strict=True), zip(*want, strict=True), strict=True):
        assert ours[0].dtype == theirs[0].dtype
        if len({y.shape for y in theirs}) > 1:
            ours, theirs = ([y.shape for y in draws] for draws in (ours, theirs))
        ours, theirs = np.array(ours, np.float64), np.array(theirs, np.float64)
        assert ours.shape == theirs.shape
        for a, b in ((ours, theirs), ((ours - theirs.mean(0)) ** 2, (theirs - theirs.mean(0)) ** 2)):
            error = np.sqrt((a.var(0) + b.var(0)) / len(got))
            assert (np.abs(a.mean(0) - b.mean(0)) <= atol + 6 * error + 1e-4 * (1 + np.abs(b.mean(0)))).all()


def op_counts(model):
    return Counter(node.op_type for node in model.graph.node)


def all_nodes(graph):
    """Those in bodies too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def nested_op_counts(model):
    return Counter(node.op_type for node in all_nodes(model.graph))


def ports(infos):
    """Each input's or output's name and shape."""
    return {i.name: [d.dim_param or d.dim_value for d in i.type.tensor_type.shape.dim] for i in infos}


def run_passes(g, opset, skip=(), target=ONNXRUNTIME):
    runner.run_passes(g, _pipeline.passes_for(target, opset, skip))


def replace_pass(monkeypatch, name, change):
    """Has every conversion run `change(the_pass, g)` in place of the pass of this name."""
    listed = _pipeline.pass_list

    def changed(*arguments):
        return [replace(p, run=partial(change, p.run)) if p.name == name else p for p in listed(*arguments)]

    monkeypatch.setattr(_pipeline, "pass_list", changed)


def code_of(page):
    """The Python blocks of a page's text, as one script."""
    return "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))


def run_code(code, script):
    assert code
    script.write_text(code)
    runpy.run_path(str(script))
