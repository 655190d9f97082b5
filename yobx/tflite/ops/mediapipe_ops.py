"""MediaPipe's custom layers. Their options are the bytes of a C struct.

LiteRT runs them only in XNNPACK, so these converters follow XNNPACK where MediaPipe's own kernels differ from it.
"""

from __future__ import annotations

import struct

import numpy as np

from yobx._errors import ConversionError
from yobx.lowering import windows
from yobx.lowering.terms import Term, arange, call, where
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import Builder, formula
from yobx.tflite.ops.layer_ops import with_bias
from yobx.tflite.registry import built_in
from yobx.tflite.translation.scope import GraphScope

#: The members of the C enum `TfLitePadding`, whose numbers are not those of the schema.
_SAME, _VALID = 1, 2
#: The bytes of a pool's struct that follow its padding, strides and window.
_POOL_ACTIVATION = slice(20, 24)


def _options(op: Op, count: int) -> tuple[bool, list[int]]:
    """Returns whether the padding is "same", and the `count` sizes that follow it in the struct."""
    data, layout = op.custom_options or b"", struct.Struct(f"<{1 + count}i")
    if len(data) < layout.size:
        raise ConversionError(f"its options need {layout.size} bytes, and have {len(data)}")
    padding, *sizes = layout.unpack_from(data)
    if padding not in (_SAME, _VALID) or min(sizes) < 1:
        raise ConversionError("its options hold no valid padding and strides")
    return padding == _SAME, sizes


@formula("Convolution2DTransposeBias")
def convert_transposed_convolution(op: Op, x: Term, weights: Term, bias: Term) -> Term:
    is_same, (stride_width, stride_height) = _options(op, 2)
    kernel, strides = op.inputs[1].shape[1:3], (stride_height, stride_width)
    sizes = []
    for axis, reach, stride in zip((1, 2), kernel, strides, strict=True):
        # Several sizes of the result fit one size of the input, and XNNPACK takes the one that the file declares.
        fitting = range(1 - stride, 1) if is_same else range(reach - stride, reach)
        before, after = op.inputs[0].shape, op.outputs[0].shape
        declared = after[axis] - before[axis] * stride if len(before) == len(after) == 4 else None
        usual = 0 if is_same else reach - stride
        sizes.append(x.size(axis) * stride + (declared if declared in fitting else usual))
    window = windows.Window(kernel, strides, (1, 1), "same" if is_same else [0] * 4)
    y = call(windows.convolve_transposed, x.move(-1, 1), weights.transpose(3, 0, 1, 2), window, sizes)
    return with_bias(y, bias).move(1, -1)


def _tile_of(op: Op) -> tuple[bool, int, int]:
    """Returns whether the padding is "same", and the height and the width of a pool's window."""
    is_same, (stride_width, stride_height, width, height) = _options(op, 4)
    if any((op.custom_options or b"")[_POOL_ACTIVATION]):
        raise ConversionError("it has a fused activation, which LiteRT does not run")
    if (stride_height, stride_width) != (height, width):
        raise ConversionError("its strides differ from the size of its window, which LiteRT does not run")
    return is_same, height, width


def _positions_key(indices_name: str) -> str:
    """Names the entry of `sts` that has a pool's indices as integers. No tensor's name can match it."""
    return f"{indices_name}\udc00positions"


def _split_into_windows(x: Term, axis: int, width: int, is_same: bool) -> Term:
    """Replaces an axis with two: the windows, and their elements. "Same" padding repeats the edges."""
    size, static_size = x.size(axis), x.static_size(axis)
    count = (size + (width - 1 if is_same else 0)) / width
    if static_size is None or static_size % width:
        before = (count * width - size) / 2 if is_same else 0
        x = x.take((arange(count * width) - before).clip(0, size - 1), axis)
    return x.reshape(*x.sizes[:axis], count, width, *x.sizes[axis + 1 :])


@built_in("MaxPoolingWithArgmax2D")
def convert_pool_with_indices(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> list[str]:
    """XNNPACK counts a window's elements column by column, and stores that integer's bits in a float tensor."""
    is_same, height, width = _tile_of(op)
    x = Term(g, sts.value_of(op.inputs[0]))
    tiles = _split_into_windows(_split_into_windows(x, 2, width, is_same), 1, height, is_same)
    tiles = tiles.transpose(0, 1, 3, 5, 4, 2)
    tiles = tiles.reshape(*tiles.sizes[:4], width * height)
    positions = tiles.argmax(-1, keepdims=True)
    sts[_positions_key(op.outputs[1].name)] = positions[..., 0].name
    as_bits = x.constant(np.arange(width * height, dtype=np.uint32).view(np.float32))
    return [tiles.pick(positions, -1)[..., 0].name, as_bits.take(positions[..., 0]).name]


@built_in("MaxUnpooling2D")
def convert_unpooling(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> str:
    _, height, width = _tile_of(op)
    if (key := _positions_key(op.inputs[1].name)) not in sts:
        raise ConversionError("its indices must come from a MaxPoolingWithArgmax2D, since kernels differ on them")
    x, positions = Term(g, sts.value_of(op.inputs[0])), Term(g, sts[key])
    batch, rows, columns, channels = x.sizes
    numbers = np.arange(width * height).reshape(width, height).T.reshape(height, 1, width, 1)
    tiles = where(positions[:, :, None, :, None].equals(numbers), x[:, :, None, :, None], 0)
    return tiles.reshape(batch, rows * height, columns * width, channels).name
