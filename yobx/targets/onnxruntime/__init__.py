"""The default target: onnxruntime on a CPU.

Start at `workarounds`, which lists the passes that make up for onnxruntime's faults and missing kernels. Each other
module holds one of them, and `runtime` asks the installed onnxruntime what it loads.
"""

from yobx.builder.protocol import CONVERTER_OPSET
from yobx.parity.engines.engine import Engine
from yobx.targets.onnxruntime.runtime import check_load, loadable_opsets
from yobx.targets.onnxruntime.workarounds import workarounds
from yobx.targets.target import Target

ONNXRUNTIME = Target(
    name="onnxruntime",
    default_opset=CONVERTER_OPSET,
    opsets=loadable_opsets,
    workarounds=workarounds,
    check_load=check_load,
    engine=Engine(),
)
