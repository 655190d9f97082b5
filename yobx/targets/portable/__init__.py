"""The `portable` target: the plain graph, in common operators and dtypes, at an opset that older runtimes load.

It has none of the guards for NaN, infinity and empty tensors. Start at `workarounds` below. It keeps those passes of
the default target without which onnxruntime would not load a file, or would get ordinary inputs wrong.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from yobx.passes.fusion.activations import fuse_activations
from yobx.passes.runner import Pass, TargetPasses
from yobx.targets.onnxruntime import ONNXRUNTIME
from yobx.targets.portable.common_operators import use_common_operators
from yobx.targets.portable.nan_tests import drop_nan_tests

_KEPT_WORKAROUNDS = ("offsets", "float64", "strings")


def workarounds(opset: int) -> TargetPasses:
    inherited = ONNXRUNTIME.workarounds(opset)
    return TargetPasses(
        before_optimization=[Pass("nan_tests", drop_nan_tests)],
        after_optimization=[
            Pass("common_operators", use_common_operators, required=True),
            *(step for step in inherited.after_optimization if step.name in _KEPT_WORKAROUNDS),
        ],
        last=inherited.last,
        # NNAPI and Core ML's older format lack HardSigmoid and HardSwish, and have the arithmetic that they replace.
        replacements={"activations": partial(fuse_activations, gates=("Erf", "Tanh"))},
    )


PORTABLE = replace(
    ONNXRUNTIME,
    name="portable",
    default_opset=17,  # It is the first with LayerNormalization. onnxruntime has loaded it since 1.13.
    workarounds=workarounds,
    is_exact=False,
)
