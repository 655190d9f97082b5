"""The `tripwires` pass keeps a runtime from loading a file that it would get wrong without an error.

    y    becomes   ReverseSequence(y, lengths of 1)    behind a recurrent node, against OpenCV and tract
    y    becomes   CastLike(y, y)                      at an output, against OpenCV 4

Each of these nodes changes no value, and the runtime in question lacks its operator. Its name says what to do, so the
runtime's error shows that. The target that is named after the runtime has a form that works there.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.dtypes import STRING
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.recurrent import DEFAULT_ACTIVATIONS
from yobx.targets.misread import in_opencv4

_LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", *DEFAULT_ACTIVATIONS})
_FIRST_OPSET_WITH_CAST_LIKE = 15
_AGAINST_OPENCV_AND_TRACT = "OpenCV and tract would get this model wrong: convert it with their own target"


def add_tripwires(g: GraphBuilder) -> None:
    _keep_out_opencv_and_tract(g)
    keep_out_opencv_4(g)


def add_tripwires_and_warn(g: GraphBuilder) -> None:
    """Adds the tripwires, and warns if one keeps out OpenCV and tract. Users expect a portable file to load there."""
    if _keep_out_opencv_and_tract(g):
        g.warn(f"{_AGAINST_OPENCV_AND_TRACT}. This file has a node that keeps them from loading it.")
    keep_out_opencv_4(g)


def has_options(node: Node) -> bool:
    """Whether a recurrent node has one of the operands or attributes that OpenCV or tract ignores."""
    settings, default = node.settings, DEFAULT_ACTIVATIONS[node.kind]
    has_attribute = "clip" in settings or settings.get("input_forget") or settings.get("direction") == "reverse"
    has_activations = tuple(settings.get("activations", default)) not in (default, default * 2)
    return bool(has_attribute or has_activations or any(node.operands[4:5]))


def _keep_out_opencv_and_tract(main: GraphBuilder) -> bool:
    """Adds the ReverseSequence node if the model needs it, and returns whether it did."""
    cells = [node for _, node in editor.walk(main) if node.kind in DEFAULT_ACTIVATIONS]
    # With the Ifs of two guards, OpenCV 5 gives two values one buffer in some graphs, from the second run on.
    has_two_guards = len(cells) > 1 and sum(node.kind == "If" for _, node in editor.walk(main)) > 1
    chosen = next(filter(has_options, cells), cells[0] if has_two_guards else None)

    def rule(g: GraphBuilder, node: Node) -> list[str] | None:
        if node is not chosen:
            return None
        results = editor.repeat_node(g, node, node.operands)
        used = next(index for index, old in enumerate(node.results) if editor.consumers(g, old))
        # The axis of directions stands in for the batch, since its size is known.
        lengths = [1, 1] if node.settings.get("direction") == "bidirectional" else [1]
        axes = {"batch_axis": 0, "time_axis": 1} if used else {"batch_axis": 1, "time_axis": 0}
        results[used] = g.op.ReverseSequence(results[used], lengths, name=_AGAINST_OPENCV_AND_TRACT, **axes)
        return results

    if chosen is not None:
        editor.sweep(main, rule)
    return chosen is not None


def keep_out_opencv_4(main: GraphBuilder) -> None:
    """OpenCV 4 misreads so many operators that only a network, with layers of weights, is worth the further node."""
    nodes = main.graph_state.nodes()
    if _LAYERS.isdisjoint(node.kind for node in nodes) or in_opencv4.cannot_load(main):
        return
    misread = next((node for node in nodes if in_opencv4.misreads(main, node)), None)
    result = next((y for y in editor.outputs(main) if _is_computed_tensor(main, y)), None)
    if misread is None or result is None:
        return
    name = f"OpenCV 4 would get a {misread.op_type} of this model wrong: use OpenCV 5"

    def wrapped(y: str) -> str:
        if main.opset >= _FIRST_OPSET_WITH_CAST_LIKE:
            return main.op.CastLike(y, y, name=name)
        return main.op.Squeeze(main.op.Unsqueeze(y, [0, 1], name=name), [0, 1])  # It unsqueezes only one axis.

    editor.wrap_output(main, result, wrapped)


def _is_computed_tensor(g: GraphBuilder, name: str) -> bool:
    fact = editor.fact(g, name)
    return fact.dtype is not None and fact.dtype != STRING and not fact.is_constant
