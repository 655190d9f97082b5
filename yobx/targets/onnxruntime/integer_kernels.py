"""The `integer_kernels` pass lets onnxruntime fuse QuantizeLinear and DequantizeLinear only where that is exact.

A default session replaces the nodes between two pairs with an integer kernel, and some of those change the answer:

- Without VNNI, products of uint8 and int8 saturate. So such weights become uint8, with a zero point of 128.
  Activations do too, since most integer kernels take only uint8.
- A MatMul of floats by quantised weights becomes MatMulNBits, which rounds the floats to 8 bits. So the weights get a
  layout that this kernel does not take.
- It rounds a layer's float bias or float weights to integers, merges two pairs into one of a third step, approximates
  Softmax, and misreads steps along any axis but a weight's output channels. There a Max(x, -inf) stands in its way.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING
from yobx.passes.layout.quantized_weights import channel_axis, quantized_weight, reshaped, transposed

_LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
#: The optimiser moves a pair across these, or may remove them.
CROSSED_BY_PAIRS = REARRANGING | {
    "Cast",
    "Clip",
    "DepthToSpace",
    "Identity",
    "MaxPool",
    "Pad",
    "Relu",
    "Resize",
    "SpaceToDepth",
}
#: It folds these into the layer before them.
_FOLDED = frozenset({"Add", "BatchNormalization", "Mul"})
#: The integer kernels of these give other levels than the float ones.
_APPROXIMATED = frozenset({"AveragePool", "Softmax"})
#: From this opset on, the optimiser makes int8 pairs of its own invalid as it changes them to uint8.
_OUTPUT_DTYPE_OPSET = 21


def guard_integer_kernels(g: GraphBuilder) -> None:
    if not any(node.kind == "DequantizeLinear" for _, node in editor.walk(g)):
        return
    if g.opset >= _OUTPUT_DTYPE_OPSET or any(_is_quantized_layer(g, node) for _, node in editor.walk(g)):
        _make_activations_unsigned(g)
    editor.sweep_by_kind({**dict.fromkeys(_LAYERS, _dequantize_last), "QuantizeLinear": _quantize_first}, g)
    editor.remove_dead_nodes(g)
    editor.sweep_by_kind({"DequantizeLinear": _guard_source}, g)
    editor.sweep_by_kind(dict.fromkeys(_LAYERS, _guard_weights), g)
    editor.sweep_by_kind({"QuantizeLinear": _guard_result}, g)


def _barrier(g: GraphBuilder, x: str) -> str:
    return g.op.Max(x, -np.inf)


def _origin(g: GraphBuilder, x: str) -> Node | None:
    """Returns the node that computes the elements of `x`, as the optimiser may come to see it."""
    while (node := editor.producer(g, x)) is not None and node.kind in CROSSED_BY_PAIRS:
        x = node.operands[0]
    return node


def _is_dequantized(g: GraphBuilder, x: str) -> bool:
    origin = _origin(g, x)
    return origin is not None and origin.kind == "DequantizeLinear"


def _is_quantized_layer(g: GraphBuilder, node: Node) -> bool:
    return node.kind in _LAYERS and all(_is_dequantized(g, name) for name in node.operands[:2])


def _make_activations_unsigned(g: GraphBuilder) -> None:
    """Moves the pairs from int8 to uint8. Where other nodes or the border need int8, plain arithmetic converts."""
    unsigned: dict[str, str] = {}

    def is_signed(node: Node) -> bool:
        *_, zero_point = node.operands
        if len(node.operands) < 3 or not zero_point or editor.fact(g, node.operands[0]).is_constant:
            return False
        return g.get_type(zero_point) == np.int8 and editor.fact(g, zero_point).is_constant

    def quantize(g: GraphBuilder, node: Node) -> str | None:
        if not is_signed(node):
            return None
        x, step, zero_point = node.operands
        (levels,) = editor.repeat_node(g, node, [x, step, _shifted(g, zero_point)], output_dtype=None)
        signed = _offset(g, levels, -128, np.int8)
        unsigned[signed] = levels
        return signed

    def dequantize(g: GraphBuilder, node: Node) -> str | None:
        if not is_signed(node):
            return None
        signed, step, zero_point = node.operands
        levels = unsigned.get(signed) or _offset(g, signed, 128, np.uint8)
        return editor.repeat_node(g, node, [levels, step, _shifted(g, zero_point)])[0]

    editor.sweep_by_kind({"QuantizeLinear": quantize, "DequantizeLinear": dequantize}, g)
    editor.remove_dead_nodes(g)


def _offset(g: GraphBuilder, levels: str, amount: int, dtype: type) -> str:
    return g.op.Cast(g.op.Add(g.op.Cast(levels, to=np.int32), amount), to=dtype)


def _dequantize_last(g: GraphBuilder, layer: Node) -> str | None:
    """Transposes and reshapes a layer's input as levels, since only a DequantizeLinear right before it fuses."""
    x, moves = layer.operands[0], list[Node]()
    while (move := editor.producer(g, x, "Reshape", "Squeeze", "Transpose", "Unsqueeze")) is not None:
        x, moves = move.operands[0], [move, *moves]
    source = editor.producer(g, x, "DequantizeLinear")
    if not moves or source is None or channel_axis(g, source) is not None or not _is_quantized_layer(g, layer):
        return None
    x, *parameters = source.operands
    for move in moves:
        (x,) = editor.repeat_node(g, move, [x, *move.operands[1:]])
    (x,) = editor.repeat_node(g, source, [x, *parameters])
    return editor.repeat_node(g, layer, [x, *layer.operands[1:]])[0]


def _quantize_first(g: GraphBuilder, quantize: Node) -> str | None:
    """Clips a layer's result as levels. The layer fuses only if the range of its levels does all of the clipping."""
    x, *parameters = quantize.operands
    clip = editor.sole_producer(g, x, "Clip", "Relu")
    layer = clip and editor.sole_producer(g, clip.operands[0], *_LAYERS)
    if clip is None or layer is None or not _is_quantized_layer(g, layer) or len(parameters) < 2:
        return None
    bounds = [g.constant(0.0), ""] if clip.kind == "Relu" else [*clip.operands[1:], "", ""][:2]
    step, zero_point = map(g.get_constant, parameters)
    low, high = (
        g.get_constant(name) if name else default for name, default in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    if step is None or zero_point is None or low is None or high is None or step.size > 1 or zero_point.itemsize > 1:
        return None
    limits = np.iinfo(zero_point.dtype)
    levels = [
        int(np.clip(np.rint(bound / step.reshape(())) + zero_point.item(), limits.min, limits.max))
        for bound in (low, high)
    ]
    if levels == [limits.min, limits.max]:
        return None
    return g.op.Clip(editor.repeat_node(g, quantize, [clip.operands[0], *parameters])[0], *levels)


def _guard_source(g: GraphBuilder, node: Node) -> str | None:
    if _has_fusible_steps(g, node) and not _is_moved_into_a_body(g, node):
        return None
    return _barrier(g, editor.repeat_node(g, node, node.operands)[0])


def _has_fusible_steps(g: GraphBuilder, node: Node) -> bool:
    """Whether a DequantizeLinear has one step, or gives each output channel of a layer its own."""
    axis, result = channel_axis(g, node), node.results[0]
    readers = [reader for reader in editor.consumers(g, result) if not editor.is_output(reader)]
    if axis is None or not readers:
        return True
    if g.get_type(node.operands[0]) == np.int32:
        return all(_is_integer_bias(g, node, reader) for reader in readers)
    return quantized_weight(g, result) is not None and all(_reads_channels(g, x, result, axis) for x in readers)


def _is_integer_bias(g: GraphBuilder, bias: Node, layer: Node) -> bool:
    """Whether the steps of a layer's bias are those of its products. An integer kernel takes that for granted."""
    if layer.kind not in _LAYERS or layer.operands[2:] != bias.results:
        return False
    sources = [editor.producer(g, name, "DequantizeLinear") for name in layer.operands]
    of_input, of_weights, own = (None if source is None else g.get_constant(source.operands[1]) for source in sources)
    if of_input is None or of_weights is None or own is None or of_input.size != 1 or of_weights.size != own.size:
        return False
    return np.allclose(own, of_input * of_weights, rtol=1e-6, atol=0)


def _is_moved_into_a_body(g: GraphBuilder, dequantize: Node) -> bool:
    """Whether a branch or a loop reads a rearranged result. The optimiser aborts as it puts a pair before that."""
    pending = [dequantize]
    while pending:
        node = pending.pop()
        for reader in editor.consumers(g, node.results[0]):
            if reader.graph is not node.graph and node is not dequantize:
                return True
            if reader.kind in CROSSED_BY_PAIRS and reader.operands[0] == node.results[0]:
                pending.append(reader)
    return False


def _reads_channels(g: GraphBuilder, reader: Node, weight: str, axis: int) -> bool:
    """Whether `reader` may get a weight whose steps vary along `axis`."""
    if reader.kind == "Gather":
        return True
    if reader.kind not in _LAYERS or reader.operands[0] == weight:
        return False
    if reader.kind == "MatMul":
        return g.get_rank(weight) == 2 and axis == 1
    has_outputs_first = reader.kind == "Conv" or reader.settings.get("transB")
    return reader.kind == "ConvTranspose" or axis == (0 if has_outputs_first else 1)


def _guard_weights(g: GraphBuilder, layer: Node) -> str | None:
    x, given, *bias = layer.operands
    if not _is_dequantized(g, given):
        return None
    weights, is_quantized = given, _is_dequantized(g, x)
    source = _origin(g, weights)
    if is_quantized and source is not None and g.get_type(source.operands[0]) == np.int8:
        weights = _unsigned(g, source) if quantized_weight(g, weights) else _barrier(g, weights)
    pair = editor.producer(g, x, "DequantizeLinear")
    has_float_input = pair is None or pair.graph is not layer.graph
    may_round_input = has_float_input and layer.kind in ("Gemm", "MatMul") and g.get_rank(weights) == 2
    if may_round_input and (weight := quantized_weight(g, weights)) is None:  # The optimiser may fold it into one.
        weights = _barrier(g, weights)
    elif may_round_input and weight is not None and not layer.settings.get("transB"):
        rank = g.get_rank(x) or 0
        if rank == 2 or layer.kind == "Gemm":
            with g.originating_from(layer.origin):
                return g.op.Gemm(x, transposed(g, weight, [1, 0]), *bias, **layer.settings | {"transB": 1})
        rows, columns = (int(size or 0) for size in g.get_shape(weights) or ())
        may_stack = rank > 2 and not (is_quantized and channel_axis(g, weight) is not None)
        weights = (reshaped(g, weight, [1, rows, columns]) if may_stack else None) or _barrier(g, weights)
    return None if weights == given else editor.repeat_node(g, layer, [x, weights, *bias])[0]


def _unsigned(g: GraphBuilder, weight: Node) -> str:
    """Adds a copy of an int8 weight's DequantizeLinear that reads the same values from uint8."""
    levels, step, zero_point = (*weight.operands, "")[:3]
    zero_point = zero_point or g.constant(np.zeros(editor.fact(g, step).reader()().shape, np.int8))
    return editor.repeat_node(g, weight, [_shifted(g, levels), step, _shifted(g, zero_point)])[0]


def _shifted(g: GraphBuilder, name: str) -> str:
    """Returns an int8 constant plus 128, as uint8."""
    fact = editor.fact(g, name)
    return editor.weight(g, np.asarray(fact.reader()().view(np.uint8) ^ np.uint8(128)), fact.variable)


def _guard_result(g: GraphBuilder, quantize: Node) -> str | None:
    x, *parameters = quantize.operands
    origin = _origin(g, x)
    if origin is None or _fuses_exactly(g, origin, quantize):
        return None
    return editor.repeat_node(g, quantize, [_barrier(g, x), *parameters])[0]


def _fuses_exactly(g: GraphBuilder, node: Node, quantize: Node) -> bool:
    """Whether `node`, whose result goes to `quantize`, keeps its answer whatever the optimiser makes of the two."""
    if node.kind == "DequantizeLinear":
        return node.operands[1:] == quantize.operands[1:]
    if _joins_a_quantized_layer(g, node):
        return False
    if not any(_is_dequantized(g, name) for name in node.operands if name):
        return True
    if node.kind in _APPROXIMATED or channel_axis(g, quantize) is not None:
        return False
    if node.kind not in _LAYERS or not _is_dequantized(g, node.operands[0]):
        return True
    return all(_is_dequantized(g, name) or _is_zero(g, name) for name in node.operands[1:] if name)


def _joins_a_quantized_layer(g: GraphBuilder, node: Node) -> bool:
    """Whether the optimiser may fold `node` into the bias or the float weights of a layer that reads a pair."""
    if node.kind not in _FOLDED:
        return False
    if node.kind == "Add":  # A MatMul and any addend become a Gemm.
        products = filter(None, (editor.producer(g, name, "MatMul") for name in node.operands))
        if any(_is_dequantized(g, product.operands[0]) for product in products):
            return True
    layer: Node | None = node
    while layer is not None and layer.kind in _FOLDED:
        variables = [name for name in layer.operands if not editor.fact(g, name).is_constant]
        layer = _origin(g, variables[0]) if len(variables) == 1 else None
    if layer is None or layer.kind not in _LAYERS or not _is_dequantized(g, layer.operands[0]):
        return False
    return layer.kind == "MatMul" or not _is_dequantized(g, layer.operands[1])


def _is_zero(g: GraphBuilder, name: str) -> bool:
    values = g.get_constant(name)
    return values is not None and not values.any()
