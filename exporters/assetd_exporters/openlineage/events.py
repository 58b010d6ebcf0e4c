"""Turns a lineage event into OpenLineage's START and terminal events."""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any
from uuid import UUID, uuid5

import attrs
import orjson
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import (
    DatasetFacet,
    documentation_dataset,
    error_message_run,
    job_type_job,
    ownership_dataset,
    parent_run,
    processing_engine_run,
)

from assetd.model.values import Json, as_text

_RUN_IDS = UUID("6f0b5c1e-6d3a-4c55-9a53-0a55e7d00001")
_TERMINAL = {
    "SUCCESS": RunState.COMPLETE,
    "WARNING": RunState.COMPLETE,
    "FAILED": RunState.FAIL,
    "KILLED": RunState.ABORT,
}


@attrs.define
class AssetFacet(DatasetFacet):
    """Sent as `assetd_asset`."""

    id: str
    type: str
    namespace: str | None
    metadata: Json


class Translator:
    def __init__(
        self,
        producer: str,
        mappings: Mapping[str, tuple[str | None, str | None]],
        job_namespace: str | None,
        send_start: bool,
        warn: Callable[[str], None],
    ) -> None:
        self._by: Any = {"producer": producer}
        self._mappings = mappings
        self._job_namespace = job_namespace
        self._send_start = send_start
        self._warn = warn
        self._engine = processing_engine_run.ProcessingEngineRunFacet(version("assetd"), "assetd", **self._by)
        self._job_type = job_type_job.JobTypeJobFacet("BATCH", "ASSETD", "TASK", **self._by)

    def start(self, event: Any) -> RunEvent:
        namespace = self._job_namespace or f"{event['tenantId']}.{event['namespace']}"
        flow = (event["tenantId"], event["namespace"], event["flowId"])
        task_run = event["taskRunId"] or (event["position"], event["timestamp"])
        run_id = _run_id(*flow, event["taskId"], task_run, event["state"])
        parent = parent_run.ParentRunFacet(
            parent_run.Run(_run_id(*flow, event["executionId"] or run_id)),
            parent_run.Job(namespace, event["flowId"]),
            **self._by,
        )
        return RunEvent(
            eventType=RunState.START,
            eventTime=event["startDate"],
            run=Run(run_id, {"processing_engine": self._engine, "parent": parent}),
            job=Job(namespace, f"{event['flowId']}.{event['taskId']}", {"jobType": self._job_type}),
            inputs=[InputDataset(**self._dataset(asset)) for asset in event["inputs"]],
            outputs=[OutputDataset(**self._dataset(asset)) for asset in event["outputs"]],
            **self._by,
        )

    def translate(self, event: Any) -> list[bytes]:
        """The requests to send, in order. They are the same on every resend."""
        with attrs.validators.disabled():  # They would parse our own URLs, ids and times again, for every event.
            start = self.start(event)
        fields = {name: orjson.Fragment(_encoded(value)) for name, value in _fields(start).items()}
        end = {"eventType": _TERMINAL[event["state"]], "eventTime": event["endDate"]}
        if message := event["errorMessage"]:
            error = error_message_run.ErrorMessageRunFacet(message, "unknown", **self._by)
            end["run"] = Run(start.run.runId, {**(start.run.facets or {}), "errorMessage": error})
        return [_encoded(fields), _encoded(fields | end)] if self._send_start else [_encoded(fields | end)]

    def _dataset(self, asset: Any) -> Json:
        metadata = asset["metadata"]
        namespace_key, name_key = self._mappings.get(asset["type"], (None, None))
        namespace = self._mapped(asset, namespace_key) or metadata.get("openlineage_namespace")
        name = self._mapped(asset, name_key) or metadata.get("openlineage_name")
        facets: dict[str, DatasetFacet] = {
            "assetd_asset": AssetFacet(asset["id"], asset["type"], asset["namespace"], metadata, **self._by)
        }
        if asset["description"]:
            facets["documentation"] = documentation_dataset.DocumentationDatasetFacet(asset["description"], **self._by)
        if owners := metadata.get("owner"):
            names = [
                ownership_dataset.Owner(as_text(owner)) for owner in (owners if isinstance(owners, list) else [owners])
            ]
            facets["ownership"] = ownership_dataset.OwnershipDatasetFacet(names, **self._by)
        namespace = as_text(namespace or asset["namespace"] or asset["tenantId"])
        return {"namespace": namespace, "name": as_text(name or asset["id"]), "facets": facets}

    def _mapped(self, asset: Any, key: str | None) -> str | None:
        value = asset["metadata"].get(key)
        if key and value in (None, ""):
            self._warn(
                f"some assets of type {asset['type']} lack the mapped metadata key {key!r}, and keep their usual name"
            )
        return None if value is None else as_text(value)


def _run_id(*parts: Any) -> str:
    return str(uuid5(_RUN_IDS, orjson.dumps(parts).decode()))


def _fields(value: Any) -> Json:
    return {field.name: item for field in value.__attrs_attrs__ if (item := getattr(value, field.name)) is not None}


def _encoded(event: Any) -> bytes:
    """The library's own encoder takes longer than the request, and drops the nulls in users' metadata."""
    return orjson.dumps(event, default=_fields)
