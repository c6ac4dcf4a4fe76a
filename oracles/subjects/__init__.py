"""What a case starts from: a program, a user's script or an ONNX file."""
