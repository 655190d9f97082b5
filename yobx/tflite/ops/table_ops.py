"""Lookups by key, and hashing."""

from __future__ import annotations

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import STRING
from yobx.lowering import bits
from yobx.lowering.farmhash import LONGEST_KEY, fingerprint
from yobx.lowering.sort_search import search_sorted
from yobx.lowering.tables import look_up
from yobx.lowering.terms import Term, arange, concat, minimum, product, where
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import Builder, on_levels
from yobx.tflite.registry import built_in
from yobx.tflite.schema import tables
from yobx.tflite.translation.scope import GraphScope


@built_in("HASHTABLE_IMPORT")
def convert_import(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> None:
    """LiteRT ignores all imports but the first, and keeps the first value of a key that occurs twice."""
    key = sts.handle_of(op.inputs[0]).key
    if key in sts.context.tables:
        return
    keys, values = (g.get_constant(sts.value_of(tensor)) for tensor in op.inputs[1:])
    if keys is None or values is None or g is not sts.context.outermost:
        raise ConversionError("it must fill its table with constants, outside branches and loops")
    firsts = np.sort(np.unique(keys, return_index=True)[1])
    sts.context.tables[key] = keys.reshape(-1)[firsts], g.constant(values.reshape(-1)[firsts])


def _contents(sts: GraphScope, op: Op) -> tuple[np.ndarray, str]:
    if (key := sts.handle_of(op.inputs[0]).key) not in sts.context.tables:
        raise ConversionError("nothing fills its table before it")
    return sts.context.tables[key]


@built_in("HASHTABLE_FIND")
def convert_find(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> str:
    queries, default = (Term(g, sts.value_of(tensor)) for tensor in op.inputs[1:])
    return look_up(g, *_contents(sts, op), queries.name, default.flat()[0].name)


@built_in("HASHTABLE_SIZE")
def convert_size(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> str:
    return g.constant([len(_contents(sts, op)[0])], np.int64)


@on_levels("HASHTABLE_LOOKUP")
def convert_sorted_lookup(op: Op, queries: Term, keys: Term, values: Term) -> list[Term]:
    """Returns the row for each query, or zeros, and whether it is among the sorted keys."""
    rows = minimum(search_sorted(keys, queries, right=False), keys.size(0) - 1)
    is_found = keys.take(rows).equals(queries)
    return [where(is_found[(..., *[None] * (values.rank - 1))], values.take(rows), values.zeros()), is_found]


@on_levels("LSH_PROJECTION")
def convert_projection(op: Op, seeds: Term, x: Term, weights: Term | None = None) -> Term:
    """Each seed gives one bit: the sign of the weighted sum of the hashes of that seed and each row of `x`."""
    width = product(x.sizes[1:]) * x.size(0).constant(x.dtype.itemsize) + 4  # The bytes of a row and of a seed.
    if x.dtype == STRING or width.known is None or width.known > LONGEST_KEY:
        raise ConversionError(f"each row of its input must hold a fixed count of numbers, in {LONGEST_KEY - 4} bytes")
    count, rows, byte = seeds.count, x.size(0), np.dtype(np.uint8)
    seed_bytes = bits.reinterpret(seeds, seeds.dtype, byte).reshape(count, 1, 4).expand(count, rows, 4)
    row_bytes = bits.reinterpret(x, x.dtype, byte).reshape(rows, width - 4).expand(count, rows, width - 4)
    keys = concat([seed_bytes, row_bytes], 2).int64().reshape(count * rows, width).pad(1, LONGEST_KEY - width, 0)
    hashes = fingerprint(keys, width.expand(count * rows)).int64().float64().reshape(*seeds.sizes, rows)
    signs = ((hashes if weights is None else hashes * weights.float64()).sum(-1) > 0).int64()
    if op.option("type") == tables.LSHProjectionType.DENSE:
        return signs.flat()
    numbers = concat([arange(seeds.size(0))[:, None], signs], 1)  # The number of a row of seeds comes above its bits.
    return bits.shift_left(numbers, arange(seeds.size(1) + 1)[::-1]).sum(1)
