"""What each converter cannot do, and why some ops have none. `yobx ops` prints both."""

from __future__ import annotations

from yobx.frontend.op_catalog import refusal_reason

#: Each key is a list of op types, in which * stands for any text.
LIMITS = {
    "compare sort chlo.top_k mhlo.topk dynamic_top_k": (
        "in a total order every NaN is above infinity, since no ONNX operator can read its sign"
    ),
    "sort ApproxTopK dynamic_approx_top_k": "the comparator must compare keys one after the other, as those of JAX do",
    "convolution dynamic_conv": "the file fails on an image that is smaller than the window",
    "dynamic_reduce_window": "the strides and dilations must be constant",
    "select_and_scatter": "it must scatter by a sum, a product, a maximum or a minimum",
    "bitcast_convert": "the file fails on the bits of a NaN; `signbit` and `copysign` take any NaN as positive",
    "*rng_bit_generator": "it gives the bits of XLA's CPU; with the algorithm Threefry, only for static sizes",
    "lapack_?syevd_ffi lapack_?ges?d_ffi": (
        "only the values, or as part of pinv and lstsq: the signs of the vectors come from the steps of LAPACK's solver"
    ),
    "lapack_?gtsv_ffi": "it solves the system as a full matrix, in cubic time",
}
REFUSED = {
    "all_* collective_* reduce_scatter partition_id replica_id cross-replica-sum sdy.manual_computation SPMD*": (
        "it works across devices; convert the function without `shard_map` or `pmap`"
    ),
    "after_all create_token send recv infeed outfeed *callback": "it talks to the host, which an ONNX file cannot",
    "uniform_quantize uniform_dequantize": "StableHLO's quantised types do not convert; use `precision=` instead",
    "lapack_[cz]*": "yobx factorises only real matrices",
    "lapack_?geev* lapack_?gees*": "yobx computes eigenvalues only of symmetric matrices, as `eigh` does",
    "lapack_?geqp3*": "yobx has no QR factorisation with pivoting",
    "lapack_?gehrd* lapack_?sytrd*": "yobx has no reduction to Hessenberg or tridiagonal form",
    "cu_* cusolver_* cusparse_* hip* Eigh Qr ProductOfElementaryHouseholderReflectors LuDecomposition": (
        'it is a kernel for a GPU or a TPU; export the function with platforms=["cpu"]'
    ),
    "set_dimension_size": "its size depends on data, which JAX never writes",
}


def reason_against(op_type: str) -> str:
    return refusal_reason(op_type, REFUSED)
