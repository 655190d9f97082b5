"""The passes that onnxruntime's CPU provider needs, in their order."""

from __future__ import annotations

from functools import partial

from yobx.passes.runner import Pass, TargetPasses
from yobx.targets.misread import avoid_misread_forms
from yobx.targets.misread.tripwires import add_tripwires
from yobx.targets.onnxruntime.float64 import lower_float64
from yobx.targets.onnxruntime.integer_kernels import guard_integer_kernels
from yobx.targets.onnxruntime.kernel_dtypes import bridge_kernel_dtypes, has_kernel
from yobx.targets.onnxruntime.marked_nodes.recurrent import guard_recurrent_nodes
from yobx.targets.onnxruntime.marked_nodes.rules import guard_marked_nodes
from yobx.targets.onnxruntime.norm_kernels import choose_norm_kernels
from yobx.targets.onnxruntime.offsets import separate_offsets
from yobx.targets.onnxruntime.optimizer_guards import guard_empty_images, guard_nodes
from yobx.targets.onnxruntime.residuals import separate_residuals
from yobx.targets.onnxruntime.sigmoids import sharpen_sigmoids
from yobx.targets.onnxruntime.signed_zeros import keep_signed_zeros
from yobx.targets.onnxruntime.strings import move_strings
from yobx.targets.onnxruntime.sums import widen_sums
from yobx.targets.onnxruntime.tool_forms import use_tool_forms
from yobx.targets.unpairing import unpair


def workarounds(opset: int) -> TargetPasses:
    return TargetPasses(
        before_optimization=[
            Pass("recurrent_guards", guard_recurrent_nodes, required=True),
            Pass("marked_nodes", guard_marked_nodes, required=True),
        ],
        after_optimization=[
            Pass("residuals", separate_residuals),
            Pass("sigmoids", sharpen_sigmoids, required=True, corrects_kernel=True),
            Pass("offsets", separate_offsets, required=True, corrects_kernel=True),
            Pass("norm_kernels", partial(choose_norm_kernels, opset=opset), required=True, corrects_kernel=True),
            Pass("sums", widen_sums, required=True, corrects_kernel=True),
            Pass("signed_zeros", keep_signed_zeros, required=True, corrects_kernel=True),
            Pass("float64", lower_float64, required=True),
            Pass("strings", move_strings, required=True, corrects_kernel=True),
            Pass("empty_images", guard_empty_images, required=True),
            Pass("tool_forms", use_tool_forms),
        ],
        last=[
            Pass("unpairing", partial(unpair, has_kernel), corrects_kernel=True),
            Pass("misread_forms", avoid_misread_forms),
            Pass("integer_kernels", guard_integer_kernels, corrects_kernel=True),
            Pass("kernel_dtypes", bridge_kernel_dtypes, required=True),
            Pass("guards", guard_nodes, required=True),
            Pass("tripwires", add_tripwires, corrects_kernel=True),
        ],
    )
