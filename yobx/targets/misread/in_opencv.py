"""The forms that OpenCV gets wrong without an error. The rules see the graph in the file's own opset.

OpenCV fuses chains of operators without comparing their operands, so that x * tanh(softplus(y)) becomes mish(y). An
Identity breaks such a chain, and onnxruntime removes it on loading. `in_opencv4` has what only version 4 gets wrong.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import STRING
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.node_insertion import add_identity
from yobx.passes.analysis.patterns import number
from yobx.targets.misread import in_opencv4

#: A chain lists operators from the last to the first. Each reads the result of the next one in the list.
Chain = Sequence[str]
#: Mish, and Gelu in both forms, each with its constants. OpenCV is right about them if they have one input.
_ACTIVATIONS: dict[Chain, list[float]] = {
    ("Mul", "Tanh", "Softplus"): [],
    ("Mul", "Mul", "Add", "Erf", "Div"): [0.5, 1, math.sqrt(2)],
    ("Mul", "Mul", "Add", "Tanh", "Mul", "Add", "Mul", "Mul", "Mul"): [0.5, 1, math.sqrt(2 / math.pi), 0.044715],
}
#: The chains whose constants or axes OpenCV ignores as well. It takes them for Softplus, Celu, L2 norms and softmaxes.
_LOOKALIKES = [
    ("Log", "Add", "Exp"),
    ("Mul", "Elu", "Div"),
    ("Div", "ReduceL2"),
    ("Div", "Expand", "Clip", "ReduceL2"),
    ("Div", "ReduceSum", "Exp", "Sub", "ReduceMax"),
    ("Sub", "Log", "ReduceSum", "Exp", "Sub", "ReduceMax"),
]
#: How many nodes back a branch's result is followed, to see whether it comes from constants alone.
_FOLDING_DEPTH = 4


def copy_of(g: GraphBuilder, name: str) -> str:
    """Adds an Identity that stays in the file."""
    return add_identity(g.graph_state, editor.fact(g, name), "copy").name


def with_copies(g: GraphBuilder, node: Node, operands: Iterable[str]) -> list[str] | None:
    """Repeats the node with a copy in place of each of these operands. Returns None if there are none."""
    copies = {name: copy_of(g, name) for name in operands}
    return editor.repeat_node(g, node, [copies.get(name, name) for name in node.operands]) if copies else None


def match_chain(g: GraphBuilder, node: Node | None, chain: Chain) -> list[Node]:
    """Returns the nodes of a chain that ends in `node`, or an empty list."""
    if node is None or node.kind != chain[0]:
        return []
    if len(chain) == 1:
        return [node]
    rest = next(filter(None, (match_chain(g, editor.producer(g, name), chain[1:]) for name in node.operands)), None)
    return [node, *rest] if rest else []


def _is_activation(g: GraphBuilder, nodes: list[Node], constants: list[float]) -> bool:
    """Whether the nodes read one value besides their own results, and these constants in this order."""
    results = {node.results[0] for node in nodes}
    facts = [editor.fact(g, name) for node in nodes for name in node.operands if name not in results]
    found = [number(g, fact.name) for fact in facts if fact.is_constant]
    inputs = {fact.name for fact in facts if not fact.is_constant}
    return len(inputs) == 1 and len(found) == len(constants) and np.allclose(np.array(found, float), constants)


def _constant_shape(g: GraphBuilder, node: Node) -> tuple[object, ...]:
    """Returns the shape of the node's constant operand. It is () if there is none."""
    facts = (editor.fact(g, name) for name in node.operands)
    return next((tuple(fact.shape or ()) for fact in facts if fact.is_constant), ())


def _mistaken_chain(g: GraphBuilder, node: Node) -> list[Node]:
    for chain in (*_ACTIVATIONS, *_LOOKALIKES):
        nodes = match_chain(g, node, chain)
        if nodes and not (chain in _ACTIVATIONS and _is_activation(g, nodes, _ACTIVATIONS[chain])):
            return nodes
    # A constant of the right size becomes a bias or a scale, along whichever axis it lies.
    shape = _constant_shape(g, node)
    if len(shape) == 2 and shape[0] != 1 and shape[1] == 1 and (nodes := match_chain(g, node, ("Add", "MatMul"))):
        return nodes
    return match_chain(g, node, ("Mul", "Reshape", "InstanceNormalization")) if shape[-1:] not in [(), (1,)] else []


def _break_chain(g: GraphBuilder, node: Node) -> list[str] | None:
    return with_copies(g, node, [inner.results[0] for inner in _mistaken_chain(g, node)[1:2]])


def _hard_sigmoid(g: GraphBuilder, node: Node) -> list[str] | None:
    """Any Mul with a HardSigmoid becomes HardSwish, but only if `beta` is spelled out. Its default is 0.5."""
    is_gate = any(reader.kind == "Mul" for reader in editor.consumers(g, node.results[0]))
    if not is_gate or node.settings.get("beta") != 0.5:
        return None
    return editor.repeat_node(g, node, node.operands, beta=None)


def _is_nan(g: GraphBuilder, node: Node) -> str | None:
    """For a scalar, OpenCV 5 leaves the result of IsNaN unwritten."""
    (x,) = node.operands
    return g.op.Not(g.op.Equal(x, x)) if g.get_rank(x) == 0 else None


def _squeeze(g: GraphBuilder, node: Node) -> str | None:
    """OpenCV 4 takes a dynamic batch for 1, and gives the Squeeze of a larger one a further axis."""
    before, after = (editor.fact(g, name).shape or () for name in (node.operands[0], node.results[0]))
    if len(before) < 3 or not isinstance(before[0], str) or after[:1] != before[:1]:
        return None
    is_static = all(isinstance(size, int) and size for size in before[1:])
    return g.op.Reshape(node.operands[0], [0, *after[1:]]) if is_static else None


def _matmul(g: GraphBuilder, node: Node) -> str | None:
    """OpenCV 5 keeps the first batch size that it saw for weights with a leading axis of 1."""
    rank, weights = g.get_rank(node.operands[0]), editor.fact(g, node.operands[1])
    leading = (weights.shape or ())[:-2]
    if not weights.is_constant or set(leading) != {1} or rank is None or rank < len(leading) + 2:
        return None
    return g.op.MatMul(node.operands[0], g.op.Squeeze(weights.name, list(range(len(leading)))))


def resized_axes(g: GraphBuilder, node: Node) -> list[int] | None:
    """Returns the axes whose size a Resize may change, or None if it has no scale or size for each axis."""
    before, after = g.get_shape(node.operands[0]), g.get_shape(node.results[0])
    keeps_ratio = node.settings.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    if before is None or "axes" in node.settings or keeps_ratio:
        return None
    scales = g.get_constant(node.operands[2]) if node.operands[2] else None
    if scales is not None and scales.size:
        return np.flatnonzero(scales != 1).tolist()
    return [axis for axis, size in enumerate(before) if size is None or after is None or after[axis] != size]


def _resize(g: GraphBuilder, node: Node) -> str | None:
    """OpenCV resizes the last two of four axes, and ignores what is asked for the others."""
    changed, (x, roi, *amounts) = resized_axes(g, node), node.operands
    if changed is None or g.get_rank(x) != 4 or len(changed) > 2 or min(changed, default=2) >= 2 or roi:
        return None
    order = sorted(range(4), key=changed.__contains__)
    amounts = [name and (name if g.get_shape(name) == (0,) else g.op.Gather(name, order)) for name in amounts]
    (y,) = editor.repeat_node(g, node, [g.op.Transpose(x, perm=order), roi, *amounts])
    return g.op.Transpose(y, perm=np.argsort(order).tolist())


def _loop(g: GraphBuilder, node: Node) -> None:
    """OpenCV 5 gives the iteration number two axes, and overwrites the values from which the state starts."""
    (body,) = node.bodies
    iteration = editor.fact(body, editor.inputs(body)[0])
    if any(reader.kind != "ReduceMax" for reader in editor.consumers(body, iteration.name)):
        uses = list(iteration.value.uses())
        with editor.inserting_before(body, body.graph_state.nodes()[0]):
            scalar = editor.fact(body, body.op.ReduceMax(iteration.name, keepdims=0))
        for reader, index in uses:
            reader.replace_input_with(index, scalar.value)
    for index, name in enumerate(node.operands[2:], 2):
        # OpenCV refuses a state that starts from an input of the model.
        is_computed = not editor.fact(g, name).is_constant and (editor.producer(g, name) or in_opencv4.is_body(g))
        if is_computed and _holds_numbers(g, name) and _is_shared(g, name):
            node.replace_input_with(index, editor.fact(g, own_copy(g, name, node)).value)


def _is_shared(g: GraphBuilder, name: str) -> bool:
    """Whether anything reads the value besides the loop. A copy may also be the source of further copies."""
    source, readers = editor.producer(g, name), [reader for reader, _ in editor.fact(g, name).value.uses()]
    if source is None or source.graph is not g.graph_state.ir_graph:
        return True
    return sum(not (source.op_type == reader.op_type == "Identity") for reader in readers) > 1


def own_copy(g: GraphBuilder, name: str, loop: Node) -> str:
    """OpenCV merges equal nodes, so each further copy is made from the last one, before any loop has written to it."""
    place = loop
    while copies := [
        (reader.results[0], user)
        for reader in editor.consumers(g, name)
        if reader.kind == "Identity" and reader.graph is loop.graph
        for user in editor.consumers(g, reader.results[0])
        if user.kind == "Loop"
    ]:
        name, place = copies[0]
    with editor.inserting_before(g, place):
        return copy_of(g, name)


def _if(g: GraphBuilder, node: Node) -> None:
    """OpenCV 5 uses a constant that a branch returns as a buffer, so that the next run finds other values in it."""
    for body in node.bodies:
        for output in filter(editor.is_output, body.graph_state.nodes()):
            if _holds_numbers(body, output.operands[0]) and _is_foldable(body, output.operands[0], _FOLDING_DEPTH):
                with editor.inserting_before(body, output):
                    # The index is 0 or -1, and both mean the only row.
                    index = body.op.Neg(body.op.ReduceMax(body.op.Cast(node.operands[0], to=np.int64), keepdims=0))
                    row = body.op.Gather(body.op.Unsqueeze(output.operands[0], [0]), index)
                output.replace_input_with(0, editor.fact(body, row).value)


def _holds_numbers(g: GraphBuilder, name: str) -> bool:
    """A sequence, or the result of an unknown operator, has no dtype. OpenCV loads no graph with strings."""
    dtype = editor.fact(g, name).dtype
    return dtype is not None and dtype != STRING


def _is_foldable(g: GraphBuilder, name: str, depth: int) -> bool:
    if not name or editor.fact(g, name).is_constant:
        return True
    node = editor.producer(g, name)
    if node is None or node.bodies or not depth:
        return False
    return all(_is_foldable(g, operand, depth - 1) for operand in node.operands)


RULES: dict[str, editor.Rule] = {
    **dict.fromkeys(("Add", "Div", "Log", "Mul", "Sub"), _break_chain),
    "HardSigmoid": _hard_sigmoid,
    "If": _if,
    "IsNaN": _is_nan,
    "Loop": _loop,
    "MatMul": _matmul,
    "Resize": _resize,
    "Squeeze": _squeeze,
}
