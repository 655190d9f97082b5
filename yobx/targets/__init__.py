"""Targets. A target is the runtime that a file is written for, with everything that is particular to that runtime.

Start at `target`, which defines the type. `onnxruntime` is the default, and `portable` has none of its guards.
Each other runtime has a table, from which `fitting` makes a target. A target knows no framework.
"""

from __future__ import annotations

import onnx

from yobx._errors import ArgumentError
from yobx.builder.metadata import TARGET_KEY, metadata_of
from yobx.targets.onnxruntime import ONNXRUNTIME
from yobx.targets.opencv import OPENCV
from yobx.targets.openvino import OPENVINO
from yobx.targets.portable import PORTABLE
from yobx.targets.target import Target
from yobx.targets.tensorrt import TENSORRT
from yobx.targets.tract import TRACT

__all__ = ["ONNXRUNTIME", "PORTABLE", "TARGETS", "Target", "find_target", "target_of"]

TARGETS = {target.name: target for target in [ONNXRUNTIME, PORTABLE, OPENVINO, OPENCV, TRACT, TENSORRT]}


def find_target(target: str | Target) -> Target:
    if isinstance(target, Target):
        return target
    if not isinstance(target, str) or target not in TARGETS:
        raise ArgumentError(f"there is no target {target!r}; choose one of {', '.join(TARGETS)}")
    return TARGETS[target]


def target_of(model: onnx.ModelProto) -> Target:
    """Returns the target that a file was written for. It is the default one unless the file names another."""
    return TARGETS.get(metadata_of(model).get(TARGET_KEY, ""), ONNXRUNTIME)
