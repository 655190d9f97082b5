"""Targets. A target is the runtime that a file is written for, with everything that is particular to that runtime.

Start at `target`, which defines the type. `onnxruntime` is the one target so far. A target knows no framework.
"""

from __future__ import annotations

from yobx._errors import ArgumentError
from yobx.targets.onnxruntime import ONNXRUNTIME
from yobx.targets.target import Target

__all__ = ["ONNXRUNTIME", "TARGETS", "Target", "find_target"]

TARGETS = {target.name: target for target in [ONNXRUNTIME]}


def find_target(target: str | Target) -> Target:
    if isinstance(target, Target):
        return target
    if target not in TARGETS:
        raise ArgumentError(f"there is no target {target!r}; choose {' or '.join(TARGETS)}")
    return TARGETS[target]
