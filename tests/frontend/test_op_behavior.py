"""Each front end says which of its ops jump, tie or sum."""

import pytest

from yobx.diagnosis import onnx_behaviors
from yobx.frontend.op_behavior import Behavior
from yobx.tensorflow.tracing import op_behaviors as tensorflow_behaviors
from yobx.torch.tracing import op_behaviors as torch_behaviors


@pytest.mark.parametrize(
    ("table", "op_type", "behavior"),
    [
        (tensorflow_behaviors, "Rint", Behavior.JUMPS),
        (tensorflow_behaviors, "TopKV2", Behavior.TIES),
        (tensorflow_behaviors, "UnsortedSegmentSum", Behavior.SUMS),
        (tensorflow_behaviors, "FusedBatchNormV3", Behavior.WORKSPACE),
        # These names only look like those of Rint, Trunc and Sort.
        (tensorflow_behaviors, "Print", Behavior.SMOOTH),
        (tensorflow_behaviors, "TruncatedNormal", Behavior.SMOOTH),
        (tensorflow_behaviors, "RaggedTensorToTensor", Behavior.SMOOTH),
        (torch_behaviors, "aten.floor_.default", Behavior.JUMPS),
        (torch_behaviors, "aten.max.dim", Behavior.TIES),
        (torch_behaviors, "aten.addmm.default", Behavior.SUMS),
        (torch_behaviors, "aten.linalg_qr.default", Behavior.FREE_SIGNS | Behavior.FACTORISES),
        (torch_behaviors, "aten.sort.default", Behavior.TIES | Behavior.ANY_ORDER),
        (torch_behaviors, "aten.sort.stable", Behavior.TIES),
        (torch_behaviors, "aten.new_empty.default", Behavior.UNDEFINED),
        (torch_behaviors, "aten.searchsorted.Tensor", Behavior.SMOOTH),
        (onnx_behaviors, "ConvTranspose", Behavior.SUMS),
        (onnx_behaviors, "DequantizeLinear", Behavior.SMOOTH),
    ],
)
def test_an_op_has_its_behavior(table, op_type, behavior):
    assert table.behavior_of(op_type) == behavior
