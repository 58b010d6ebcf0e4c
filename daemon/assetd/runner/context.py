"""An import path of the first release, kept for its plug-ins. New code imports `assetd.plugin`."""

from assetd.plugin import Context, Outcome, Task, Wait

__all__ = ["Context", "Outcome", "Task", "Wait"]
