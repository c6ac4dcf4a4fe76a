"""OpenVINO, on its CPU device. Only `driver` imports the library."""

from oracles.backends.openvino.backend import OpenVino

__all__ = ["OpenVino"]
