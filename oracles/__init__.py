"""Is it wrong, and whose fault? Exporters, backends, checks and the rules of blame."""

import os

# Set here because every import of a runtime comes after this one, and the runtimes report home on import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
