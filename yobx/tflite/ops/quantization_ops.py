"""The ops at the borders between floats and levels."""

from __future__ import annotations

from yobx._errors import ConversionError
from yobx.builder.dtypes import INT32
from yobx.lowering.arithmetic import round_half_away
from yobx.lowering.quantization import nudged_range
from yobx.lowering.terms import Term, call, where
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import formula
from yobx.tflite.translation.quantization import dequantized


@formula("DEQUANTIZE", "DENSIFY")
def convert_change_of_type(op: Op, x: Term) -> Term:
    """The nodes that surround every formula do all of the work."""
    return x


@formula("QUANTIZE")
def convert_quantize(op: Op, x: Term) -> Term:
    """This is the only op that takes or gives int32 levels."""
    source, result = op.inputs[0], op.outputs[0]
    if x.dtype == INT32 and source.quantization is not None:
        x = dequantized(x, source.quantization)
    if result.dtype != INT32 or result.quantization is None:
        return x
    levels = (x.float64() / result.quantization.scale[0]).round() + result.quantization.zero_point[0]
    return levels.clip(*result.levels).cast(INT32)


@formula("FAKE_QUANT")
def convert_fake_quantization(op: Op, x: Term) -> Term:
    if op.option("narrowRange"):
        raise ConversionError("it has a narrow range, which LiteRT's kernel rejects")
    limits = x.constant(op.option("min")), x.constant(op.option("max"))
    low, high, step, _ = nudged_range(*limits, 0, 2 ** op.option("numBits") - 1)
    shifted = where(x > high, high, x > low, x, low) - low
    return call(round_half_away, shifted * (1 / step)) * step + low
