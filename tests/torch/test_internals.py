"""Fails when PyTorch changes a private API that yobx relies on."""

import collections
import json
import math
import subprocess
import sys
from unittest.mock import patch

import pytest
import sympy
import torch
from torch import nn
from torch.export import Dim, export
from torch.export.pt2_archive import PT2ArchiveReader

from tests.torch.oracle import Module
from yobx.torch.internals import dispatch, modules, operators, pytree, serialization, symbolic, tensors

aten = torch.ops.aten


def trace(function, *examples):
    """Exports a function with the first axis of each input dynamic."""
    shapes = (tuple({0: Dim.AUTO} for _ in examples),)
    return export(Module(lambda self, *xs: function(*xs)), examples, dynamic_shapes=shapes)


def fake_inputs(program):
    return [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]


def targets(program):
    return [node.target for node in program.graph.nodes if node.op == "call_function"]


def test_recognizing_a_source_loads_no_slow_part_of_pytorch():
    script = (
        "import sys, torch, yobx; yobx.to_onnx; before = set(sys.modules);"
        "import yobx.torch.sources, yobx.torch.registry, yobx.torch.internals.dispatch, yobx.torch.internals.tensors;"
        "assert not [name for name in set(sys.modules) - before if name.startswith(('torch', 'sympy'))]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_types_of_ops():
    @torch.library.custom_op("yobx_tests::wrapped", mutates_args=())
    def wrapped(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    assert isinstance(aten.add.Tensor, operators.OpOverload) and isinstance(aten.add, operators.OpOverloadPacket)
    assert isinstance(torch.ops.higher_order.cond, operators.HigherOrderOperator)
    assert operators.unwrap_custom_op(wrapped) is torch.ops.yobx_tests.wrapped.default
    assert operators.unwrap_custom_op(aten.add) is aten.add


def test_a_schema_has_names_defaults_and_aliases():
    schema = operators.schema_of(aten.add_.Tensor)
    assert [(a.name, a.default_value) for a in schema.arguments] == [("self", None), ("other", None), ("alpha", 1)]
    assert schema.is_mutable and schema.arguments[0].alias_info.is_write and schema.arguments[1].alias_info is None
    assert operators.schema_of(aten.t.default).returns[0].alias_info is not None
    assert operators.base_name(aten.add_.Tensor) == "add_"


def test_the_dispatcher_knows_kernels_and_not_torchscripts_built_ins():
    assert {"aten::relu", "aten::add.Tensor"} <= set(operators.dispatcher_op_names())
    assert operators.has_kernel("aten::add.Tensor") and not operators.has_kernel("aten::add.int")


def test_decompositions():
    x = torch.tensor([-1.0, 2.0])
    assert operators.is_composite(aten.linear.default) and not operators.is_composite(aten.relu.default)
    assert operators.core_decompositions()[aten.silu.default](x).allclose(x * x.sigmoid())
    assert aten.gelu.default not in operators.core_decompositions()
    assert operators.registered_decomposition(aten.gelu.default)(x).allclose(aten.gelu(x))
    assert operators.registered_decomposition(aten.mm.default) is None


def test_type_promotion_keeps_half_precision():
    assert operators.promoted_dtype(torch.ones(2).half(), 2.5) == torch.float16
    assert operators.promoted_dtype(torch.ones(2).int(), 2.5) == torch.float32


def test_the_targets_of_transforms_and_of_math_on_sizes():
    assert any(map(operators.is_function_transform, targets(trace(torch.vmap(torch.sin), torch.ones(3, 2)))))
    plain = targets(trace(lambda x: x * torch.sym_sqrt(x.shape[0]), torch.ones(3)))
    assert operators.symbolic_math_function("sqrt") in plain and not any(map(operators.is_function_transform, plain))
    assert operators.symbolic_math_function("log2")(3.0) == math.log2(3)


def test_a_clone_shares_memory_until_a_write():
    x = torch.zeros(4)
    assert tensors.data_address(x[1:]) == x.data_ptr()
    clone = tensors.copy_on_write_clone(x)
    assert tensors.data_address(clone) == tensors.data_address(x)
    x += 1
    assert tensors.data_address(clone) != tensors.data_address(x) and not clone.any()


def test_fake_tensors_have_a_mode_and_a_storage():
    (fake,) = fake_inputs(trace(lambda x: x + 1, torch.ones(3)))
    assert isinstance(fake, tensors.FakeTensor) and tensors.is_fake(fake) and not tensors.is_fake(torch.ones(3))
    with tensors.detect_fake_mode([fake]):
        assert tensors.share_storage(fake, fake[None]) and not tensors.share_storage(fake, fake.clone())


def test_pytrees():
    tree = [{"b": 1, "a": (2.0,)}, None]
    leaves, spec = pytree.tree_flatten(tree)
    assert leaves == pytree.tree_leaves(tree) == [1, 2.0, None] and pytree.tree_unflatten(leaves, spec) == tree
    assert isinstance(spec, pytree.TreeSpec) and spec == pytree.tree_structure(tree)
    assert (spec.num_children, spec.num_leaves, spec.children()[0].context) == (2, 3, ["b", "a"])
    (index, key), _ = pytree.tree_flatten_with_path(tree)[0][0]
    assert (index.idx, key.key) == (0, "b")
    assert pytree.tree_map(str, [1, (2,)]) == ["1", ("2",)] and pytree.tree_map_only(int, str, [1, 2.0]) == ["1", 2.0]


def test_the_containers_that_a_saved_tree_may_name():
    assert pytree.container_type("builtins.dict") is dict and pytree.container_type("no.Such") is None
    assert pytree.has_custom_loader(collections.defaultdict) and not pytree.has_custom_loader(dict)


def test_a_compiled_module_keeps_its_original():
    layer = nn.ReLU()
    assert modules.original_of_compiled(torch.compile(layer)) is layer and modules.original_of_compiled(layer) is None


@pytest.mark.parametrize(
    "name", ["IS_TRACING", "FUSED_ATTENTION", "FUSED_ENCODER_LAYER", "IS_PADDED_AT_END", "PACK_BATCH"]
)
def test_the_transformer_modules_call_their_private_functions(name):
    layer, x = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval(), torch.ones(1, 3, 4)
    owner, attribute = getattr(modules, name)
    with torch.no_grad(), patch.object(owner, attribute, wraps=getattr(owner, attribute)) as spy:
        layer.self_attn(x, x, x)
        nn.TransformerEncoder(layer, 1).eval()(x, src_key_padding_mask=torch.tensor([[False, False, True]]))
    assert spy.called


def test_the_order_of_the_fused_kernels_arguments():
    def arguments(place):
        return " ".join(a.name for a in operators.schema_of(getattr(aten, place[1]).default).arguments)

    weights = "qkv_weight qkv_bias proj_weight proj_bias"
    assert arguments(modules.FUSED_ATTENTION) == (
        f"query key value embed_dim num_head {weights} mask need_weights average_attn_weights mask_type"
    )
    assert arguments(modules.FUSED_ENCODER_LAYER) == (
        f"src embed_dim num_heads {weights} use_gelu norm_first eps norm_weight_1 norm_bias_1 norm_weight_2"
        " norm_bias_2 ffn_weight_1 ffn_bias_1 ffn_weight_2 ffn_bias_2 mask mask_type"
    )


def test_a_replaced_kernel_serves_only_the_python_dispatcher():
    op, x = aten.relu6.default, torch.tensor([9.0])
    with dispatch.replacing_kernels({op: lambda x: -x}):
        assert op(x) == 6
        with dispatch.enable_python_dispatcher():
            assert op(x) == -9
    with dispatch.enable_python_dispatcher():
        assert op(x) == 6


def test_a_size_oblivious_trace_records_a_test_for_size_one():
    def guards():
        program = trace(lambda x: x * 2 if x.shape[0] == 1 else x + 1, torch.ones(3))
        return [guard.expr for guard in tensors.detect_fake_mode(fake_inputs(program)).shape_env.guards]

    with dispatch.size_oblivious():
        assert any(isinstance(guard, sympy.Ne) and guard.rhs == 1 for guard in guards())
    assert not guards()


def test_sizes_that_were_found_equal_keep_their_original_symbols():
    a, b = (x.shape[0] for x in fake_inputs(trace(torch.dot, torch.ones(3), torch.ones(3))))
    assert a.node.expr == b.node.expr and symbolic.original_expression(a) != symbolic.original_expression(b)


def test_integer_arithmetic_and_ranges():
    n = sympy.Symbol("n", integer=True)
    assert (symbolic.FloorDiv(n, 2).subs(n, -3), symbolic.PythonMod(n, 2).subs(n, -3)) == (-2, 1)
    bounds = symbolic.bound_sympy(2 * n + 1, {n: symbolic.ValueRanges(1, symbolic.int_oo)})
    assert 3 in bounds and 10**30 in bounds and 1 not in bounds


def test_disabled_guards_can_be_read_and_do_not_run():
    program = trace(lambda x: x * 2 if x.shape[0] % 2 else x + 1, torch.ones(4))
    guards = symbolic.guards_of(program)
    assert any(".size()[0] % 2" in guard for guard in guards)
    with pytest.raises(AssertionError, match="Guard failed"):
        program.module()(torch.ones(5))
    symbolic.disable_guards(program)
    assert symbolic.guards_of(program) == guards and program.module()(torch.zeros(5)).tolist() == [1] * 5


def test_a_saved_program_loads_record_by_record(tmp_path):
    module, x = Module(lambda self, x: self.layer(x) + self.shift, layer=nn.Linear(2, 2)), torch.ones(2)
    module.shift = torch.tensor([1.0, 2.0])
    torch.export.save(export(module, (x,)), tmp_path / "model.pt2")
    archive = PT2ArchiveReader(str(tmp_path / "model.pt2"))
    parsed = serialization.parse_program(json.loads(archive.read_bytes("models/model.json")))
    weights, constants = serialization.load_weights(archive, "model"), serialization.load_constants(archive, "model")
    assert isinstance(parsed.graph_module.graph, serialization.schema.Graph)
    assert (set(weights), set(constants)) == ({"layer.weight", "layer.bias"}, {"shift"})
    assert serialization.deserialize_program(parsed, weights, constants, ((x,), {})).module()(x).equal(module(x))
