"""Finds the first op at which a file and its source differ, and the cause of that. It imports no framework.

The source runs op by op, and the ONNX graph node by node, on the same inputs. These terms recur:

- A *trial* is the run of `verify` that is examined: one set of inputs, with the results of both sides.
- A *tape* records a run op by op, with every intermediate value. Each of its *steps* is one op or node.
- A *probe* is a marker node that yobx can put on the result of each source op when it converts.
- An *alignment* pairs the graph's values with the source's, by probes or by their contents. Each op gets the source's
  values as its inputs there, so a pair's error is the op's own. An *accumulated* error includes those of earlier ops.
- A *mismatch* is the pair that the report names.

Start at `root_cause`, which asks the questions in turn. `alignment` compares the two sides, `error_kinds` tells a fault
from rounding, `reconversion` tests the converters and the passes, and `causes` puts the answer into words.
`harmless_differences` asks only whether there is a fault at all, which decides whether the check passes.
`runtime_faults` searches in a runtime that cannot run a file node by node, and `runtime_ties` excuses its ties.
`quantized_ops` holds each op of a quantised source to one step of its reference kernel.
"""

from __future__ import annotations

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.diagnosis.harmless_differences import explain_if_harmless
from yobx.diagnosis.quantized_ops import QuantizedOps
from yobx.diagnosis.reconversion import RepeatableConversion
from yobx.diagnosis.root_cause import RootCauseSearch
from yobx.diagnosis.runtime_faults import load_fault, runtime_fault
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.report import Report
from yobx.parity.trial import Trial

__all__ = ["QuantizedOps", "diagnose", "diagnose_loading", "explain_if_harmless"]


def diagnose(report: Report, trial: Trial, conversion: RepeatableConversion | None) -> None:
    """Compares the values inside the model on the trial's inputs, and adds what it finds to the report."""
    try:
        if trial.failing and trial.file.engine.is_external and (fault := runtime_fault(trial)):
            report.divergence = fault
            return
        found, report.layers = RootCauseSearch(trial, conversion).conclude()
        if report.divergence is None or (found is not None and found.path == report.divergence.path):
            report.divergence = found
    except Exception as error:  # The report is valid without a diagnosis, and must not be lost.
        cause = brief(error) if isinstance(error, ConversionError) else f"{type(error).__name__}: {brief(error)}"
        report.notes.append(f"could not compare the values inside the model: {cause}")
    else:
        if report.divergence is None and not trial.failing:
            report.notes.append(f"compared {len(report.layers)} ops one by one, and none is wrong")


def diagnose_loading(report: Report, file: OnnxFile) -> None:
    """Adds to the report the node that keeps an external engine from loading the file. Their errors often name none."""
    if file.engine.is_external:
        report.divergence = load_fault(file)
