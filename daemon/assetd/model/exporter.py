"""An import path of the first release, kept for its plug-ins. New code imports `assetd.plugin`."""

from assetd.plugin import ExecutionKey, Exporter, Shipment

__all__ = ["ExecutionKey", "Exporter", "Shipment"]
