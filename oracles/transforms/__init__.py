"""Whatever turns one ONNX model into another. Each file here registers its own; see docs/architecture.md."""
