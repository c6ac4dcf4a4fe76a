"""The ways from PyTorch to ONNX. `registry` lists them."""
