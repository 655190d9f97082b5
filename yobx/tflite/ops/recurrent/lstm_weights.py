"""The weights of one direction of an LSTM, by gate."""

from __future__ import annotations

from dataclasses import dataclass

from yobx.tflite.ops.recurrent.common import Operand, Operands

#: The gates in the order of ONNX's LSTM, each with its place among TFLite's four matrices, and among its peepholes.
_PLACES = {"input": (0, 0), "output": (3, 2), "forget": (1, 1), "cell": (2, None)}


@dataclass(frozen=True)
class Gate:
    #: The matrix for the input, and then that for the auxiliary input if there is one.
    kernels: list[Operand]
    recurrent_kernel: Operand
    bias: Operand
    peephole: Operand | None
    #: The weights of a layer normalisation, which the bias then follows.
    norm: Operand | None


@dataclass(frozen=True)
class LstmWeights:
    #: With coupled gates (CIFG), there is no "input", and one minus the forget gate takes its place.
    gates: dict[str, Gate]
    projection: Operand | None
    projection_bias: Operand | None

    @property
    def units(self) -> int:
        return self.gates["output"].kernels[0].size(0)

    @property
    def output_units(self) -> int:
        return self.units if self.projection is None else self.projection.size(0)


def read_weights(inputs: Operands, first: int, norms: int | None = None, auxiliary: int | None = None) -> LstmWeights:
    """Collects the weights by gate.

    The 17 usual weights start at the position `first`, the 4 for normalising at `norms`, and the 4 auxiliary ones at
    `auxiliary`.
    """
    gates = {
        name: Gate(
            kernels=[inputs[start + place] for start in (first, auxiliary) if start is not None],
            recurrent_kernel=inputs[first + 4 + place],
            bias=inputs[first + 11 + place],
            peephole=None if peephole_place is None else inputs.get(first + 8 + peephole_place),
            norm=None if norms is None else inputs[norms + place],
        )
        for name, (place, peephole_place) in _PLACES.items()
        if name != "input" or inputs.get(first)
    }
    return LstmWeights(gates, inputs.get(first + 15), inputs.get(first + 16))
