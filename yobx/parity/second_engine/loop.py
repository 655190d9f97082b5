"""Loop. That of `onnx.reference` needs a condition, lets outer names hide its inputs, and misshapes scan outputs."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from yobx.parity.onnx_values import stacked


class Loop(OpRun):
    #: `OpRun` makes one such function for each graph among the attributes.
    _run_body: Any

    def need_context(self) -> bool:
        return True

    def _run(self, trips: Any, goes_on: Any = None, *carried: Any, **settings: Any) -> tuple[Any, ...]:
        body, outer = settings["body"], settings["context"]
        run_body = partial(self._run_body, attributes=settings.get("attributes"), bindings=settings.get("bindings"))
        scans: list[list[np.ndarray]] = [[] for _ in body.output_names[1 + len(carried) :]]
        iteration, goes_on = 0, np.array(True) if goes_on is None else goes_on
        while goes_on and (trips is None or iteration < trips):
            given = zip(body.input_names, (np.array(iteration, np.int64), goes_on, *carried), strict=True)
            goes_on, *results = run_body(outer | dict(given))
            carried = tuple(results[: len(carried)])
            for rows, row in zip(scans, results[len(carried) :], strict=True):
                rows.append(row)
            iteration += 1
        return *carried, *map(stacked, scans, body.output_types[1 + len(carried) :])
