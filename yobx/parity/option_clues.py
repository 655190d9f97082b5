"""Tells from a file's inputs and outputs that it was converted with other options than `verify` was given."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from yobx.builder.dtypes import is_float, is_integer
from yobx.builder.protocol import Shape
from yobx.frontend.capabilities import inventory, traits
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.signature import Port
from yobx.parity.onnx_file import OnnxFile, port_of
from yobx.parity.port_pairs import Pairing, mismatched_counts
from yobx.parity.report import Report

_ROUNDING_NODES = ("QuantizeLinear", "Round", "QLinear", "QGemm")
_GIVE_DEQUANTIZE = "if it was converted with --dequantize, give that here too"


class _Pair(NamedTuple):
    in_source: Port
    in_file: Port


class OptionClues:
    """The inputs and the outputs of a source, as it is before `channels_first`, beside those of a file."""

    def __init__(self, source: RunnableModel, file: OnnxFile, dequantize: bool | str) -> None:
        self._source, self._file, self._dequantize = source, file, dequantize
        self._pairing = None if any(mismatched_counts(source, file)) else Pairing(source, file)
        self._inputs = [*map(_Pair, source.signature.inputs, self._pairing.inputs)] if self._pairing else []

    @property
    def is_dequantized_inside(self) -> bool:
        """Whether the float model was asked for, and the file has it between quantised inputs and outputs."""
        return self._dequantize is True and self._has_levels_for_floats() and not self._rounds_inside()

    def obstacles(self, channels_first: Collection[str]) -> Iterator[str]:
        """Yields why the two cannot be compared with these options."""
        if self._dequantize is True and self._has_levels_for_floats():
            yield "the file is quantised, and not the float model: leave out --dequantize, or dequantize="
        elif traits(self._source).quantizes and self._has_floats_for_levels():
            yield f"the file has floats where the source is quantised; {_GIVE_DEQUANTIZE}"
        if any(_is_in_other_layout(pair, channels_first) for pair in self._inputs):
            yield self._advice_on_layout(channels_first)

    def explain(self, report: Report, channels_first: Collection[str], keeps_divergence: bool) -> None:
        """Adds the options that may explain a failed comparison. A fault of the converter could look the same."""
        if any(_is_in_other_layout(pair, channels_first) for pair in self._outputs()):
            report.problems.insert(0, self._advice_on_layout(channels_first))
        if traits(self._source).quantizes and not self._dequantize and self._is_float_model():
            report.problems.insert(0, f"the file rounds nothing inside, and the source does; {_GIVE_DEQUANTIZE}")
            report.divergence = report.divergence if keeps_divergence else None

    def _advice_on_layout(self, given: Collection[str]) -> str:
        pairs = [*self._inputs, *self._outputs()]
        names = [x.in_source.name for x in pairs if _is_named(x, given) != _is_in_other_layout(x, given)]
        if not names:
            return "the file's images are channels-last, as the source's are: leave out --channels-first"
        return f"some of the file's images are channels-first: give --channels-first {','.join(names)}"

    def _outputs(self) -> list[_Pair]:
        if self._pairing is None or (found := inventory(self._source)) is None:
            return []
        ports = self._pairing.in_source_order([*map(port_of, self._file.proto.graph.output)])
        pairs = zip(found.outputs, ports, strict=False)
        return [_Pair(in_source, in_file) for in_source, in_file in pairs if in_file is not None]

    def _has_levels_for_floats(self) -> bool:
        return any(is_float(x.dtype) and is_integer(y.dtype) for x, y in (*self._inputs, *self._outputs()))

    def _has_floats_for_levels(self) -> bool:
        """Wider integers are indices or counts."""
        pairs = (*self._inputs, *self._outputs())
        return any(is_integer(x.dtype) and x.dtype.itemsize <= 2 and is_float(y.dtype) for x, y in pairs)

    def _rounds_inside(self) -> bool:
        roundings = sum(node.op_type.startswith(_ROUNDING_NODES) for node in self._file.proto.graph.node)
        return roundings > sum(is_integer(y.dtype) and y.dtype.itemsize <= 2 for _, y in self._outputs())

    def _is_float_model(self) -> bool:
        found = inventory(self._source)
        has_inside = found is not None and sum(n for op, n in found.ops.items() if "QUANTIZE" not in op) > 1
        return has_inside and not self._rounds_inside()


def _is_named(pair: _Pair, names: Collection[str]) -> bool:
    return any(pair.in_source.name in (name, name.removesuffix(":0")) for name in names)


def _is_in_other_layout(pair: _Pair, channels_first: Collection[str]) -> bool:
    """Whether the file's shape rules out the layout that the user asked for, and fits the other."""
    nhwc, in_file = pair.in_source.shape or (), pair.in_file.shape or ()
    if len(nhwc) != 4 or len(in_file) != 4:
        return False
    nchw = tuple(nhwc[axis] for axis in (0, 3, 1, 2))
    asked, other = (nchw, nhwc) if _is_named(pair, channels_first) else (nhwc, nchw)
    if not _may_equal(other, in_file):
        return False
    # With a dynamic height and width any shape may fit, so there the place of the one fixed size decides.
    return not _may_equal(asked, in_file) or _fixed(asked)[1:] != _fixed(other)[1:] == _fixed(in_file)[1:]


def _fixed(shape: Shape) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in shape]


def _may_equal(one: Shape, other: Shape) -> bool:
    return all(None in (a, b) or a == b for a, b in zip(_fixed(one), _fixed(other), strict=True))
