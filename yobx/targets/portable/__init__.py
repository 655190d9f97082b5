"""The `portable` target: the plain graph, in common operators and dtypes, at an opset that older runtimes load.

It has no guards for inputs that are NaN, infinite or empty. Start at `workarounds` below. It keeps those passes of
the default target without which onnxruntime would not load a file, or would get ordinary inputs wrong.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from yobx.passes.cleanup.casts import cancel_casts
from yobx.passes.fusion.activations import fuse_activations
from yobx.passes.fusion.weights import fold_weights
from yobx.passes.layout.global_pools import pool_globally
from yobx.passes.runner import Pass, TargetPasses
from yobx.targets.misread.tripwires import add_tripwires_and_warn
from yobx.targets.onnxruntime import ONNXRUNTIME
from yobx.targets.portable.common_operators import use_common_operators
from yobx.targets.portable.guards import remove_guards
from yobx.targets.portable.integers import use_plain_integers
from yobx.targets.portable.plain_forms import use_plain_forms
from yobx.targets.portable.selections import guard_selections
from yobx.targets.portable.single_precision import use_single_precision
from yobx.targets.portable.whole_operators import restore_whole_operators

#: It is the first with LayerNormalization. onnxruntime has loaded it since 1.13.
_OPSET = 17
_KEPT_WORKAROUNDS = ("offsets", "float64", "strings")


def workarounds(opset: int) -> TargetPasses:
    inherited = ONNXRUNTIME.workarounds(opset)
    return TargetPasses(
        before_optimization=[
            Pass("plain_integers", use_plain_integers, required=True),
            Pass("selection_guards", guard_selections, required=True),
            Pass("unguarding", remove_guards),
            Pass("single_precision", use_single_precision),
            Pass("whole_operators", restore_whole_operators),
            Pass("common_operators", use_common_operators, required=True),
        ],
        after_optimization=[
            Pass("unguarding", remove_guards),
            Pass("plain_forms", use_plain_forms),
            Pass("casts", cancel_casts),
            *(step for step in inherited.after_optimization if step.name in _KEPT_WORKAROUNDS),
        ],
        last=[
            replace(step, run=add_tripwires_and_warn) if step.name == "tripwires" else step for step in inherited.last
        ],
        # NNAPI or Core ML lacks HardSigmoid, HardSwish and BatchNormalization, and both have the source's arithmetic.
        replacements={
            "activations": partial(fuse_activations, gates=("Erf", "Tanh")),
            "weights": partial(fold_weights, writes_batch_norm=False),
            "pooling": partial(pool_globally, in_steps=False),
            "softmaxes": None,
            "upsampled_convolutions": None,
        },
    )


PORTABLE = replace(
    ONNXRUNTIME,
    name="portable",
    default_opset=_OPSET,
    newest_common_opset=_OPSET,
    workarounds=workarounds,
    is_exact=False,
)
