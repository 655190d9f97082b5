import collections
import dataclasses
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export

import yobx
from tests.support import assert_same, fails, op_counts, ports, run
from tests.torch.oracle import Module, alive, check, expected, rand

Pair = collections.namedtuple("Pair", "first second")


class Nested(nn.Module):
    def forward(self, x, extra, parts, scale=1, unused=None):
        y = x * extra["weights"] * scale + parts[0] - parts[1]
        return {"total": y.sum(1), "nothing": None, "more": {"x": x, "pair": Pair(y, y)}}, y, 3


def nested_inputs(n):
    return rand(n, 3), {"weights": rand(n, 1)}, [rand(3), rand(3, seed=1).numpy()], 2


def test_names_and_order():
    shapes = {0: "batch"}, {"weights": {0: "batch"}}, None, None
    converted = yobx.to_onnx(Nested().eval(), nested_inputs(2), dynamic_shapes=shapes)
    graph = converted.proto.graph
    assert ports(graph.input) == {"x": ["batch", 3], "weights": ["batch", 1], "parts_0": [3], "parts_1": [3]}
    assert list(ports(graph.output)) == [
        "total",
        "more_x",
        "more_pair_first",
        "more_pair_second",
        "output_4",
        "output_5",
    ]
    assert converted.verify().ok and converted.verify([list(nested_inputs(5))]).ok


class Keywords(nn.Module):
    def forward(self, a=None, b=None, **rest):
        return a - b * rest.get("c", 1)


def test_a_mapping_holds_keyword_arguments():
    inputs = {"b": rand(2), "a": rand(3, 2), "c": rand(1)}
    converted = yobx.to_onnx(Keywords().eval(), inputs, dynamic_shapes={"a": {0: "n"}})
    assert ports(converted.proto.graph.input) == {"b": [2], "a": ["n", 2], "c": [1]}
    assert_same(run(converted.proto, rand(2), rand(5, 2), rand(1)), [rand(5, 2) - rand(2) * rand(1)])


def test_one_tensor_that_is_passed_twice_makes_two_inputs():
    x = rand(3)
    assert_same(run(yobx.to_onnx(lambda a, b: a - b, (x, x)).proto, x, x * 3), [x * -2])


def test_a_registered_dataclass_names_its_outputs():
    @dataclasses.dataclass
    class Result:
        logits: torch.Tensor
        loss: torch.Tensor | None = None

    torch.export.register_dataclass(Result)
    assert list(ports(yobx.to_onnx(lambda x: Result(x + 1), rand(2)).proto.graph.output)) == ["logits"]


def test_a_method_of_a_module():
    class Codec(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 2)

        def encode(self, signal):
            return self.layer(signal)

    assert list(ports(check(Codec().eval().encode, rand(2, 3), rand(4, 3)).proto.graph.input)) == ["signal"]


@pytest.mark.parametrize(
    ("request_", "name"),
    [("n", "n"), (Dim("n"), "n"), (Dim.AUTO, "batch"), (Dim.DYNAMIC, "batch"), (2 * Dim("n"), "2*n")],
    ids=str,
)
def test_each_way_to_ask_for_a_dynamic_axis(request_, name):
    converted = check(nn.Linear(3, 2), rand(4, 3), rand(6, 3), dynamic_shapes=({0: request_, 1: Dim.STATIC},))
    assert ports(converted.proto.graph.output) == {"output_0": [name, 2]}
    assert converted.verify().ok


def test_an_example_of_size_one_stays_dynamic():
    check(alive(nn.Sequential(nn.Conv1d(2, 3, 1), nn.Flatten())), rand(1, 2, 1), rand(3, 2, 5))


def test_axes_that_export_ties_share_a_name_only_if_they_have_none():
    feeds = (rand(3), rand(3)), (rand(4), rand(1))
    tied = yobx.to_onnx(lambda a, b: a + b, feeds[0], dynamic_shapes=[{0: Dim.AUTO}] * 2)
    assert ports(tied.proto.graph.input) == {"a": ["batch"], "b": ["batch"]}
    check(lambda a, b: a + b, *feeds)


FREEZERS = {
    "window": lambda x: x * torch.hann_window(x.shape[1]),
    "linspace": lambda x: x * torch.linspace(0, 1, x.shape[1]),
    "one_hot": lambda x: F.one_hot((x > 0).long(), x.shape[1]),
    "a Python loop": lambda x: sum(x[:, i] for i in range(x.shape[1])),
}


@pytest.mark.parametrize("name", FREEZERS)
def test_an_axis_that_export_freezes_is_reported(name):
    converted = check(FREEZERS[name], rand(2, 5), rand(3, 5), dynamic_shapes=({0: "batch", 1: Dim.AUTO},), warns=True)
    assert "Axis 1 of 'x' did not stay dynamic" in converted.warnings[0]
    assert ports(converted.proto.graph.input) == {"x": ["batch", 5]}
    with pytest.raises(yobx.ConversionError, match=r"axis 1 of 'x' \(time\) did not stay dynamic"):
        yobx.to_onnx(FREEZERS[name], rand(2, 5), dynamic_shapes=({1: Dim("time")},))


def test_an_exported_program():
    module = alive(nn.Sequential(nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3), nn.ReLU(True), nn.Softmin(1)))
    program = export(module, (rand(2, 2, 8),), dynamic_shapes=({0: Dim("batch"), 2: Dim("time", min=4)},))
    for source in (program, program.run_decompositions()):
        converted = yobx.to_onnx(source, dynamic_shapes=({2: "time"},))
        assert ports(converted.proto.graph.input) == {"input": ["batch", 2, "time"]}
        for x in (rand(1, 2, 4), rand(3, 2, 11)):
            assert_same(run(converted.proto, x), expected(module, [x]))
        assert converted.verify().ok and not converted.warnings


def test_a_slice_that_export_takes_to_be_full_may_be_short():
    program = export(Module(lambda self, x: (x[:2] * 2).sum(0)), (rand(4, 3),), dynamic_shapes=(({0: Dim.AUTO},),))
    assert_same(run(yobx.to_onnx(program).proto, rand(1, 3)), [rand(1, 3)[0] * 2])


def test_an_axis_that_a_program_has_fixed_is_reported():
    assert "did not stay dynamic" in yobx.to_onnx(export(nn.ReLU(), (rand(2),)), dynamic_shapes={0: "n"}).warnings[0]


def test_training_mode_warns_and_leaves_the_module_as_it_is():
    module = alive(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))).train()
    before, generator = {name: x.clone() for name, x in module.state_dict().items()}, torch.get_rng_state()
    converted = yobx.to_onnx(module, rand(4, 3), dynamic_shapes={0: "batch"})
    assert ["training mode" in converted.warnings[0], "running statistics" in converted.warnings[1]] == [True, True]
    assert converted.verify().ok and module.training and not converted.initial_state
    assert all(x.equal(before[name]) for name, x in module.state_dict().items()) and generator.equal(
        torch.get_rng_state()
    )
    assert_same(run(converted.proto, rand(6, 3)), expected(module, [rand(6, 3)]), atol=1e-5)


def test_a_program_that_was_exported_in_training_mode_warns():
    program = export(nn.BatchNorm1d(3, track_running_stats=True), (rand(4, 3),))
    assert "training mode" in yobx.to_onnx(program).warnings[0]


def test_what_forward_does_to_attributes_is_undone():
    def function(self, x):
        self.seen.append(x.ndim)
        if x.shape[0] < 2:
            self.window = x.shape[0]
        return x * 2

    module = Module(function, seen=[], window=4)
    converted = yobx.to_onnx(module, rand(4), dynamic_shapes={0: "n"})
    assert converted.verify().ok and not converted.warnings
    assert (module.seen, module.window) == ([], 4)


def test_state_in_python_attributes_is_refused():
    def function(self, x):
        self.hidden = self.hidden + x
        return self.hidden

    module = Module(function)
    module.hidden = torch.ones(3)
    with pytest.raises(yobx.ConversionError, match=r"keeps something from call to call.*register_buffer"):
        yobx.to_onnx(module, rand(3))
    assert module.hidden.equal(torch.ones(3)) and not module._forward_hooks


@pytest.mark.parametrize("wrap", [torch.compile, nn.DataParallel, lambda layer: export(layer, (rand(2, 3),)).module()])
def test_a_wrapped_module(wrap):
    converted = yobx.to_onnx(wrap(nn.Linear(3, 2).eval()), rand(2, 3))
    assert converted.verify().ok and not converted.warnings and list(ports(converted.proto.graph.input)) == ["input"]


def test_vmap():
    check(lambda x: torch.vmap(lambda row: row.sin().dot(row))(x), rand(2, 3), rand(4, 5))


def train(layer):
    layer(rand(2, 64)).sum().backward()
    torch.optim.SGD(layer.parameters(), 1).step()


CHANGES = {
    "an optimiser": train,
    "data": lambda layer: layer.weight.data.zero_(),
    "NumPy": lambda layer: layer.weight.detach().numpy().fill(0),
    "loading": lambda layer: layer.load_state_dict(nn.Linear(64, 64).state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("memory", ["own", "shared", "viewed"])
def test_a_result_is_a_snapshot(change, memory, tmp_path):
    layer = nn.Linear(64, 64).eval()
    view = layer.weight.detach().numpy() if memory == "viewed" else None
    layer = layer.share_memory() if memory == "shared" else layer
    want, converted = expected(layer, [rand(1, 2, 64)]), yobx.to_onnx(layer, rand(1, 2, 64))
    CHANGES[change](layer)
    if view is not None:
        view += 1
    converted.save(tmp_path / "model.onnx")
    assert_same(run(tmp_path / "model.onnx", rand(1, 2, 64)), want)
    assert not converted.verify().ok


def test_bfloat16_weights():
    module = alive(Module(lambda self, x: self.layer(x.bfloat16()).float(), layer=nn.Linear(8, 4))).bfloat16()
    assert check(module, rand(2, 8), rand(3, 8), rtol=2e-2, atol=2e-2).verify().ok


def test_verifying_a_file_against_a_module(tmp_path):
    module = alive(nn.Conv1d(2, 3, 3))
    yobx.to_onnx(module, rand(2, 2, 8), dynamic_shapes={0: "batch", 2: "time"}).save(path := tmp_path / "model.onnx")
    for report in (yobx.verify(module, path), yobx.verify(module, path, (rand(2, 2, 8),))):
        assert report.ok and min(map(len, report.sizes.values())) > 1
    assert yobx.verify(module, path, feeds=[[rand(5, 2, 4)]]).ok
    assert not yobx.verify(nn.Conv1d(2, 3, 3), path).ok


@pytest.mark.parametrize(
    ("inputs", "shapes", "message"),
    [
        (None, None, "does not declare its inputs"),
        ((rand(2, 3), rand(2)), None, "2 entries, and the model takes 1"),
        (rand(2, 4), None, "torch.export cannot trace the model"),
        (rand(2, 3), {"y": {0: "n"}}, "names 'y'"),
        (rand(2, 3), {5: "n"}, "has 2 axes"),
        (rand(2, 3), {0: "n", 1: "n"}, "another size elsewhere"),
        (rand(2, 3), ({0: "n"}, {0: "n"}), "one entry for each"),
        (np.array(["a"]), None, "'input'"),
    ],
)
def test_bad_arguments(inputs, shapes, message):
    with pytest.raises(yobx.ConversionError, match=message):
        yobx.to_onnx(nn.Linear(3, 2), inputs, dynamic_shapes=shapes)


def test_a_branch_on_data_is_refused_with_its_line():
    with pytest.raises(yobx.ConversionError, match=r"data-dependent.*test_sources\.py"):
        yobx.to_onnx(lambda x: x + 1 if x.sum() > 0 else x, rand(2))


def test_the_same_module_gives_the_same_bytes():
    module = alive(nn.TransformerEncoderLayer(4, 2, 8))
    files = {
        yobx.to_onnx(module, rand(3, 2, 4), dynamic_shapes={0: "time"}).proto.SerializeToString() for _ in range(2)
    }
    assert len(files) == 1


def test_export_works_as_before_after_a_conversion():
    layer = nn.LSTM(2, 2).eval()
    assert op_counts(yobx.to_onnx(layer, rand(3, 1, 2)).proto)["LSTM"] == 1
    decomposed = export(layer, (rand(3, 1, 2),)).run_decompositions().module()
    assert_same(expected(decomposed, [rand(3, 1, 2)]), expected(layer, [rand(3, 1, 2)]))


def test_neither_tensorflow_nor_another_exporter_is_loaded():
    script = (
        "import sys, torch, yobx;"
        "assert yobx.to_onnx(torch.nn.Embedding(4, 2).eval(), torch.arange(3)).verify().ok;"
        "assert not {'tensorflow', 'keras', 'onnxscript', 'torch.onnx._internal.exporter._core'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_built_in_function():
    check(torch.atan2, (rand(3), rand(3, seed=1)), (rand(5), rand(5, seed=1)))


def test_conversions_in_threads_leave_the_settings_as_they_were():
    def settings():
        backends, own = torch.backends, torch.fx.experimental._config
        flags = backends.mkldnn.enabled, backends.cudnn.enabled, torch.compiler.is_exporting(), torch.is_grad_enabled()
        functions = torch.overrides.has_torch_function, nn.TransformerEncoder.forward, nn.Module.__call__
        return *flags, *functions, own.backed_size_oblivious, torch.get_rng_state().tolist()

    def convert(module):
        return yobx.to_onnx(module, rand(2, 4, 9), dynamic_shapes={0: "batch", 2: "time"}).verify().ok

    shared = alive(nn.Sequential(nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), nn.GELU()))
    modules = [shared, alive(nn.Conv1d(4, 2, 1)), alive(nn.InstanceNorm1d(4, affine=True))]
    before = settings()
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(convert, modules))
        jobs = [pool.submit(yobx.to_onnx, shared, rand(2, 4, 9)) for _ in range(3)]
    assert all(job.result().verify().ok for job in jobs)
    assert settings() == before


def test_an_assertion_makes_the_file_fail():
    def function(x):
        torch._assert_async((x > 0).all(), "positive")
        return x.log(), x.sum()

    converted = check(function, rand(3).abs(), rand(5).abs())
    assert fails(converted.proto, -rand(3).abs())
