"""The PyTorch part of what `yobx ops` prints, and of the page docs/ops.md."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import torch

from yobx.frontend.op_catalog import COMPLEX_TOO, NO_CONVERTER, OpEntry, entries_for, page_sections
from yobx.torch import ops  # noqa: F401  (Importing it registers the built-in converters.)
from yobx.torch.internals.operators import core_decompositions, dispatcher_op_names, is_composite
from yobx.torch.registry import BUILT_IN, COMPLEX, functional_name
from yobx.torch.translation.op_limits import CHECKS, LIMITS, REFUSED, reason_against, short_name

_DECOMPOSED = "by PyTorch's decomposition, if the ops in that convert"
_INTRODUCTION = """\
## PyTorch

These have converters of their own, and their in-place forms convert too. Any other op goes by PyTorch's decomposition,
if it has one whose ops convert. [PyTorch](pytorch.md#limits) has the limits that hold for all.
"""


def _own_entries() -> list[OpEntry]:
    """Lists the ops that yobx converts without a decomposition."""
    op_types = {name.rpartition(".")[0] if name.count(".") > 1 else name for name in (*BUILT_IN, *COMPLEX, *CHECKS)}
    takes_complex = {name.rpartition(".")[0] for name in COMPLEX}
    found = []
    for op in sorted(op_types):
        if op.startswith(("aten.", "higher_order.", "quantized_decomposed.", "torchvision.", "transformers.")):
            notes = entries_for(short_name(op), LIMITS)
            found.append(OpEntry(op, True, "; ".join([*notes, COMPLEX_TOO] if op in takes_complex else notes)))
    return found


def entries() -> list[OpEntry]:
    """Lists each aten op of the installed PyTorch, once for all its overloads, and the higher-order ops too."""
    found = {entry.op_type: entry for entry in _own_entries()}
    overloads = defaultdict(list)
    for name in dispatcher_op_names():
        if name.startswith("aten::"):
            op, _, overload = name.removeprefix("aten::").partition(".")
            overloads[f"aten.{op}"].append(getattr(getattr(torch.ops.aten, op), overload or "default"))
    for op in sorted(overloads):  # An in-place op sorts after its functional form.
        functional = found.get(functional_name(f"{op}.default").rpartition(".")[0])
        if functional is not None:
            found.setdefault(op, functional._replace(op_type=op))
        elif reason_against(op) == NO_CONVERTER and any(
            is_composite(x) or x in core_decompositions() for x in overloads[op]
        ):
            found.setdefault(op, OpEntry(op, True, _DECOMPOSED))
        else:
            found.setdefault(op, OpEntry(op, False, reason_against(op)))
    return sorted(found.values())


def page_lines() -> Iterator[str]:
    yield _INTRODUCTION
    own = (entry._replace(op_type=entry.op_type.removeprefix("aten.")) for entry in _own_entries())
    yield from page_sections(own, REFUSED, quote="`")
