import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import export

import yobx
from tests.support import assert_same, nested_op_counts, ports, run, session_for
from tests.torch.oracle import Module, alive, as_numpy, check, expected, rand


def test_a_branch_on_data_with_weights():
    def function(self, x):
        inner = lambda x: torch.cond(x.max() > 1.5, lambda y: y.sin(), lambda y: y * 2, (x,))  # noqa: E731
        return torch.cond(x.sum() > 0, lambda x: (self.layer(x), x.sum()), lambda x: (inner(x), x.mean()), (x,))

    module = alive(Module(function, layer=nn.Linear(3, 3)))
    converted = check(module, rand(2, 3).abs(), -rand(4, 3).abs(), torch.tensor([[2.0, -5, 0]]))
    assert nested_op_counts(converted.proto)["If"] == 2 and converted.verify().ok


def test_a_branch_on_a_size_whose_results_differ_in_size():
    check(
        lambda x: torch.cond(x.shape[0] > 4, lambda x: x[:4] * 2, lambda x: torch.cat([x, x]), (x,)),
        rand(6),
        rand(3),
        rand(1),
    )


def test_a_loop_that_its_data_ends(monkeypatch):
    monkeypatch.setattr("yobx.torch.valid_sizes.trials.FIRST_SECONDS", 3.0)  # On an empty input it never ends.

    def function(x, limit):
        return while_loop(
            lambda n, y: y.abs().sum() < limit, lambda n, y: (n + 1, y * 2 + x), (torch.tensor(0), x.clone())
        )

    feeds = [(rand(3), torch.tensor(100.0)), (rand(5), torch.tensor(1e4)), (rand(2), torch.tensor(0.0))]
    assert check(function, *feeds).verify().ok


def test_a_loop_that_counts_in_a_python_int():
    def function(x):
        def body(i, total):
            return i + 1, total + x.sum(0) * i

        return while_loop(lambda i, total: i < x.shape[0], body, (0, x.new_zeros(2)))[1]

    check(function, rand(3, 2), rand(6, 2))


def test_scans_and_maps():
    def function(x):
        return scan(lambda total, row: (total * 0.5 + row, total.cos()), x.new_zeros(2), x), map_rows(
            lambda row: row.softmax(0), x
        )

    check(function, rand(3, 2), rand(6, 2))


def test_blocks_that_set_a_mode():
    def function(self, x):
        with torch.no_grad():
            y = x.cos()
            y[0] += 1
        with torch.autocast("cpu", torch.bfloat16):
            z = self.layer(y).float()
        with torch.autocast("cpu", enabled=False):
            return y * 2, z

    check(alive(Module(function, layer=nn.Linear(3, 3))), rand(2, 3), rand(4, 3), rtol=2e-2, atol=1e-2)


def remembering(self, x):
    self.calls += 1
    self.cache[1:] = self.cache[:-1].clone()
    self.cache[0] = x.mean(0)
    self.total = self.total + x.sum()
    return x + self.cache.sum(0) / self.calls + self.fixed


def stateful():
    buffers = {"calls": torch.tensor(0), "cache": rand(3, 2), "total": torch.tensor(1.0), "fixed": rand(2)}
    return Module(remembering, **buffers)


@pytest.mark.parametrize("form", ["module", "program", "functional program"])
def test_buffers_that_change_are_state(form):
    source, oracle = stateful(), stateful()
    if form == "module":
        converted = yobx.to_onnx(source, rand(2, 2), dynamic_shapes={0: "batch"})
    else:
        program = export(source, (rand(2, 2),), dynamic_shapes=(({0: torch.export.Dim.AUTO},),))
        converted = yobx.to_onnx(program.run_decompositions({}) if form == "functional program" else program)
    assert (
        list(ports(converted.proto.graph.input))[1:]
        == list(converted.initial_state)
        == ["calls_in", "cache_in", "total_in"]
    )
    assert list(ports(converted.proto.graph.output))[1:] == ["calls_out", "cache_out", "total_out"]
    assert converted.verify().ok and not converted.warnings
    assert source.calls == 0 and source.total == 1 and source.cache.equal(rand(3, 2))
    state = list(converted.initial_state.values())
    for x in (rand(2, 2), rand(5, 2), rand(1, 2)):
        y, *state = run(converted.proto, x, *state)
        assert_same([y, *state], [*expected(oracle, [x]), *map(as_numpy, (oracle.calls, oracle.cache, oracle.total))])


def test_a_file_with_state_verifies_against_its_module():
    assert yobx.verify(stateful(), yobx.to_onnx(stateful(), rand(2, 2)).proto).ok


def test_running_statistics_that_an_output_reads_are_state():
    module = Module(lambda self, x: self.norm(x) + self.norm.running_mean, norm=nn.BatchNorm1d(3)).train()
    converted = yobx.to_onnx(module, rand(4, 3))
    assert "norm_running_mean_in" in converted.initial_state and converted.verify().ok


RANDOM = {
    "rand": (lambda x: torch.rand_like(x), 0.5, 12**-0.5),
    "randn": (lambda x: torch.randn(x.shape), 0, 1),
    "normal": (lambda x: torch.normal(x + 3, 2.0), 3, 2),
    "randint": (lambda x: torch.randint(2, 6, x.shape), 3.5, 1.25**0.5),
    "bernoulli": (lambda x: torch.bernoulli(x + 0.2), 0.2, 0.4),
    "exponential": (lambda x: x.clone().exponential_(2), 0.5, 0.5),
    "geometric": (lambda x: x.clone().geometric_(0.5), 2, 2**0.5),
    "uniform": (lambda x: x.clone().uniform_(2, 4), 3, 3**-0.5),
    "dropout": (lambda x: nn.functional.dropout(x + 1, 0.2), 1, 0.5),
    "multinomial": (lambda x: torch.multinomial(x[:, None] + torch.tensor([1.0, 0, 3]), 1), 1.5, 0.75**0.5),
    "randperm": (lambda x: torch.randperm(x.shape[0]) / x.shape[0], 0.5, 12**-0.5),
}


@pytest.mark.parametrize("name", RANDOM)
def test_random_ops_have_pytorchs_distribution(name):
    (function, mean, deviation), x = RANDOM[name], torch.zeros(40_000)
    converted = yobx.to_onnx(function, x[:5], dynamic_shapes={0: "n"})
    session = session_for(converted.proto)
    (got,), (want,) = run(session, x), expected(function, [x])
    assert (got.dtype, got.shape) == (want.dtype, want.shape) and not np.array_equal(got, run(session, x)[0])
    np.testing.assert_allclose(
        [[y.mean(), y.std()] for y in (got, want)], [[mean, deviation]] * 2, atol=0.05 * deviation
    )
    assert "is random" in converted.warnings[0] and converted.verify().ok
