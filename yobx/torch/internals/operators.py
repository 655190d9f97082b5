"""PyTorch's private API for ops: their types, schemas and decompositions."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.scan import scan_op
from torch._higher_order_ops.while_loop import while_loop_op
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

__all__ = [
    "MASKING_FAKE_QUANTIZERS",
    "OBSERVED_FAKE_QUANTIZE",
    "PLAIN_FAKE_QUANTIZERS",
    "HigherOrderOperator",
    "OpOverload",
    "OpOverloadPacket",
    "base_name",
    "cond_op",
    "core_decompositions",
    "dispatcher_op_names",
    "has_kernel",
    "is_composite",
    "is_function_transform",
    "promoted_dtype",
    "registered_decomposition",
    "scan_op",
    "schema_of",
    "symbolic_math_function",
    "unwrap_custom_op",
    "while_loop_op",
]

#: The op that observes a range and quantises to it: as a module calls it, decomposed, and functionalised. It converts
#: only with its observer off, or with no effect on its result. So what it writes to its arguments is no state.
OBSERVED_FAKE_QUANTIZE = (
    "aten.fused_moving_avg_obs_fake_quant.default",
    "aten._fused_moving_avg_obs_fq_helper.default",
    "aten._fused_moving_avg_obs_fq_helper_functional.default",
)
#: The ops of fake quantisation that cannot be traced at dynamic sizes: those that also give a mask, and the others.
MASKING_FAKE_QUANTIZERS = (
    torch.ops.aten.fake_quantize_per_tensor_affine_cachemask.default,
    torch.ops.aten.fake_quantize_per_channel_affine_cachemask.default,
    torch.ops.aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default,
)
PLAIN_FAKE_QUANTIZERS = (
    torch.ops.aten.fake_quantize_per_channel_affine.default,
    torch.ops.aten._fake_quantize_learnable_per_tensor_affine.default,
    torch.ops.aten._fake_quantize_learnable_per_channel_affine.default,
)


def schema_of(op: OpOverload) -> torch.FunctionSchema:
    """Returns the op's declaration: its arguments, its results, and which of them alias or are written to."""
    return op._schema


def base_name(op: OpOverload) -> str:
    """Returns the op's name without its namespace and overload: "add" for aten.add.Tensor."""
    return op._opname


def unwrap_custom_op(op: Any) -> Any:
    """Returns the `OpOverload` behind a result of `torch.library.custom_op`. Anything else is returned as it is."""
    return getattr(op, "_opoverload", op)


def dispatcher_op_names() -> list[str]:
    """Lists every op that the dispatcher knows, in the form "aten::relu" or "aten::add.Tensor"."""
    return torch._C._dispatch_get_all_op_names()


def has_kernel(name: str) -> bool:
    """Whether the dispatcher has a kernel for an op such as "aten::add.Tensor". TorchScript's built-ins have none."""
    return torch._C._dispatch_has_kernel(name)


def is_composite(op: OpOverload) -> bool:
    """Whether PyTorch itself runs the op by calling other ops."""
    return bool(op._can_decompose())


@cache
def core_decompositions() -> dict[Any, Callable[..., Any]]:
    """Returns the decompositions into the Core ATen set, by op. Those of composite ops are not among them."""
    return _core_aten_decompositions_post_autograd()


def registered_decomposition(op: OpOverload) -> Callable[..., Any] | None:
    """Looks the op up in PyTorch's full table of decompositions, which has entries for some Core ATen ops too."""
    return decomposition_table.get(op)


def is_function_transform(target: Any) -> bool:
    """Whether a node's target is a step of a `torch.func` transform, such as `vmap`."""
    return "_functorch" in str(getattr(target, "__module__", ""))


def promoted_dtype(*operands: Any) -> torch.dtype:
    """Returns the dtype that an elementwise op promotes these tensors and numbers to."""
    _, result = elementwise_dtypes(*operands, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH)
    return result


def symbolic_math_function(name: str) -> Callable[[Any], Any]:
    """Returns the target that a graph calls where the model applied `math.<name>` to a symbolic number."""
    return getattr(torch, f"_sym_{name}")
