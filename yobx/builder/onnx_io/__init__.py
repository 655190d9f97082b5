"""Reads existing ONNX models.

`reader` loads a file, and `importer` copies a model into a builder so that passes can run on it. Start at
`importer.import_model`. It uses `opset_upgrades` for the nodes of older opsets.
"""
