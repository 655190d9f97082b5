import re
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import yobx
from tests.support import floats, ints
from tests.tflite.networks import quantized_network
from tests.tflite.support import constant, convert, feed_for, file_of, options, tensor
from yobx.frontend.capabilities import KernelVariants
from yobx.frontend.runs import Sample
from yobx.parity.kernel_spread import KernelSpread
from yobx.tflite.graph import Op


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    path = tmp_path_factory.mktemp("network") / "model.tflite"
    path.write_bytes(quantized_network(layers=6))
    return path, yobx.to_onnx(path), [feed_for(path.read_bytes(), 8)]


def with_change(model, op_type, path, position, change):
    """A copy in which a constant operand of one node is changed."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    node = next(x for x in model.graph.node if x.op_type == op_type and re.fullmatch(rf"{path}(_\d+)?", x.name))
    values = onnx.numpy_helper.to_array(next(x for x in model.graph.initializer if x.name == node.input[position]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(change(values), values.dtype), "changed"))
    node.input[position] = "changed"
    return model


def test_a_right_file_passes_and_the_report_explains_its_steps(network):
    report = network[1].verify()
    assert report.ok, report
    assert "each quantised op (9) is within one step of LiteRT's reference kernel" in report.notes
    assert report.outputs[0].max_error >= 1
    assert re.search(r"up to \d+ steps? from LiteRT's, whose own kernels end .* adds up over the layers", str(report))


def test_locating_finds_no_wrong_op_in_a_right_file(network):
    report = network[1].verify(network[2], locate=True)
    assert report.ok and report.layers
    assert report.divergence is None or report.divergence.cause in ("rounding", "tie")


@pytest.mark.parametrize(
    ("path", "position", "change"),
    [("conv2", 1, lambda scale: scale * 1.03), ("sum", 2, lambda zero: zero + 2), ("dense", 2, lambda zero: zero + 2)],
)
def test_an_op_that_is_two_steps_off_is_named(network, path, position, change):
    source, converted, feeds = network
    report = yobx.verify(source, with_change(converted.proto, "QuantizeLinear", path, position, change), feeds=feeds)
    assert not report.ok
    assert report.divergence.path == path
    assert "steps from LiteRT's reference kernel" in report.problems[0]


def test_a_wrong_converter_is_named(network):
    def biased_add(g, sts, outputs, op):
        return g.op.Add(g.op.Add(*(sts[x.name] for x in op.inputs)), 0.1)

    report = yobx.to_onnx(network[0], extra_converters={"ADD": biased_add}).verify(network[2])
    assert (report.ok, report.divergence.op_type) == (False, "ADD")


def amplifier(gain):
    """A sum whose every second result is a tie, and then a product that magnifies each step."""
    a, b = (tensor((64,), "INT8", 0.1, name=name) for name in "ab")
    total, y = tensor((64,), "INT8", 0.2, name="sum"), tensor((64,), "INT16", 0.2 / gain, name="y")
    return file_of([a, b], [y], [Op("ADD", [a, b], [total], options("Add")), Op("QUANTIZE", [total], [y])])


def test_steps_that_a_later_op_magnifies_are_no_fault():
    report = convert(amplifier(50)).verify([[ints(64, dtype=np.int8, seed=seed) for seed in (0, 1)]])
    assert report.ok, report
    assert report.outputs[0].max_error == 50
    assert "which a note below explains" in str(report)


@pytest.mark.parametrize(("error", "is_covered"), [(3, True), (5, False)])
def test_a_later_run_may_widen_the_spread_enough_for_an_earlier_one(error, is_covered):
    other_kernels = SimpleNamespace(run=lambda feed, state, seconds: feed)
    spread = KernelSpread(KernelVariants("LiteRT", other_kernels, []), quantizes=True)
    for of_file, of_kernels in ((error, 0), (2, 1)):
        sample = Sample([np.int8([of_kernels])], [], [np.int8([0])])
        spread.covered(SimpleNamespace(results=[np.int8([of_file])], sample=sample, seconds=None), {0: 0.0}, {0: 1})
    assert spread.covers_all_runs == is_covered


def test_an_op_that_is_always_one_step_off_fails_the_whole_file():
    def one_step_up(g, sts, outputs, op):
        return g.op.Add(g.op.Add(*(sts[x.name] for x in op.inputs)), 0.2)

    feed = [2 * ints(64, dtype=np.int8, seed=seed) for seed in (0, 1)]
    report = convert(amplifier(50), extra_converters={"ADD": one_step_up}).verify([feed])
    assert not report.outputs[0].ok


def test_the_users_tolerance_replaces_the_spread(network):
    _, converted, feeds = network
    assert not converted.verify(feeds, atol=0, locate=False).ok
    assert converted.verify(feeds, atol=20).ok


def test_a_wrong_float_op_is_named_and_a_crash_of_litert_is_survived():
    x, product, y = (tensor((None, 4), name=name) for name in ("x", "product", "y"))
    content = file_of(
        [x], [y], [Op("MUL", [x, constant(floats(4))], [product], options("Mul")), Op("TANH", [product], [y])]
    )
    report = convert(content, extra_converters={"MUL": lambda g, sts, outputs, op: g.op.Neg(sts["x"])}).verify()
    assert (report.ok, report.divergence.path, report.divergence.cause) == (False, "product", "converter")
    converted = convert(content)
    for worker in yobx.tflite.running.program._LITERT.values():
        worker.start()._process.kill()
    assert converted.verify().ok
