"""Hashes of integers, as Keras's Hashing and HashedCrossing compute them. ONNX cannot read the bytes of a string."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.lowering.farmhash import fingerprint, mix
from yobx.lowering.segments import count_segments, segment_ids_and_positions, unravel
from yobx.lowering.terms import Term, arange, concat, maximum, product, stack, vector, where
from yobx.tensorflow.analysis.nested_functions import before_identities
from yobx.tensorflow.ops.common import Builder, Op, State, formula
from yobx.tensorflow.ops.string_ops import is_plain_as_string
from yobx.tensorflow.registry import Match, matcher

_STRINGS_REASON = "ONNX cannot read the bytes of a string, so only hashes of integers, or into one bucket, convert"
#: The constant with which TensorFlow chains fingerprints.
_CHAIN = np.uint64(0xC6A4A7935BD1E995)
_UINT64 = np.dtype(np.uint64)


def _decimal_bytes(x: Term) -> tuple[Term, Term]:
    """Writes a vector of integers in decimal. Returns 20 bytes for each, right-aligned, and the length of each text."""
    magnitude = where(x < 0, 0 - x.int64(), x.int64()).cast(_UINT64)
    leading = magnitude[:, None] / np.uint64(10) ** np.arange(19, -1, -1, dtype=np.uint64)
    count = maximum((leading > 0).int64().sum(1), 1)
    characters = where(np.arange(20) < 20 - count[:, None], ord("-"), (leading % 10).int64() + ord("0"))
    return characters, count + (x < 0).int64()


@formula("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")
def convert_hash(op: Op, texts: Term) -> Term:
    if op.get_attr("num_buckets") != 1:
        raise ConversionError(_STRINGS_REASON)
    return texts.constant(0, np.int64).expand(texts.shape)


@matcher("StringToHashBucketFast")
def match_hash_of_integers(op: Op) -> Match | None:
    """Matches the hash of integers that an AsString has turned into text."""
    as_string = before_identities(op.inputs[0]).op
    if not is_plain_as_string(as_string) or not as_string.inputs[0].dtype.is_integer:
        return None

    def convert(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
        x = Term(g, sts[as_string.inputs[0].name])
        return (fingerprint(*_decimal_bytes(x.flat())) % op.get_attr("num_buckets")).int64().reshape(x.shape).name

    return Match([op, as_string], [as_string.inputs[0]], convert)


@formula("SparseCross")
def convert_cross(op: Op, *inputs: Term) -> list[Term]:
    """Hashes each combination of one value from every column, row by row. The sparse columns come first."""
    if not op.get_attr("hashed_output") or tf.string in (*op.get_attr("sparse_types"), *op.get_attr("dense_types")):
        raise ConversionError(f"it must hash integers: {_STRINGS_REASON}")
    count = op.get_attr("N")
    dense = inputs[3 * count :]
    if not count:
        widths = vector(*(column.size(1) for column in dense))
        picks = unravel(arange(widths.prod()), widths)
        values = _crossed(op, [column.take(picks[:, index], 1) for index, column in enumerate(dense)])
        return [unravel(arange(values.count), values.shape), values.flat(), values.shape]
    batch = inputs[2 * count][0]
    lengths = [count_segments(indices[:, 0], batch) for indices in inputs[:count]]
    lengths += [column.size(1).expand(batch) for column in dense]
    columns = [*inputs[count : 2 * count], *(column.flat() for column in dense)]
    totals = product(lengths)
    rows, positions = segment_ids_and_positions(totals)
    features, rest = list[Term](), positions
    for column, length in reversed(list(zip(columns, lengths, strict=True))):
        features.insert(0, column.take(length.cumsum(exclusive=True).take(rows) + rest % length.take(rows)))
        rest = rest / length.take(rows)
    return [stack([rows, positions], 1), _crossed(op, features), vector(batch, concat([[0], totals]).max())]


def _crossed(op: Op, features: list[Term]) -> Term:
    hashes = features[0].constant(op.get_attr("hash_key") % 2**64, _UINT64)
    for feature in features:
        mixed = mix(feature.cast(_UINT64) * _CHAIN) * _CHAIN
        hashes = mix(mix((hashes ^ _CHAIN ^ mixed) * _CHAIN) * _CHAIN)
    return hashes % (op.get_attr("num_buckets") or 2**63 - 1)
