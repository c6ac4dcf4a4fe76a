"""The inputs of an ONNX file: read from an .npz, or made up, and the others that it takes."""
