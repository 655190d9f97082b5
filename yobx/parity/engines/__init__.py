"""The engines that run an ONNX model: onnxruntime, `onnx.reference` with corrections, and other runtimes.

Start at `engine`, which gives them all one interface. OpenVINO, OpenCV and tract run in a child process, which
`runtime_process` starts on `runtime_worker`.
"""
