"""XlaCallModule, whose module the StableHLO front end converts."""

from __future__ import annotations

from yobx.tensorflow.analysis.xla_modules import XLA_CALL, module_of
from yobx.tensorflow.ops.common import Builder, Op, State, operands
from yobx.tensorflow.registry import COMPLEX, built_in


@built_in(XLA_CALL)
def convert_call_module(g: Builder, sts: State, outputs: list[str], op: Op) -> list[str | None]:
    module, shared = module_of(op, sts.path(op)), sts.shared
    needed = [index for index, y in enumerate(op.outputs) if y.name in sts.plan.needed]
    return module.build(g, operands(sts, op), needed, shared.user_converters, shared.refusals, sts.place.key(op, 0))


COMPLEX[XLA_CALL] = convert_call_module
