"""A replacement for Loop.

The one in `onnx.reference` needs a condition, lets outer names hide the body's inputs, and misshapes scan outputs.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from yobx.parity.onnx_values import stack_scan_output


class Loop(OpRun):
    #: `OpRun` makes one such function for each graph among the attributes.
    _run_body: Any

    def need_context(self) -> bool:
        return True

    def _run(self, trip_count: Any, condition: Any = None, *carried: Any, **settings: Any) -> tuple[Any, ...]:
        body, outer = settings["body"], settings["context"]
        run_body = partial(self._run_body, attributes=settings.get("attributes"), bindings=settings.get("bindings"))
        scans: list[list[np.ndarray]] = [[] for _ in body.output_names[1 + len(carried) :]]
        iteration = 0
        condition = np.array(True) if condition is None else condition
        while condition and (trip_count is None or iteration < trip_count):
            given = zip(body.input_names, (np.array(iteration, np.int64), condition, *carried), strict=True)
            condition, *results = run_body(outer | dict(given))
            carried = tuple(results[: len(carried)])
            for rows, row in zip(scans, results[len(carried) :], strict=True):
                rows.append(row)
            iteration += 1
        return *carried, *map(stack_scan_output, scans, body.output_types[1 + len(carried) :])
