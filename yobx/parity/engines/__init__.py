"""The engines that run an ONNX model for a check: onnxruntime, and `onnx.reference` with corrections.

Start at `engine`, which gives both the same interface.
"""
