"""The PyTorch part of what `yobx ops` prints, and of the page docs/ops.md."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import torch

from yobx._catalogue import NO_CONVERTER, Entry, entries_for, tables
from yobx.torch.decomposing import is_composite, is_core_decomposed
from yobx.torch.limits import CHECKS, LIMITS, REFUSED, reason_against, short_name
from yobx.torch.registry import BUILT_IN, COMPLEX, functional_name

_DECOMPOSED = "by PyTorch's decomposition, if the ops in that convert"
_INTRODUCTION = """\
## PyTorch

These have converters of their own, and their in-place forms convert too. Any other op goes by PyTorch's decomposition,
if it has one whose ops convert. [PyTorch](pytorch.md#limits) has the limits that hold for all.
"""


def _own_entries() -> list[Entry]:
    ops = {name.rpartition(".")[0] if name.startswith("aten.") else name for name in (*BUILT_IN, *COMPLEX, *CHECKS)}
    takes_complex = {name.rpartition(".")[0] for name in COMPLEX}
    return [
        Entry(op, True, "; ".join(entries_for(short_name(op), LIMITS) + ["complex too"] * (op in takes_complex)))
        for op in sorted(ops)
        if op.startswith(("aten.", "higher_order."))
    ]


def entries() -> list[Entry]:
    """One for each aten op of the installed PyTorch, with all of its overloads, and for each other with a converter."""
    found = {entry.op_type: entry for entry in _own_entries()}
    overloads = defaultdict(list)
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::"):
            op, _, overload = name.removeprefix("aten::").partition(".")
            overloads[f"aten.{op}"].append(getattr(getattr(torch.ops.aten, op), overload or "default"))
    for op in sorted(overloads):  # An in-place op comes after its functional twin.
        twin = found.get(functional_name(f"{op}.default").rpartition(".")[0])
        if twin is not None:
            found.setdefault(op, twin._replace(op_type=op))
        elif reason_against(op) == NO_CONVERTER and any(
            is_composite(x) or is_core_decomposed(x) for x in overloads[op]
        ):
            found.setdefault(op, Entry(op, True, _DECOMPOSED))
        else:
            found.setdefault(op, Entry(op, False, reason_against(op)))
    return sorted(found.values())


def page_lines() -> Iterator[str]:
    yield _INTRODUCTION
    own = (entry._replace(op_type=entry.op_type.removeprefix("aten.")) for entry in _own_entries())
    yield from tables(own, REFUSED, "###", quote="`")
