"""An import path of the first release, kept for its plug-ins. New code imports `assetd.plugin`."""

from assetd.plugin import run_process

__all__ = ["run_process"]
