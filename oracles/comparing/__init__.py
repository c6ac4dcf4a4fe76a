"""Holds a shipped ONNX file against its original: a torch model, another file, or recorded outputs."""
