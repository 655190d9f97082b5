"""Converts a function in several ways, and compares each with TensorFlow."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

import yobx
from tests.minimal_builder import MinimalBuilder
from tests.support import (
    NEWEST_OPSET,
    OPTIONAL_PASSES,
    all_nodes,
    assert_same,
    floats,
    made_finite,
    run,
    run_by_specification,
    run_passes,
    session_for,
)
from yobx._pipeline import load_source
from yobx.builder.marks import Mark, marked
from yobx.builder.onnx_io.importer import import_model
from yobx.frontend import LoadOptions
from yobx.frontend.protocols import BuildAgain


@dataclass
class Case:
    """A function, and a list of inputs for each run. An axis is dynamic if its size differs between runs."""

    function: object
    feeds: list
    rtol: float = 1e-5
    atol: float = 1e-6
    #: The lowest opset that can express it.
    opset: int = 13
    #: False where the op needs some sizes, or its inputs' ranks, at conversion time.
    takes_unknown_sizes: bool = True
    takes_unknown_ranks: bool = True
    #: True where onnxruntime's optimiser goes wrong without the `guards` pass.
    needs_guards: bool = False
    #: True where TensorFlow before 2.22 gives other values at poles, NaN or underflow.
    needs_new_tensorflow: bool = False
    #: True where finite inputs overflow on the way, which a portable file does not guard against.
    overflows: bool = False

    @cached_property
    def answers(self):
        """TensorFlow's, for each feed. Tracing again for each way would take a third of the tests' time."""
        oracle = tf.function(self.function, input_signature=signature_of(self.feeds))
        return [expected(oracle, feed) for feed in self.feeds]


def unary(function, *inputs, **options):
    return Case(function, [[x] for x in inputs], **options)


def signature_of(feeds, unknown=False):
    specs = []
    for arrays in zip(*feeds, strict=True):
        sizes = zip(*map(np.shape, arrays), strict=True)
        shape = [None if unknown or len(set(each)) > 1 else each[0] for each in sizes]
        specs.append(tf.TensorSpec(shape, np.asarray(arrays[0]).dtype))
    return specs


def expected(function, feed):
    return [stored(y) for y in tf.nest.flatten(function(*map(tf.constant, feed)), expand_composites=True)]


def stored(x):
    """As it crosses the model's border."""
    x = np.asarray(x)
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def check(case, *, opset=20, unknown=False, **options):
    """Asserts that one file is right on all feeds, and returns the conversion."""
    converted = yobx.convert_tf_function(case.function, signature_of(case.feeds, unknown), opset=opset, **options)
    _compare(case, session_for(converted.proto))
    return converted


def _compare(case, session):
    for feed, want in zip(case.feeds, case.answers, strict=True):
        assert_same(run(session, *map(stored, feed)), want, case.rtol, case.atol)


def _each_feed_static(case):
    for feed, want in zip(case.feeds, case.answers, strict=True):
        proto = yobx.convert_tf_function(case.function, signature_of([feed])).proto
        assert_same(run(proto, *map(stored, feed)), want, case.rtol, case.atol)


def _constant_inputs(case):
    for feed, want in zip(case.feeds, case.answers, strict=True):
        proto = yobx.convert_tf_function(lambda feed=feed: case.function(*map(tf.constant, feed)), []).proto
        assert_same(run(proto), want, case.rtol, case.atol)


def _on_minimal_builder(source):
    g, signature = MinimalBuilder(), source.signature
    try:
        results = source.build(g, [g.make_tensor_input(x.name, x.dtype, x.shape) for x in signature.all_inputs])
    except BuildAgain:
        return _on_minimal_builder(source)
    for name, result in zip(signature.all_output_names, results, strict=True):
        g.make_tensor_output(result, name=name)
    return g


def _add_marked_node(g, node, operands):
    values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    values = tf.nest.map_structure(lambda value: value.decode() if isinstance(value, bytes) else value, values)
    with marked(g, Mark(int(node.doc_string))):
        return tf.nest.flatten(g.make_node(node.op_type, operands, len(node.output), **values))


def _minimal_builder(case):
    g = _on_minimal_builder(load_source(case.function, LoadOptions(inputs=signature_of(case.feeds))))
    proto, session = g.to_onnx(), None
    marked_nodes = [node for node in all_nodes(proto.graph) if int(node.doc_string or 0)]
    if not (marked_nodes or case.needs_guards or any(np.asarray(x).dtype == object for x in case.feeds[0])):
        with suppress(ort_errors.NotImplemented, ort_errors.InvalidGraph):
            session = session_for(proto)
    if session is None:  # Converters leave missing dtypes, and what kernels get wrong, to the target's passes.
        for node in marked_nodes:
            node.domain = "marked"  # So the importer hands it to `_add_marked_node`.
        bridged = import_model(proto, lower=_add_marked_node)
        run_passes(bridged, 20, skip=OPTIONAL_PASSES)
        session = session_for(bridged.to_onnx())
    _compare(case, session)


def _reference_engine(case):
    """It rejects what ONNX's specification leaves undefined, where onnxruntime may be lenient."""
    proto = yobx.convert_tf_function(case.function, signature_of(case.feeds)).proto
    if any(escape in a.s for node in all_nodes(proto.graph) for a in node.attribute for escape in (rb"\C", rb"\p")):
        pytest.skip("Python's regular expressions lack these escapes of RE2")
    for feed, want in zip(case.feeds, case.answers, strict=True):
        assert_same(run_by_specification(proto, *map(stored, feed)), want, case.rtol, case.atol)


def _oldest_opset(case):
    check(case, opset=case.opset, unknown=case.takes_unknown_sizes)
    if case.opset > 13:
        with pytest.raises(yobx.UnsupportedOpsError, match=f"of opset {case.opset}"):
            check(case, opset=case.opset - 1)


def _unknown_ranks(case):
    """Here yobx may refuse, or fix a rank with a warning. A file that takes the feeds must be right."""
    if not case.takes_unknown_sizes or not case.takes_unknown_ranks:
        pytest.skip("the case needs more than a dtype")
    signature = [tf.TensorSpec(None, spec.dtype) for spec in signature_of(case.feeds)]
    try:
        converted = yobx.convert_tf_function(case.function, signature)
    except yobx.ConversionError as error:
        pytest.skip(f"refused: {error}")
    if any("does not fix the rank" in warning for warning in converted.warnings):
        pytest.skip("yobx had to choose a rank")
    _compare(case, session_for(converted.proto))


def _portable(case):
    """Such a file is right for the inputs that are finite and not empty, as long as the source's values stay finite."""
    if case.overflows:
        pytest.skip("the portable target leaves overflow open")
    oracle, signature = tf.function(case.function, input_signature=signature_of(case.feeds)), signature_of(case.feeds)
    proto = yobx.convert_tf_function(case.function, signature, target="portable", opset=max(case.opset, 17)).proto
    session = session_for(proto)
    for feed in ([*map(made_finite, feed)] for feed in case.feeds if all(map(np.size, feed))):
        want = expected(oracle, feed)
        if not any(np.isnan(y).any() for y in want if y.dtype.kind in "fV"):
            assert_same(run(session, *map(stored, feed)), want, case.rtol, case.atol)


WAYS = {
    "dynamic": check,
    "static": _each_feed_static,
    "constant": _constant_inputs,
    "minimal_builder": _minimal_builder,
    "reference_engine": _reference_engine,
    "unknown_ranks": _unknown_ranks,
    "oldest_opset": _oldest_opset,
    "portable": _portable,
    "opset_18": lambda case: check(case, opset=max(case.opset, 18)),
    "newest_opset": lambda case: check(case, opset=NEWEST_OPSET, unknown=case.takes_unknown_sizes),
}
_MARKS = dict.fromkeys(WAYS.keys() - {"dynamic", "static", "constant", "oldest_opset"}, pytest.mark.slow)


def every_way(cases, costly=()):
    """A test that runs each of the named cases in each of the ways. Of a `costly` case, only one way is quick."""
    assert cases.keys() >= set(costly)

    def marks(name, way):
        return pytest.mark.slow if name in costly and way != "dynamic" else _MARKS.get(way, ())

    runs = [pytest.param(name, way, marks=marks(name, way)) for name in cases for way in WAYS]

    @pytest.mark.parametrize(("name", "way"), runs)
    def test(name, way):
        if cases[name].needs_new_tensorflow and tf.__version__.startswith(("2.20.", "2.21.")):
            pytest.skip("yobx follows TensorFlow 2.22 on these edge values")
        WAYS[way](cases[name])

    return test


def chain(shape, *layers, dtype="float32"):
    return randomised(keras.Sequential([keras.Input(shape, dtype=dtype), *layers]))


def randomised(model):
    """Gives every float weight, biases and statistics too, a value that matters."""
    for seed, weight in enumerate(model.weights):
        if "float" in str(weight.dtype):
            low, high = (0.5, 1.5) if weight.name in ("moving_variance", "gamma") else (-0.5, 0.5)
            weight.assign(floats(*weight.shape, low=low, high=high, dtype=tf.as_dtype(weight.dtype).name, seed=seed))
    return model
