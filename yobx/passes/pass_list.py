"""All passes, in the order in which they run. docs/passes.md describes each one for users."""

from __future__ import annotations

from functools import partial

from yobx.passes.cleanup.branches import remove_branches
from yobx.passes.cleanup.broadcasts import drop_expands
from yobx.passes.cleanup.casts import cancel_casts
from yobx.passes.cleanup.constants import fold_constants
from yobx.passes.cleanup.counted_loops import count_loops
from yobx.passes.cleanup.duplicates import merge_duplicates
from yobx.passes.cleanup.flat_products import unflatten_products
from yobx.passes.cleanup.recurrent_defaults import drop_recurrent_defaults
from yobx.passes.cleanup.reshapes import simplify_reshapes
from yobx.passes.cleanup.sizes import share_sizes
from yobx.passes.cleanup.stacks import bypass_stacks
from yobx.passes.cleanup.ties import drop_tie_rounding
from yobx.passes.cleanup.unrolling import unroll_loops
from yobx.passes.fusion.activations import fuse_activations
from yobx.passes.fusion.attention import fuse_attention
from yobx.passes.fusion.bidirectional import fuse_directions
from yobx.passes.fusion.dilations import dilate_convolutions
from yobx.passes.fusion.normalizations import RMS_OPSET, fuse_normalizations
from yobx.passes.fusion.pads import fold_padding, fold_pool_padding
from yobx.passes.fusion.recurrent import fuse_recurrent_loops
from yobx.passes.fusion.reductions import fuse_reductions
from yobx.passes.fusion.upsampling import fuse_upsampling
from yobx.passes.fusion.weights import fold_weights
from yobx.passes.layout.global_pools import pool_globally
from yobx.passes.layout.products import simplify_products
from yobx.passes.layout.quantized_weights import rearrange_quantized_weights
from yobx.passes.layout.softmaxes import spread_softmaxes
from yobx.passes.layout.squeezes import sink_squeezes
from yobx.passes.layout.transposes import sink_transposes
from yobx.passes.opset.conformance import conform_to_specification
from yobx.passes.opset.retarget import retarget
from yobx.passes.runner import Pass, TargetPasses
from yobx.passes.savings.input_scaling import fold_input_scaling
from yobx.passes.savings.reordering import reorder_linear_ops
from yobx.passes.savings.selection import compute_only_what_is_read
from yobx.passes.savings.upsampled_convolutions import convolve_before_upsampling


def pass_list(opset: int, target: TargetPasses) -> list[Pass]:
    """A name may stand twice. Skipping it then skips both runs."""
    return [
        Pass("counted_loops", count_loops),
        Pass("recurrent", fuse_recurrent_loops),  # It comes early, since the target guards the nodes that it writes.
        Pass("bidirectional", fuse_directions),
        Pass("plain_recurrence", drop_recurrent_defaults),
        Pass("unrolling", unroll_loops),  # It keeps marks, so the target sees the static sizes that it finds.
        Pass("stacks", bypass_stacks),
        Pass("ties", drop_tie_rounding),
        Pass("reductions", fuse_reductions),
        Pass("padding", fold_pool_padding),  # The target may guard a pool with nodes that also read its input.
        *target.before_optimization,
        Pass("branches", remove_branches),
        Pass("casts", cancel_casts),
        Pass("broadcasts", drop_expands),
        Pass("sizes", share_sizes),
        Pass("quantized_weights", rearrange_quantized_weights),
        Pass("dilations", dilate_convolutions),
        Pass("upsampling", fuse_upsampling),
        Pass("activations", fuse_activations),
        Pass("normalizations", fuse_normalizations),
        Pass("products", simplify_products),
        Pass("squeezes", sink_squeezes),
        Pass("layout", sink_transposes),
        Pass("quantized_weights", rearrange_quantized_weights),
        Pass("sizes", share_sizes),  # The layout pass has added reads of sizes.
        Pass("pooling", pool_globally),
        Pass("softmaxes", spread_softmaxes),
        Pass("padding", fold_padding),
        Pass("flat_products", unflatten_products),
        Pass("selection", compute_only_what_is_read),
        Pass("input_scaling", fold_input_scaling),
        Pass("reshapes", simplify_reshapes),
        Pass("weights", fold_weights),
        Pass("reordering", reorder_linear_ops),  # The biases are in their convolutions by now.
        Pass("upsampled_convolutions", convolve_before_upsampling),
        Pass("duplicates", merge_duplicates),
        *target.after_optimization,
        Pass("opset", partial(retarget, opset=opset), required=True),
        # These two write operators that the converters' opset lacks, so they must follow the change of opset.
        Pass("normalizations", fuse_normalizations, min_opset=RMS_OPSET),
        Pass("attention", fuse_attention, min_opset=23),
        Pass("unrolling", unroll_loops),  # The target and the change of opset have added Loops and Ifs.
        Pass("constants", fold_constants),  # It comes late, since the fusions match the nodes that compute masks.
        Pass("conformance", conform_to_specification, required=True),
        *target.last,
    ]
