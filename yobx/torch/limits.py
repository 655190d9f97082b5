"""What the converters ask of an op, and why some ops have none. `yobx ops` and docs/ops.md are made from this.

Each key is a list of op names without their namespace and overload, in which * stands for any text.
"""

from __future__ import annotations

from yobx._catalogue import NO_CONVERTER, entries_for
from yobx.torch.registry import overloads

#: What users write, and the file leaves out with a warning.
ASSERTIONS = frozenset(overloads("_assert_async.default,msg _functional_assert_async.msg _print _linalg_check_errors"))
#: These, and what export adds to restate its own assumptions.
CHECKS = ASSERTIONS | frozenset(
    overloads("_assert_scalar _assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size")
)

LIMITS: dict[str, str] = {}

REFUSED: dict[str, str] = {}


def short_name(name: str) -> str:
    return name.split(".")[1]


def reason_against(name: str) -> str:
    return next(iter(entries_for(short_name(name), REFUSED)), NO_CONVERTER)
