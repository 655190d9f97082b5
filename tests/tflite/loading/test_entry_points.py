import flatbuffers
import numpy as np
import pytest
from typer.testing import CliRunner

from tests.support import assert_same, floats, ports, run, session_for
from tests.tflite.graphs import Recorder, setup_for
from tests.tflite.support import OPTIMIZED, Interpreter, check, constant, convert, file_of, options, single_op, tensor
from yobx._errors import ArgumentError
from yobx.cli import app
from yobx.tf2onnx.command import main as tf2onnx_command
from yobx.tflite.graph import Op
from yobx.tflite.schema import tables


def names(infos):
    return [info.name for info in infos]


@pytest.fixture(scope="module")
def two_signatures():
    """The signature "add" adds its input to a variable, and "scale" multiplies by that variable."""
    add, scale = Recorder(tensor((2,))), Recorder(tensor((None, 2)))
    setup, _ = setup_for(add, 2), setup_for(scale, 2)
    total = add("ADD", add.read(handle := add.handle()), *add.inputs)
    add.assign(handle, total)
    second = scale.graph(scale("MUL", *scale.inputs, scale.read(scale.handle())))
    # A file holds only the subgraphs that are called, so a call that is then removed brings in the second one.
    add.ops.append(Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1)))
    model = tables.ModelT.InitFromPackedBuf(add.file([total], second, setup), 0)
    model.subgraphs[0].operators.pop()
    model.signatureDefs = [
        tables.SignatureDefT(
            [tables.TensorMapT("x", graph.inputs[0])], [tables.TensorMapT("y", graph.outputs[0])], key, index
        )
        for index, (key, graph) in enumerate(zip(("add", "scale"), model.subgraphs, strict=False))
    ]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def test_signatures_pass_their_state_to_each_other(two_signatures):
    files = {name: convert(two_signatures, signature=name) for name in ("add", "scale")}
    interpreter, state = Interpreter(model_content=two_signatures), files["scale"].initial_state["total_in"]
    for name, x in (("scale", floats(3, 2)), ("add", floats(2)), ("scale", floats(1, 2))):
        graph = files[name].proto.graph
        assert (names(graph.input), names(graph.output)) == (["x", "total_in"], ["y", "total_out"])
        y, state = run(session_for(files[name].proto), x, state)
        assert_same([y], [interpreter.get_signature_runner(name)(x=x)["y"]])
    assert files["scale"].verify().ok


@pytest.mark.parametrize(("signature", "message"), [(None, "several signatures"), ("sub", "no signature 'sub'")])
def test_signature_must_be_one_of_the_files(two_signatures, signature, message):
    with pytest.raises(ArgumentError, match=message):
        convert(two_signatures, signature=signature)


def test_tf2onnx_takes_the_signature_or_says_which_it_took(two_signatures, tmp_path, capfd):
    (source := tmp_path / "m.tflite").write_bytes(two_signatures)
    command = ["--tflite", str(source), "--output", str(output := tmp_path / "m.onnx")]
    tf2onnx_command([*command, "--signature_def", "scale"])
    x, total = floats(3, 2), floats(2, seed=1)
    assert_same(run(output, x, total)[:1], [x * total])
    assert "several signatures" not in capfd.readouterr().out
    tf2onnx_command(command)
    assert "several signatures, and this is 'add'" in capfd.readouterr().out
    with pytest.raises(SystemExit):
        tf2onnx_command([*command, "--signature_def", "sub"])
    assert "no signature 'sub'" in capfd.readouterr().err


@pytest.fixture(scope="module")
def chain():
    """x -> sine -> left, right -> y, and a variable that sums x and is added to the last output."""
    x, sine, y, z = (tensor((2,), name=name) for name in ("x", "sine", "y", "z"))
    left, right = (tensor((1,), name=name) for name in ("left", "right"))
    g = Recorder(x)
    setup, handle = setup_for(g, 1), g.handle()
    before = g.read(handle)
    g.ops += [
        Op("SIN", [x], [sine]),
        Op("SPLIT", [constant(0), sine], [left, right], options("Split", numSplits=2)),
        Op("SUB", [left, right], [y]),
        Op("ADD", [y, before], [z]),
    ]
    g.assign(handle, g("ADD", before, x, shape=(2,)))
    return g.file([y, z], setup)


def test_cut_leaves_out_the_state_that_it_does_not_read(chain):
    converted, x = convert(chain, inputs=["sine"], outputs=["y:0"]), floats(2)
    assert_same(run(session_for(converted.proto), x), [x[:1] - x[1:]])
    assert converted.verify().ok


def test_cut_keeps_the_assignments_to_the_state_that_it_reads(chain):
    converted, x = convert(chain, outputs=["z"]), floats(2)
    assert_same(run(session_for(converted.proto), x, x)[1:], [x + x])


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (["sine"], ["z"], r"also need the inputs \['x'\]"),
        (["x", "left"], ["y"], "feed all of them or none"),
        (None, ["cosine"], "no tensor 'cosine'"),
    ],
)
def test_bad_cut(chain, inputs, outputs, message):
    with pytest.raises(ArgumentError, match=message):
        convert(chain, inputs=inputs, outputs=outputs)


def test_dynamic_shapes_frees_a_size_and_an_example_fixes_one():
    x, y = tensor((1, 2), name="x"), tensor((1, 2), name="y")
    freed = check(single_op("SIN", [x], y), [floats(3, 2)], [floats(5, 2)], dynamic_shapes={"x": {0: "batch"}})
    assert ports(freed.proto.graph.output) == ports(
        convert(single_op("SIN", [x], y), dynamic_shapes=[["batch", 2]]).proto.graph.output
    )
    fixed = convert(single_op("SIN", [tensor((None, 2))], y), [floats(4, 2)])
    assert [size.dim_value for size in fixed.proto.graph.output[0].type.tensor_type.shape.dim] == [4, 2]


def test_example_of_a_complex_input():
    content, x = (
        single_op("RESHAPE", [tensor((None,), "COMPLEX64"), constant([1, -1])], tensor((), "COMPLEX64")),
        floats(3) * 1j,
    )
    check(content, [x], inputs=[x])


def test_both_kinds_of_state():
    g = Recorder(tensor((1, 2)))
    setup, handle, hidden = setup_for(g, 1), g.handle(), tensor((1, 2), name="hidden", is_variable=True)
    weights = [constant(floats(2, 2, seed=seed)) for seed in (0, 1)]
    y = g("RNN", *g.inputs, *weights, constant(floats(2)), hidden, table=options("RNN", fusedActivationFunction=4))
    g.assign(handle, g("MUL", g.read(handle), g("RESHAPE", y, constant([2])), shape=(2,)))
    content = file_of(g.inputs, [g.read(handle)], g.ops, [setup])
    converted = check(content, *([floats(1, 2, seed=seed)] for seed in range(3)), kernels=OPTIMIZED)
    assert list(converted.initial_state) == ["hidden_in", "total_in"]
    np.testing.assert_array_equal(converted.initial_state["hidden_in"], [[0, 0]])


def test_an_axis_that_a_reshape_fixes_cannot_be_made_dynamic(tmp_path):
    content = single_op("RESHAPE", [tensor((1, 4, 3), name="x"), constant([1, 12])], tensor((1, 12)))
    with pytest.raises(ArgumentError, match="axis 0 of 'x' cannot be dynamic") as caught:
        convert(content, dynamic_shapes={"x": {0: "batch"}})
    assert caught.value.remedy == {"dynamic_shapes": {"x": [1, 4, 3]}}
    (source := tmp_path / "m.tflite").write_bytes(content)
    for flags, remedy in ((["--shape", "x=N,4,3"], "--shape x=1,4,3"), (["--inputs", "x[-1,4,3]"], "x[1,4,3]")):
        result = CliRunner().invoke(app, ["convert", str(source), "-o", str(tmp_path / "m.onnx"), *flags])
        assert (result.exit_code, flags[1] in result.stderr, remedy in result.stderr) == (1, False, True), result.stderr


def test_axes_that_vary_only_together_can_be_made_dynamic():
    content = single_op(
        "CONCATENATION", [tensor((2, 3)), tensor((2, 1))], tensor((2, 4)), options("Concatenation", axis=1)
    )
    check(content, [floats(5, 3), floats(5, 1)], dynamic_shapes=[[-1, 3], [-1, 1]])
