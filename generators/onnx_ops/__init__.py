"""Programs of ONNX nodes, drawn from the schemas in `onnx.defs`."""
