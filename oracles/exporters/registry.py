"""The exporters by name."""

from oracles.exporters.base import Exporter
from oracles.exporters.dynamo import Dynamo
from oracles.exporters.torchscript import TorchScript

EXPORTERS: dict[str, Exporter] = {exporter.name: exporter for exporter in (TorchScript(), Dynamo())}
