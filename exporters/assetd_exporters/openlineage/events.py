"""Turns a lineage event, and its parent run, into OpenLineage's START and terminal events."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import attrs
import orjson
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import (
    DatasetFacet,
    RunFacet,
    column_lineage_dataset,
    documentation_dataset,
    error_message_run,
    job_type_job,
    ownership_dataset,
    parent_run,
    processing_engine_run,
    schema_dataset,
)
from openlineage.client.generated.base_subset_dataset import OutputSubsetOutputDatasetFacet

from assetd.plugin import as_text
from assetd_exporters.openlineage.ids import parent_run_id, run_id
from assetd_exporters.openlineage.names import Mapping, dataset_name
from assetd_exporters.openlineage.parents import ParentUpdate

_TERMINAL = {
    "SUCCESS": RunState.COMPLETE,
    "WARNING": RunState.COMPLETE,
    "FAILED": RunState.FAIL,
    "KILLED": RunState.ABORT,
    "CANCELLED": RunState.ABORT,
}


@attrs.define
class AssetFacet(DatasetFacet):
    """The facet `assetd_asset`."""

    id: str
    type: str
    namespace: str | None
    metadata: dict[str, Any]


@attrs.define
class RelayedFacet(RunFacet):
    """The facet `assetd_relayed` of a run from another assetd: who has shipped it, and its first name."""

    via: list[str]
    namespace: str
    runId: str


class Translator:
    def __init__(
        self,
        producer: str,
        mappings: dict[str, Mapping],
        job_namespace: str | None,
        send_start: bool,
        warn: Callable[[str], None],
        send_parent: bool = True,
    ) -> None:
        self._producer: Any = {"producer": producer}
        self._warn = warn
        self._mappings = mappings
        self._job_namespace = job_namespace
        self._send_start = send_start
        self._send_parent = send_parent
        self._engine = processing_engine_run.ProcessingEngineRunFacet(version("assetd"), "assetd", **self._producer)
        self._job_type = job_type_job.JobTypeJobFacet("BATCH", "ASSETD", "TASK", **self._producer)
        self._flow_type = job_type_job.JobTypeJobFacet("BATCH", "ASSETD", "FLOW", **self._producer)

    def start(self, event: Any) -> RunEvent:
        namespace = self._namespace(event["tenantId"], event["namespace"])
        facets: dict[str, RunFacet] = {"processing_engine": self._engine}
        if self._send_parent:
            flow = parent_run.Job(namespace, event["flowId"])
            facets["parent"] = parent_run.ParentRunFacet(parent_run.Run(parent_run_id(event)), flow, **self._producer)
        if relayed := event.get("relayed"):
            facets["assetd_relayed"] = RelayedFacet(
                relayed["via"], relayed["namespace"], relayed["runId"], **self._producer
            )
        return RunEvent(
            eventType=RunState.START,
            eventTime=event["startDate"],
            run=Run(run_id(event), facets),
            job=Job(namespace, f"{event['flowId']}.{event['taskId']}", {"jobType": self._job_type}),
            inputs=[InputDataset(**self._dataset(asset)) for asset in event["inputs"]],
            outputs=[
                OutputDataset(**self._dataset(asset), outputFacets=self._subset(asset)) for asset in event["outputs"]
            ],
            **self._producer,
        )

    def translate(self, event: Any) -> list[bytes]:
        """The requests to send, in order. They are the same on every resend."""
        with attrs.validators.disabled():  # They would parse our own URLs, ids and times again, for every event.
            start = self.start(event)
        fields = {name: orjson.Fragment(_encoded(value)) for name, value in _fields(start).items()}
        end = {"eventType": _TERMINAL[event["state"]], "eventTime": event["endDate"]}
        if message := event["errorMessage"]:
            error = error_message_run.ErrorMessageRunFacet(message, "unknown", **self._producer)
            end["run"] = Run(start.run.runId, {**(start.run.facets or {}), "errorMessage": error})
        return [_encoded(fields), _encoded(fields | end)] if self._send_start else [_encoded(fields | end)]

    def translate_parent(self, update: ParentUpdate) -> list[bytes]:
        parent = update.parent
        steps = [(RunState.START, update.start)] if update.start and self._send_start else []
        steps += [(_TERMINAL[update.state], update.end)] if update.state and update.end else []
        with attrs.validators.disabled():
            run = Run(parent.run_id, {"processing_engine": self._engine})
            job = Job(self._namespace(parent.tenant, parent.namespace), parent.flow_id, {"jobType": self._flow_type})
            return [
                _encoded(RunEvent(eventType=kind, eventTime=at, run=run, job=job, **self._producer))
                for kind, at in steps
            ]

    def _namespace(self, tenant: str, namespace: str) -> str:
        return self._job_namespace or f"{tenant}.{namespace}"

    def _dataset(self, asset: Any) -> dict[str, Any]:
        metadata = asset["metadata"]
        facets: dict[str, DatasetFacet] = {
            "assetd_asset": AssetFacet(asset["id"], asset["type"], asset["namespace"], metadata, **self._producer)
        }
        if asset["description"]:
            facets["documentation"] = documentation_dataset.DocumentationDatasetFacet(
                asset["description"], **self._producer
            )
        if owners := metadata.get("owner"):
            names = [
                ownership_dataset.Owner(as_text(owner)) for owner in (owners if isinstance(owners, list) else [owners])
            ]
            facets["ownership"] = ownership_dataset.OwnershipDatasetFacet(names, **self._producer)
        if columns := asset.get("columns"):
            fields = [{"name": name, "type": type} if type else {"name": name} for name, type in columns.items()]
            facets["schema"] = schema_dataset.SchemaDatasetFacet(_as_is(fields), **self._producer)
        if any(asset.get("sources", {}).values()):
            facets["columnLineage"] = self._column_lineage(asset["sources"])
        namespace, name = self._name(asset)
        return {"namespace": namespace, "name": name, "facets": facets}

    def _subset(self, asset: Any) -> Any:
        if not asset.get("partitions"):
            return {}
        partitions = [{"identifier": key, "dimensions": {"partition": key}} for key in asset["partitions"]]
        condition = {"type": "partition", "partitions": partitions}
        return {"subset": OutputSubsetOutputDatasetFacet(_as_is(condition), **self._producer)}

    def _column_lineage(self, sources: dict[str, list[tuple[Any, str]]]) -> DatasetFacet:
        assets = {id(asset): asset for pairs in sources.values() for asset, _ in pairs}
        names = {key: dict(zip(("namespace", "name"), self._name(one), strict=True)) for key, one in assets.items()}
        fields = {
            column: {"inputFields": [names[id(asset)] | {"field": origin} for asset, origin in pairs]}
            for column, pairs in sources.items()
            if pairs
        }
        of_all_rows = fields.pop("", {}).get("inputFields")
        return column_lineage_dataset.ColumnLineageDatasetFacet(_as_is(fields), _as_is(of_all_rows), **self._producer)

    def _name(self, asset: Any) -> tuple[str, str]:
        return dataset_name(asset, self._mappings.get(asset["type"]), self._warn)


def _as_is(value: Any) -> Any:
    """Plain JSON in the place of the library's classes, which are slow for hundreds of columns."""
    return value


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: item for field in value.__attrs_attrs__ if (item := getattr(value, field.name)) is not None}


def _encoded(event: Any) -> bytes:
    """The event as JSON. The library's encoder takes longer than the request, and drops the nulls in metadata."""
    return orjson.dumps(event, default=_fields)
