"""Passes that keep images channels-first, as ONNX's convolutions need them, so that few Transposes remain.

Start at `transposes`, the main pass, whose rules for each operator are in `transpose_rules`. `squeezes` runs before it,
and `global_pools` and `softmaxes` run after it.
"""
