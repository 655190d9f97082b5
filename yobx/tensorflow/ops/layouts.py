"""The data format and the window of a convolution or pool, from the op's attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from yobx._errors import ConversionError
from yobx.builder.lowering.patches import Patches
from yobx.builder.lowering.terms import Term
from yobx.builder.lowering.windows import Window
from yobx.tensorflow.ops.common import Op, attribute


class Layout:
    def __init__(self, op: Op) -> None:
        self._op = op
        self.rank = len(attribute(op, "strides") or "NHWC")
        data_format = attribute(op, "data_format", "")
        if data_format == "NCHW_VECT_C":
            raise ConversionError("its data format NCHW_VECT_C is not supported")
        self.channels = 1 if data_format.startswith(("NC", "CHANNELS_FIRST")) else self.rank - 1
        self.spatial = [axis for axis in range(1, self.rank) if axis != self.channels]

    def spatial_part(self, values: Sequence[Any] | Term, what: str) -> list[Any]:
        if not isinstance(values, Term) and (values[0] != 1 or values[self.channels] != 1):
            raise ConversionError(f"its {what} must be 1 on the batch and channel axes")
        return [values[axis] for axis in self.spatial]

    def window(self, kernel: Sequence[Any], strides: Sequence[int] | Term | None = None) -> Window:
        op = self._op
        pairs = attribute(op, "explicit_paddings") or [0] * 2 * self.rank
        explicit = [pairs[2 * axis + side] for side in (0, 1) for axis in self.spatial]
        return Window(
            kernel,
            self.spatial_part(op.get_attr("strides") if strides is None else strides, "strides"),
            self.spatial_part(attribute(op, "dilations") or attribute(op, "rates") or [1] * self.rank, "dilations"),
            "same" if op.get_attr("padding") == b"SAME" else explicit,
        )

    def pool_window(self, settings: Sequence[Term] = ()) -> Window:
        """`settings` are the sizes and the strides, for the ops that take them as inputs."""
        given = [x.int64() if x.known is None else x.known.tolist() for x in settings]
        sizes, strides = given or (attribute(self._op, "ksize") or attribute(self._op, "ksizes"), None)
        return self.window(self.spatial_part(sizes, "window"), strides)

    def patches(self, shape: Term, window: Window) -> Patches:
        """For a tensor of this shape, once its channels are last."""
        return Patches([shape.int64()[axis] for axis in self.spatial], window)

    def to_last(self, x: Term) -> Term:
        return self._ranked(x).move(self.channels, -1)

    def from_last(self, x: Term) -> Term:
        return self._ranked(x).move(-1, self.channels)

    def from_first(self, x: Term) -> Term:
        return self._ranked(x).move(1, self.channels)

    def _ranked(self, x: Term) -> Term:
        x.g.annotate(x.name, shape=[None] * self.rank)
        return x
