"""Where a node stands: in which layers, loops and branches, and in the user's code."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import partial
from pathlib import Path

import torch
from torch.fx import Node

from yobx._walking import users_line
from yobx.builder.provenance import Origin
from yobx.torch.registry import op_name


def origin_of(node: Node, prefix: str) -> Origin:
    layers = [layer for layer, _ in (node.meta.get("nn_module_stack") or {}).values()]
    path = f"{layers[-1]}/{node.name}" if layers and layers[-1] else node.name
    return Origin(op_name(node.target), prefix + path, partial(_line, node))


def inner_prefix(node: Node, prefix: str) -> str:
    """What the paths in the node's bodies begin with."""
    origin = origin_of(node, prefix)
    return prefix if "wrap_with" in origin.op_type else f"{origin.path}/"


def result_key(node: Node, path: str) -> Hashable:
    """Tells this result from every other. The bodies of one node repeat each other's paths."""
    return node, path


def _line(node: Node) -> str | None:
    """The innermost line outside the libraries that ran while the node was traced."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    return users_line(reversed(frames), (str(Path(torch.__file__).parent),))
