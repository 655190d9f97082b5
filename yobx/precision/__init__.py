"""Lowers a finished float32 model to float16 or int8, within an error that is measured against the source.

Start at `tuner`. A *scheme* (`float16`, `int8`) lists the *parts* that it can lower, and writes the model for any
choice of them. `search` finds the parts to put back, on samples from `calibration_data` or `typical_inputs`.
`comparison` measures a lossy file, both for that search and for `verification`, which is `verify` for such files.
`summary` is what the user gets.
"""

from yobx.precision.request import PRECISIONS, PrecisionRequest
from yobx.precision.summary import PrecisionSummary
from yobx.precision.tuner import LowPrecisionModel, PrecisionTuner

__all__ = ["PRECISIONS", "LowPrecisionModel", "PrecisionRequest", "PrecisionSummary", "PrecisionTuner"]
