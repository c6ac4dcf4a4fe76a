"""The consumers of ONNX models. `registry` lists them."""
