"""What the converters ask of an op, and why some ops have none. `yobx ops` and docs/ops.md are made from this."""

from __future__ import annotations

import re

NO_CONVERTER = "there is no converter for it"

#: Op types, as patterns, with what stands against them.
REFUSED = {
    "EagerPyFunc|PyFunc(Stateless)?": "it calls Python, which an ONNX file cannot",
    "LookupTable(Insert|Remove)V2": "it changes a table, and only variables can be state",
    "Eig|MatrixLogarithm": f"{NO_CONVERTER}: the order and the signs of its results come from TensorFlow's solver",
}


def reason_against(op_type: str) -> str:
    return next((reason for pattern, reason in REFUSED.items() if re.fullmatch(pattern, op_type)), NO_CONVERTER)
