"""Converts an exported graph node by node. Start at `walk`.

`scope` has what a converter is given, and `results` checks what it returns. The converters are in `yobx.torch.ops`.
"""
