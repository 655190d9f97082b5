"""Locates a node for reports: in the model's layers, loops and branches, and in the user's code."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import partial
from pathlib import Path

import torch
from torch.fx import Node

from yobx.builder.provenance import Origin
from yobx.frontend.user_lines import users_line
from yobx.torch.registry import op_name

#: The key under which `torch.fx.traceback.annotate` gives a layer's path, for layers that are no submodules.
LAYER_KEY = "yobx_layer"


def origin_of(node: Node, prefix: str) -> Origin:
    """Returns the node's op type, path and source line. `prefix` is the path of the enclosing branch or loop."""
    layers = [layer for layer, _ in (node.meta.get("nn_module_stack") or {}).values()]
    layer = node.meta.get("custom", {}).get(LAYER_KEY) or (layers[-1] if layers else "")
    path = f"{layer}/{node.name}" if layer else node.name
    return Origin(op_name(node.target), prefix + path, partial(_source_line, node))


def inner_prefix(node: Node, prefix: str) -> str:
    """Returns the prefix of the paths in the node's bodies. A wrapper that only sets a mode adds nothing to it."""
    origin = origin_of(node, prefix)
    return prefix if "wrap_with" in origin.op_type else f"{origin.path}/"


def result_key(node: Node, path: str) -> Hashable:
    """Returns a key for the node's result. The path alone is not unique, since a node's bodies may repeat paths."""
    return node, path


def _source_line(node: Node) -> str | None:
    """Returns the innermost line of the user's code that was running when the node was traced."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    return users_line(reversed(frames), (str(Path(torch.__file__).parent),))
