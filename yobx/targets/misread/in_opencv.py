"""The forms that OpenCV gets wrong without an error. The rules see the graph in the file's own opset."""

from __future__ import annotations

from yobx.builder import editor

RULES: dict[str, editor.Rule] = {}
