"""`yobx optimize`: runs the passes on an ONNX file from any converter. It imports no framework.

Start at `optimization`. Before the passes, `input_sizes` fixes sizes, `loop_invariants` simplifies Loops, and `aten`
lowers the ATen nodes of old PyTorch exports. After them, `file_details` restores what the builder does not carry, and
`comparison` checks the result against the original file.
"""

from yobx.optimizer.optimization import Optimized, optimize

__all__ = ["Optimized", "optimize"]
