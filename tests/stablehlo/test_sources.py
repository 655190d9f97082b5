"""The kinds of source, their names and axes, and what is refused."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from jax import ShapeDtypeStruct as Spec
from jax import export

import yobx
from tests.stablehlo.support import check
from tests.support import assert_same, fails, floats, ints, ports, run
from yobx.stablehlo import loader

BATCH = ({0: "batch"},)
WEIGHTS = {"dense": {"kernel": jnp.asarray(floats(3, 40))}}


def dense(params, x):
    return jnp.tanh(x @ params["dense"]["kernel"])


class Pair(NamedTuple):
    low: jax.Array
    high: jax.Array


def test_pytrees_in_and_out():
    def function(batch, scale, pair):
        return {"total": batch["x"] * scale + batch["ids"], "both": Pair(*pair)}, None, pair[0] - 1

    batch = {"x": floats(2, 3), "ids": ints(2, 3, dtype=np.int64)}
    converted = yobx.to_onnx(
        jax.jit(function), [batch, 2.0, (floats(1), floats(2))], dynamic_shapes={"batch": {0: "batch size"}}
    )
    graph = converted.proto.graph
    assert ports(graph.input) == {"ids": ["batch size", 3], "x": ["batch size", 3], "pair_0": [1], "pair_1": [2]}
    assert list(ports(graph.output)) == ["both_low", "both_high", "total", "output_3"]
    assert converted.verify().ok
    assert converted.verify([[batch, 2.0, (floats(1), floats(2))]]).ok


@pytest.mark.parametrize(
    "function", [partial(dense, WEIGHTS), lambda x: dense(WEIGHTS, x), jax.jit(lambda x: dense(WEIGHTS, x))]
)
def test_weights_have_their_names_and_stay_out_of_the_module(function, monkeypatch):
    modules, load = [], loader.StableHloModel
    monkeypatch.setattr(
        loader, "StableHloModel", lambda program, *rest: modules.append(program) or load(program, *rest)
    )
    converted = yobx.to_onnx(function, [floats(2, 3)], dynamic_shapes=BATCH)
    assert converted.proto.graph.initializer[0].name.endswith("dense/kernel")
    assert WEIGHTS["dense"]["kernel"].tobytes() not in modules[0].exported.mlir_module_serialized
    assert_same(run(converted.proto, floats(5, 3)), [function(floats(5, 3))])


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_a_numpy_weight_that_changes_later_does_not_change_the_file(dtype):
    kernel, x = floats(3, 400).astype(dtype), jnp.asarray(floats(2, 3))
    converted = yobx.to_onnx(lambda x: abs(x @ kernel), [x])
    expected = abs(np.asarray(x) @ kernel)
    kernel[:] = 0
    assert_same(run(converted.proto, np.asarray(x)), [expected])


@pytest.mark.parametrize("platforms", [["cpu"], ["tpu", "cpu"], ["cuda"]])
def test_an_export_live_as_bytes_and_as_a_file(platforms, tmp_path):
    function = jax.jit(lambda x, unused: (dense(WEIGHTS, x), x + jnp.bfloat16([1, 2.5, np.inf])))
    exported = export.export(function, platforms=platforms)(Spec(export.symbolic_shape("2*b, 3"), "float32"), 1)
    (tmp_path / "model").write_bytes(exported.serialize())
    for source in (exported, exported.serialize(), tmp_path / "model"):
        converted = yobx.to_onnx(source)
        assert_same(run(converted.proto, floats(4, 3), np.int32(0)), function(floats(4, 3), 0))
    assert fails(converted.proto, floats(3, 3), np.int32(0))
    assert converted.verify().ok


@pytest.mark.parametrize("damage", [lambda x: x[:-150], lambda x: x.replace("ü".encode(), b"\xff\xff")])
def test_a_damaged_export(damage, tmp_path):
    content = export.export(jax.jit(jax.named_call(jnp.sin, name="für\\AB")))(floats(2)).serialize()
    assert yobx.to_onnx(content).verify([floats(2)]).ok
    (tmp_path / "model").write_bytes(damage(content))
    with pytest.raises(yobx.ConversionError, match="damaged"):
        yobx.to_onnx(tmp_path / "model")


class Counter(nnx.Module):
    def __init__(self):
        self.layers = nnx.List([nnx.Linear(3, 3, rngs=nnx.Rngs(0))])
        self.total, self.calls = nnx.Variable(jnp.ones(3)), nnx.Variable(jnp.zeros((), "int32"))

    def __call__(self, x):
        self.calls[...] += 1
        self.total[...] += self.layers[0](x).sum(0)
        return self.total[...] * 2


def test_an_nnx_variable_that_changes_and_matters_is_state():
    module = Counter()
    converted = yobx.to_onnx(module, [floats(2, 3)], dynamic_shapes=BATCH)
    assert list(converted.initial_state) == ["total_in"]
    assert any(node.name.startswith("layers/0/") for node in converted.proto.graph.node)
    assert converted.verify().ok
    assert module.calls[...] == 0
    assert_same(run(converted.proto, floats(4, 3), np.ones(3, "f")), [module(floats(4, 3)), module.total[...]])


def test_a_linen_module_must_be_bound():
    module, x = linen.Sequential([linen.Dense(4), linen.relu, linen.Dense(2)]), floats(2, 3)
    variables = module.init(jax.random.key(0), x)
    converted = yobx.to_onnx(module.bind(variables), [x], dynamic_shapes=BATCH)
    assert "params/layers_0/kernel" in [weight.name for weight in converted.proto.graph.initializer]
    assert_same(run(converted.proto, floats(5, 3)), [module.apply(variables, floats(5, 3))])
    check(partial(module.apply, variables), x, floats(1, 3))
    with pytest.raises(yobx.ConversionError, match="bind"):
        yobx.to_onnx(module, [x])


def test_the_file_takes_the_sizes_that_the_function_takes():
    positions = jnp.asarray(floats(12, 2))
    converted = check(lambda x: (x + positions[: x.shape[0]]).reshape(-1, 4, 2) * x[5], floats(8, 2), floats(12, 2))
    assert "a multiple of 4 and at most 12" in converted.warnings[0]
    assert converted.verify().ok


def test_axes_that_must_be_equal_need_no_common_name():
    converted = yobx.to_onnx(lambda x, y: jnp.dot(x, y), [Spec((2,), "float32")] * 2, dynamic_shapes=[[-1], [-1]])
    assert ports(converted.proto.graph.input) == {"x": ["x_batch"], "y": ["x_batch"]}
    assert_same(run(converted.proto, floats(3), floats(3)), [floats(3) @ floats(3)])


@pytest.mark.parametrize(
    "test", [lambda n: n == 1, lambda n: n != 300, lambda n: n % 2, lambda n: (n // 2, 1) == (7, 1)]
)
def test_a_python_branch_on_a_size_is_refused(test):
    with pytest.raises(yobx.ConversionError, match=r"tests a dynamic size \(test_sources.py:\d+\)"):
        yobx.to_onnx(lambda x: x * (2 if test(x.shape[0]) else 3), [Spec((2,), "float32")], dynamic_shapes=BATCH)


def test_a_harmless_test_of_a_size_is_not():
    check(lambda x: x if x.shape[0] == 1 else jnp.flip(x), floats(2), floats(1), floats(5))


def test_code_that_needs_a_number_is_refused_with_its_line():
    with pytest.raises(yobx.ConversionError, match=r"with dynamic sizes \(test_sources.py:\d+\)"):
        yobx.to_onnx(lambda x: sum(x[i] for i in range(len(x))), [jnp.ones(2)], dynamic_shapes=BATCH)


@pytest.mark.parametrize("callback", [lambda x: jax.pure_callback(np.sin, x, x), lambda x: jax.debug.print("{}", x)])
def test_a_callback_is_refused_by_name(callback):
    def function(x):
        with jax.named_scope("head"):
            return x, jax.jit(callback)(x)

    with pytest.raises(yobx.UnsupportedOpsError, match=r"at head/(pure_callback|debug_print) \(test_sources.py:\d+\)"):
        yobx.to_onnx(function, [jnp.ones(2)])


def test_an_unknown_custom_call_needs_a_converter():
    def function(x):
        with jax.named_scope("head"):
            return jax.ffi.ffi_call("my_kernel", x)(x, scale=np.float32(3))

    exported = export.export(jax.jit(function), disabled_checks=[export.DisabledSafetyCheck.custom_call("my_kernel")])
    with pytest.raises(yobx.UnsupportedOpsError, match=r"my_kernel.*\n.*at head/ffi_call \(test_sources.py:\d+\)"):
        yobx.to_onnx(exported(floats(2)))
    own = {"my_kernel": lambda g, sts, outputs, op: g.op.Mul(sts[op.inputs[0].name], op.attributes["scale"])}
    assert_same(run(yobx.to_onnx(function, [floats(2)], extra_converters=own).proto, floats(2)), [3 * floats(2)])


def test_the_diagnosis_names_a_wrong_converter_inside_a_scan():
    def function(x):
        with jax.named_scope("cell"):
            return jax.lax.scan(lambda h, row: (jnp.sin(h + row @ WEIGHTS["dense"]["kernel"]), h), jnp.ones(40), x)

    assert yobx.to_onnx(function, [floats(6, 3)], dynamic_shapes=BATCH).verify(locate=True).ok
    wrong = {"sine": lambda g, sts, outputs, op: g.op.Cos(sts[op.inputs[0].name])}
    found = yobx.to_onnx(function, [floats(6, 3)], dynamic_shapes=BATCH, extra_converters=wrong).verify().divergence
    assert (found.op_type, found.path) == ("sine", "cell/while/body/sin")
    assert found.line.startswith("test_sources.py:")


def test_verify_takes_its_inputs_from_the_file():
    converted = yobx.to_onnx(jnp.sin, [jnp.ones((2, 3))], dynamic_shapes=BATCH)
    assert yobx.verify(jnp.sin, converted.proto).ok
    assert not yobx.verify(jnp.cos, converted.proto).ok


def test_a_variable_that_a_transformation_passes_through_is_no_state():
    class Block(nnx.Module):
        def __init__(self):
            self.dense = nnx.Linear(3, 3, rngs=nnx.Rngs(0))

        def __call__(self, x, scale):
            return nnx.remat(lambda layer, x: layer(x))(self.dense, x) * scale

    function = partial(Block(), scale=2)
    converted = yobx.to_onnx(function, [floats(2, 3)])
    assert not converted.initial_state
    assert_same(run(converted.proto, floats(2, 3)), [function(floats(2, 3))])


def test_the_users_constraints_hold_for_the_file_and_for_verify():
    shape = export.symbolic_shape("n,", constraints=["n >= 4"])
    converted = yobx.to_onnx(lambda x: x[:4] * 2, [Spec(shape, "float32")])
    assert fails(converted.proto, floats(3))
    assert converted.verify().ok


def test_axes_that_may_broadcast_are_not_made_one():
    with pytest.raises(yobx.ConversionError, match="'n' and 'm' only as equal"):
        yobx.to_onnx(lambda x, y: (x * y).sum() / x.shape[0], [Spec(("n",), "float32"), Spec(("m",), "float32")])


@pytest.mark.parametrize("test", [lambda s: s[1:] == (14, 14), lambda s: s[0] == 1 and s[1] == 1 and s[2] % 5 == 0])
def test_a_branch_on_several_sizes_is_refused(test):
    with pytest.raises(yobx.ConversionError, match="tests a dynamic size"):
        yobx.to_onnx(lambda x: x if test(x.shape) else x * 2, [Spec((None, -1, "w"), "float32")])


def convolved(x, size, stride, padding):
    kernel = floats(size, size, x.shape[-1], 2) / size
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def test_strided_convolutions_whose_sizes_jax_writes_in_two_ways():
    def function(x):
        for _ in range(3):
            x = convolved(x, 3, 2, "SAME") + convolved(x, 1, 2, "SAME") + convolved(x, 3, 2, [(1, 1)] * 2)
        return x.reshape(x.shape[0], -1, 2)

    assert not check(function, floats(2, 8, 17, 3), floats(1, 13, 1, 3), floats(3, 22, 6, 3), atol=1e-4).warnings


def test_patches_of_an_image_of_any_size():
    check(
        lambda x: convolved(x, 4, 4, "VALID").reshape(x.shape[0], -1, 2),
        floats(2, 8, 9, 3),
        floats(1, 4, 14, 3),
        atol=1e-5,
    )


def test_the_least_size_leaves_no_inner_array_empty():
    def function(x):
        return x + jnp.pad(convolved(x, 3, 1, "VALID"), ((0, 0), (1, 1), (1, 1), (0, 0)))

    assert "at least 3" in check(function, floats(1, 8, 4, 2), floats(1, 3, 4, 2), atol=1e-5).warnings[0]


def test_apply_names_its_inputs_and_needs_its_variables():
    module, x = linen.Dense(2), floats(2, 3)
    function = partial(module.apply, module.init(jax.random.key(0), x))
    assert ports(yobx.to_onnx(function, [x], dynamic_shapes={"inputs": {0: "n"}}).proto.graph.input) == {
        "inputs": ["n", 3]
    }
    with pytest.raises(yobx.ConversionError, match="variables first"):
        yobx.to_onnx(module.apply, [x])
    with pytest.raises(yobx.ConversionError, match="no array"):
        yobx.to_onnx(function, [(2, 3)])
