"""The data format and the window of a convolution or pool, as the op's attributes give them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from yobx._errors import ConversionError
from yobx.lowering.patches import Patches
from yobx.lowering.terms import Term
from yobx.lowering.windows import Window
from yobx.tensorflow.ops.common import Op, attribute


class DataFormat:
    """Says which axes of an op's input are the channel axis and the spatial axes, and moves tensors between layouts."""

    def __init__(self, op: Op) -> None:
        self._op = op
        strides = attribute(op, "strides")
        self.rank = len(strides) if strides else 4
        data_format = attribute(op, "data_format", "")
        if data_format == "NCHW_VECT_C":
            raise ConversionError("its data format NCHW_VECT_C is not supported")
        #: The channel axis.
        self.channels = 1 if data_format.startswith(("NC", "CHANNELS_FIRST")) else self.rank - 1
        #: The spatial axes.
        self.spatial = [axis for axis in range(1, self.rank) if axis != self.channels]

    def spatial_part(self, values: Sequence[Any] | Term, what: str) -> list[Any]:
        """Returns the entries of `values` for the spatial axes. `what` names the setting in an error message."""
        if not isinstance(values, Term) and (values[0] != 1 or values[self.channels] != 1):
            raise ConversionError(f"its {what} must be 1 on the batch and channel axes")
        return [values[axis] for axis in self.spatial]

    def window(self, kernel: Sequence[Any], strides: Sequence[int] | Term | None = None) -> Window:
        """Returns the window for a kernel of these spatial sizes. `strides`, if given, replaces the attribute."""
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
        """Returns a pool's window. `settings` are its sizes and strides, for the ops that take them as inputs."""
        if settings:
            sizes, strides = (x.int64() if x.known is None else x.known.tolist() for x in settings)
        else:
            sizes, strides = attribute(self._op, "ksize") or attribute(self._op, "ksizes"), None
        return self.window(self.spatial_part(sizes, "window"), strides)

    def patches(self, shape: Term, window: Window) -> Patches:
        """Returns the window's patches for a tensor of this shape. They apply once its channels are moved last."""
        return Patches([shape.int64()[axis] for axis in self.spatial], window)

    def to_last(self, x: Term) -> Term:
        """Transposes `x` from the op's format to channels last."""
        return self.with_rank(x).move(self.channels, -1)

    def from_last(self, x: Term) -> Term:
        """Transposes `x` from channels last to the op's format."""
        return self.with_rank(x).move(-1, self.channels)

    def from_first(self, x: Term) -> Term:
        """Transposes `x` from channels first to the op's format."""
        return self.with_rank(x).move(1, self.channels)

    def with_rank(self, x: Term) -> Term:
        """Tells the builder that `x` has this format's rank, and returns `x`."""
        x.g.annotate(x.name, shape=[None] * self.rank)
        return x
