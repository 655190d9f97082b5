"""Rewrites from ONNX to ONNX. Each reads only the graph, and leaves alone the nodes that it does not know."""

from __future__ import annotations

from collections.abc import Callable, Collection

from yobx._errors import ArgumentError, ConversionError
from yobx.builder import editor
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.activations import fuse_activations
from yobx.passes.attention import fuse_attention
from yobx.passes.branches import remove_branches
from yobx.passes.broadcasts import drop_expands
from yobx.passes.casts import cancel_casts
from yobx.passes.conformance import conform_to_specification
from yobx.passes.dilations import dilate_convolutions
from yobx.passes.duplicates import merge_duplicates
from yobx.passes.float64 import lower_float64
from yobx.passes.guards import guard_empty_images, guard_nodes
from yobx.passes.kernel_dtypes import bridge_kernel_dtypes
from yobx.passes.layout import sink_transposes
from yobx.passes.norm_kernels import choose_norm_kernels
from yobx.passes.normalizations import RMS_OPSET, fuse_normalizations
from yobx.passes.offsets import separate_offsets
from yobx.passes.opsets import retarget
from yobx.passes.padding import fold_padding
from yobx.passes.pooling import pool_globally
from yobx.passes.recurrent import fuse_recurrent_loops
from yobx.passes.reshapes import simplify_reshapes
from yobx.passes.residuals import separate_residuals
from yobx.passes.sigmoids import sharpen_sigmoids
from yobx.passes.signed_zeros import keep_signed_zeros
from yobx.passes.sizes import share_sizes
from yobx.passes.softmaxes import spread_softmaxes
from yobx.passes.squeezes import sink_squeezes
from yobx.passes.strings import move_strings
from yobx.passes.sums import widen_sums
from yobx.passes.upsampling import fuse_upsampling
from yobx.passes.weights import fold_weights

_Pass = Callable[[GraphBuilder], None]

#: In the order in which they first run. The file is right without any of them.
OPTIONAL_PASSES: dict[str, _Pass] = {
    "recurrent": fuse_recurrent_loops,
    "branches": remove_branches,
    "casts": cancel_casts,
    "broadcasts": drop_expands,
    "sizes": share_sizes,
    "dilations": dilate_convolutions,
    "upsampling": fuse_upsampling,
    "activations": fuse_activations,
    "normalizations": fuse_normalizations,
    "squeezes": sink_squeezes,
    "layout": sink_transposes,
    "pooling": pool_globally,
    "softmaxes": spread_softmaxes,
    "padding": fold_padding,
    "reshapes": simplify_reshapes,
    "weights": fold_weights,
    "residuals": separate_residuals,
    "duplicates": merge_duplicates,
    "attention": fuse_attention,
}


#: These replace onnxruntime's kernels where those are less accurate than the frameworks'.
ACCURACY_PASSES = ("sigmoids", "offsets", "norm_kernels", "sums", "signed_zeros")
#: These make the file load and give the right answer, so users cannot leave them out.
NEEDED_PASSES = (
    *ACCURACY_PASSES,
    *("float64", "strings", "empty_images", "opset", "conformance", "kernel_dtypes", "guards"),
)


def check_pass_names(names: Collection[str]) -> None:
    for name in names:
        if name not in OPTIONAL_PASSES:
            raise ArgumentError(f"there is no pass called {name!r}; the passes are {', '.join(OPTIONAL_PASSES)}")


def run_passes(g: GraphBuilder, opset: int, skip: Collection[str] = ()) -> None:
    """Optimises the graph, then fits it to `opset` and to onnxruntime's kernels. `skip` may name any pass."""
    needed: dict[str, _Pass] = {
        "sigmoids": sharpen_sigmoids,
        "offsets": separate_offsets,
        "norm_kernels": lambda g: choose_norm_kernels(g, opset),
        "sums": widen_sums,
        "signed_zeros": keep_signed_zeros,
        "float64": lower_float64,
        "strings": move_strings,
        "empty_images": guard_empty_images,
        "opset": lambda g: retarget(g, opset),
        "conformance": conform_to_specification,
        "kernel_dtypes": bridge_kernel_dtypes,
        "guards": guard_nodes,
    }
    *early, _ = OPTIONAL_PASSES
    early.insert(early.index("layout") + 1, "sizes")  # That pass reads sizes from the values that it stores.
    # Operators that the converters' opset lacks must wait until the graph has its own.
    late = ["normalizations", "attention"] if opset >= RMS_OPSET else []
    cut = NEEDED_PASSES.index("opset") + 1
    for name in (*early, *NEEDED_PASSES[:cut], *late, *NEEDED_PASSES[cut:]):
        if name in skip:
            continue
        try:
            editor.remove_dead_nodes(g)
            (OPTIONAL_PASSES | needed)[name](g)
        except Exception as error:
            if isinstance(error, ConversionError) and name not in OPTIONAL_PASSES:
                raise
            advice = f'; skip_passes=["{name}"] or --skip-pass {name} leaves it out' if name in OPTIONAL_PASSES else ""
            raise ConversionError(f"the pass {name!r} failed ({error!r}), which is a bug in yobx{advice}") from error
