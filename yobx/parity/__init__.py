"""Compares an ONNX file with its source. It knows a source only as a `RunnableModel`, and imports no framework.

Start at `verification`, which runs the two side by side. `inputs` makes what they run on, `engines` runs the file,
`comparison` and `verdict` decide whether the results agree, and `report` is what the user gets. `random_outputs` and
`saturation` handle the outputs that a plain comparison says little about. A `Trial` keeps one run for `yobx.diagnosis`
to examine.
"""

from yobx.parity.report import Report

__all__ = ["Report"]
