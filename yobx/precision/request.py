"""The precisions, and the user's choice of one."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

from yobx._errors import ArgumentError

FLOAT16, INT8_WEIGHTS, INT8 = "float16", "int8-weights", "int8"
#: Each precision with its default `max_error`.
PRECISIONS = {FLOAT16: 0.01, INT8_WEIGHTS: 0.05, INT8: 0.1}
#: DequantizeLinear takes a scale for each channel from this opset on.
PER_CHANNEL_OPSET = 13


@dataclass(frozen=True)
class PrecisionRequest:
    precision: str
    max_error: float
    calibration: Any = None

    @classmethod
    def of(cls, precision: str | None, calibration: Any, max_error: float | None) -> PrecisionRequest | None:
        """Checks the arguments of `to_onnx`. Returns None if they leave the precision as it is."""
        choices = ", ".join(PRECISIONS)
        if precision is None:
            if calibration is not None or max_error is not None:
                unused = "max_error" if calibration is None else "calibration"
                raise ArgumentError(f"{unused} serves only to lower the precision, so choose one of {choices}")
            return None
        if not isinstance(precision, str) or precision not in PRECISIONS:
            raise ArgumentError(f"there is no precision {precision!r}; choose one of {choices}")
        if precision == INT8 and calibration is None:
            raise ArgumentError(
                "int8 needs calibration data: typical inputs, as calibration= or --calibration DATA.npz."
                " The precision int8-weights needs none, and gives as small a file"
            )
        check_max_error(max_error)
        return cls(precision, PRECISIONS[precision] if max_error is None else float(max_error), calibration)

    def check_opset(self, opset: int) -> None:
        if self.precision == INT8 and opset < PER_CHANNEL_OPSET:
            error = ArgumentError(f"int8 has a scale for each channel, which opset {opset} lacks")
            raise error.with_remedy(opset=PER_CHANNEL_OPSET)

    def opset_for_file(self, requested: int | None, own: int) -> int | None:
        """Returns the opset to ask of `optimize`, where None keeps the file's `own`."""
        if requested is not None:
            self.check_opset(requested)
        return (
            PER_CHANNEL_OPSET if requested is None and self.precision == INT8 and own < PER_CHANNEL_OPSET else requested
        )


def check_max_error(max_error: float | None) -> None:
    if max_error is not None and not (isinstance(max_error, Real) and 0 < max_error < 1):
        raise ArgumentError(f"max_error is a share between 0 and 1, such as 0.02 for 2%, and not {max_error!r}")
