"""What any front end needs to spell its ops in ONNX, written once against the protocol."""
