from collections import Counter

import numpy as np
import pytest

import yobx
from tests.support import floats, nested_op_counts
from tests.tflite.graphs import Recorder, like, setup_for
from tests.tflite.support import OPTIMIZED, check, constant, convert, options, tensor
from yobx.tflite.translation.walk import TFLiteWalk


def counting_down(*carried):
    """The condition of a loop that runs while its first value is above 0."""
    g = Recorder(*like(*carried))
    return g.graph(g("GREATER", g.inputs[0], constant(0), type="BOOL"))


def loop(first):
    return options("While", condSubgraphIndex=first, bodySubgraphIndex=first + 1)


def feeds(*counts, shape=(2,)):
    return [[np.array(count, np.int32), floats(*shape, seed=count)] for count in counts]


def test_loop_grows_one_value_and_swaps_two():
    g = Recorder(tensor((), "INT32"), tensor((None,)))
    carried = [*g.inputs, constant([1.0]), constant([2.0, 3.0])]
    body = Recorder(*like(*carried))
    count, grown, one, other = body.inputs
    grown = body("CONCATENATION", grown, one, table=options("Concatenation"))
    # LiteRT overwrites a value that the body only passes on to another position, so both go through an op.
    one, other = body("NEG", one), body("NEG", other)
    results = g.call("WHILE", carried, carried, loop(1))
    content = g.file(results, counting_down(*carried), body.graph(body("SUB", count, constant(1)), grown, other, one))
    check(content, *feeds(0, 1, 4))


def test_time_for_nested_loops_does_not_double_with_each_level(monkeypatch):
    depth, g = 8, Recorder(tensor((), "INT32"), tensor((2,)))
    subgraphs = []
    for level in range(depth):
        body = Recorder(*like(*g.inputs))
        count, x = body.inputs
        if level < depth - 1:
            _, x = body.call("WHILE", [count, x], g.inputs, loop(2 * level + 3))
        subgraphs += counting_down(*g.inputs), body.graph(body("SUB", count, constant(1)), body("SIN", x))
    calls, call = Counter(), TFLiteWalk.call
    monkeypatch.setattr(TFLiteWalk, "call", lambda *arguments: calls.update([arguments[2]]) or call(*arguments))
    check(g.file(g.call("WHILE", g.inputs, g.inputs, loop(1)), *subgraphs), *feeds(2))
    assert max(calls.values()) <= 3 * depth


def test_branches_assign_a_variable_through_a_handle_that_they_are_given():
    g = Recorder(tensor((), "INT32"), tensor((2,)))
    setup, (number, x), handle = setup_for(g, 3), g.inputs, g.handle()
    then, otherwise = Recorder(*like(x, handle)), Recorder(*like(x, handle))
    operands, own = [g("GREATER", number, constant(0), type="BOOL"), x, handle], then.inputs[1]
    table = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    then.assign(own, then("ADD", then.read(own), then.inputs[0]))
    branches = [branch.graph(branch(kind, branch.inputs[0])) for branch, kind in ((then, "SIN"), (otherwise, "COS"))]
    content = g.file([*g.call("IF", operands, [x], table), g.read(handle)], *branches, setup)
    converted = check(content, *feeds(1, 0, -1, 2, 0), kernels=OPTIMIZED)
    np.testing.assert_array_equal(converted.initial_state["total_in"], [-1, -2])
    assert converted.verify().ok


def test_case_out_of_range_takes_the_last_branch():
    g = Recorder(tensor((), "INT32"), tensor((2,)))
    branches = {kind: Recorder(tensor((2,))) for kind in ("SIN", "COS", "NEG")}
    results = g.call(
        "STABLEHLO_CASE", g.inputs, g.inputs[1:], options("StablehloCase", branchSubgraphIndices=[1, 2, 3])
    )
    content = g.file(results, *(branch.graph(branch(kind, *branch.inputs)) for kind, branch in branches.items()))
    check(content, *feeds(0, 1, 2, 3, -1), kernels=OPTIMIZED)


def test_loop_assigns_a_variable():
    g = Recorder(tensor((), "INT32"), tensor((2,)))
    setup, body = setup_for(g, 3), Recorder(*like(*g.inputs))
    (count, x), handle = body.inputs, body.handle()
    body.assign(handle, body("ADD", body.read(handle), x))
    g.call("WHILE", g.inputs, g.inputs, loop(1))
    subgraphs = counting_down(*g.inputs), body.graph(body("SUB", count, constant(1)), x), setup
    check(g.file([g.read(g.handle())], *subgraphs), *feeds(2, 0, 3), kernels=OPTIMIZED)


def test_variable_that_nothing_assigns_is_a_constant():
    g = Recorder(tensor((None, 2)))
    setup = setup_for(g, 1)
    assert not check(g.file([g("ADD", g.inputs[0], g.read(g.handle()))], setup), kernels=OPTIMIZED).initial_state


def test_variable_is_read_at_the_size_that_the_file_stores():
    g = Recorder(tensor((None,)))
    setup, handle = setup_for(g, 1), g.handle()
    g.assign(handle, g("CONCATENATION", g.inputs[0], g.read(handle), table=options("Concatenation"), shape=(None,)))
    check(g.file([g.read(handle)], setup), [floats(1)], [floats(3)], kernels=OPTIMIZED)


def test_composite_is_inlined():
    g, inner = Recorder(tensor((None, 2))), Recorder(tensor((None, 2)))
    table = options("StableHLOComposite", name="test.sine", decompositionSubgraphIndex=1, compositeAttributes=[0])
    content = g.file(g.call("STABLEHLO_COMPOSITE", g.inputs, g.inputs, table), inner.graph(inner("SIN", *inner.inputs)))
    assert nested_op_counts(check(content, kernels=OPTIMIZED).proto) == {"Sin": 1}


def test_handle_that_depends_on_a_branch_is_refused():
    g, branches = Recorder(tensor((), "BOOL")), [Recorder(), Recorder()]
    subgraphs = [branch.graph(branch.handle(name)) for branch, name in zip(branches, "ab", strict=True)]
    table = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    (handle,) = g.call("IF", g.inputs, [tensor((), "RESOURCE")], table)
    with pytest.raises(yobx.ConversionError, match="which variable"):
        convert(g.file([g.read(handle)], *subgraphs))
