"""All that a task type or an exporter imports from assetd. docs/plugins.md describes each name.

A name that has been released stays for ever, so add one only when a plug-in cannot do without it.
"""

from assetd.expressions import Place
from assetd.formats.ion import ion_lines
from assetd.formats.urls import as_written
from assetd.model.errors import AssetdError
from assetd.model.events import LineageEvent, ReceivedEvent
from assetd.model.executions import ExecutionKey, ExecutionStatus
from assetd.model.fields import ANY_CASE, Duration, Map, Model, Name, Text, Url, matching
from assetd.model.problems import Invalid, Problem, remedy
from assetd.model.states import State
from assetd.model.times import iso
from assetd.model.values import as_text
from assetd.plugin.exporter import Exporter, Shipment
from assetd.plugin.process import run_process
from assetd.plugin.task import Context, Outcome, Task, Wait
from assetd.stores.address import StoreOptions
from assetd.stores.disk import sync_to_disk
from assetd.stores.failures import ObjectExists, StoreRefused
from assetd.stores.store import Store, store_or_path

__all__ = [
    "ANY_CASE",
    "AssetdError",
    "Context",
    "Duration",
    "ExecutionKey",
    "ExecutionStatus",
    "Exporter",
    "Invalid",
    "LineageEvent",
    "Map",
    "Model",
    "Name",
    "ObjectExists",
    "Outcome",
    "Place",
    "Problem",
    "ReceivedEvent",
    "Shipment",
    "State",
    "Store",
    "StoreOptions",
    "StoreRefused",
    "Task",
    "Text",
    "Url",
    "Wait",
    "as_text",
    "as_written",
    "ion_lines",
    "iso",
    "matching",
    "remedy",
    "run_process",
    "store_or_path",
    "sync_to_disk",
]
