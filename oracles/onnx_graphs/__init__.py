"""Reading ONNX graphs, and cutting models out of them."""
