"""Refuses a stored module that could do more than compute, before any of it runs.

A custom call runs whatever code its target names in the process. So only known targets are allowed, in every function
of the module, whether or not the outputs need it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from jaxlib.mlir import ir

from yobx._errors import Refusal, UnsupportedOpsError
from yobx._worker import Worker
from yobx.stablehlo.loading.locations import Place
from yobx.stablehlo.loading.reader import PASS_THROUGH, op_type_of, unreadable

#: The targets that work only on their operands. Those for other devices do not exist on the CPU.
_ALLOWED_TARGETS = (
    *PASS_THROUGH,
    *("shape_assertion", "dynamic_reduce_window", "dynamic_rng_bit_generator", "dynamic_top_k", "dynamic_approx_top_k"),
    *("mhlo.erf", "mhlo.tan", "mhlo.topk", "ApproxTopK", "AllocateBuffer", "SPMD*Shape", "xla.sdy.*"),
    *("lapack_*", "blas_*", "cu_*_ffi", "cu_lu_pivots_to_permutation", "cusolver_*", "cusparse_*"),
    *("hip_*_ffi", "hip_lu_pivots_to_permutation", "hipsolver_*"),
    *("Eigh", "Qr", "ProductOfElementaryHouseholderReflectors", "LuDecomposition"),
)
_TRANSFERS = ("send", "recv", "infeed", "outfeed")
CALLS_PYTHON = "it calls back into Python, which an ONNX file cannot; take the callback out of the function"
_LEAST_SECONDS, _BYTES_PER_SECOND = 30, 5e6
_WORKER_LOCK = threading.Lock()


def check_intact(serialized: bytes) -> None:
    """Raises unless a stored module is safe to parse in this process."""
    with _WORKER_LOCK:
        if not _worker().is_alive:
            _worker.cache_clear()
        try:
            _worker().call("check", serialized, seconds=_LEAST_SECONDS + len(serialized) / _BYTES_PER_SECOND)
        except (RuntimeError, TimeoutError) as error:
            raise unreadable(error) from None


@cache
def _worker() -> Worker:
    return Worker(Path(__file__).with_name("parse_worker.py"))


def vet(module: Any, trusts: Callable[[str], bool], path: str = "") -> None:
    """Raises for each op that does more than compute. `trusts` says whether the user vouches for a custom call."""
    refusals = []

    def visit(operation: Any) -> Any:
        if reason := _reason_against(operation, trusts):
            place = Place(path).of(operation.location)
            refusals.append(Refusal(op_type_of(operation), place.path or "main", reason, place.line()))
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    if refusals:
        raise UnsupportedOpsError(refusals, rule="yobx runs a module only if it does nothing but compute.")


def _reason_against(operation: Any, trusts: Callable[[str], bool]) -> str | None:
    if operation.name.removeprefix("stablehlo.") in _TRANSFERS:
        return "it exchanges data with the host or with other devices"
    if operation.name != "stablehlo.custom_call":
        return None
    target = op_type_of(operation)
    if any(fnmatchcase(target, pattern) for pattern in _ALLOWED_TARGETS):
        return None
    if "callback" in target or target == "tf.call_tf_function":
        return CALLS_PYTHON if "callback" in target else "it calls back into TensorFlow; trace that code with JAX"
    return None if trusts(target) else "yobx does not know what this custom call does; it needs a converter"
