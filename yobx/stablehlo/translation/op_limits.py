"""What each converter cannot do, and why some ops have none. `yobx ops` prints both."""

from __future__ import annotations

from yobx.frontend.op_catalog import NO_CONVERTER, entries_for

#: Each key is a list of op types, in which * stands for any text.
LIMITS = {
    "dynamic_reduce_window": "the strides and dilations must be constant",
    "select_and_scatter": "it must scatter by a sum, a product, a maximum or a minimum",
}
REFUSED = {
    "all_* collective_* reduce_scatter partition_id replica_id cross-replica-sum sdy.manual_computation SPMD*": (
        "it works across devices; convert the function without `shard_map` or `pmap`"
    ),
    "after_all create_token send recv infeed outfeed *callback": "it talks to the host, which an ONNX file cannot",
    "uniform_quantize uniform_dequantize": "StableHLO's quantised types do not convert; use `precision=` instead",
    "set_dimension_size": "its size depends on data, which JAX never writes",
}


def reason_against(op_type: str) -> str:
    return next(iter(entries_for(op_type, REFUSED)), NO_CONVERTER)
