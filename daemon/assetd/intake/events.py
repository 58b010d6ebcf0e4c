"""Reads one OpenLineage event, leniently, into what assetd needs of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

from pydantic import Field

from assetd.flows.config import DatasetRule
from assetd.intake.datasets import declare, dig, locate
from assetd.model.assets import Declaration
from assetd.model.errors import BadInput, TooLarge
from assetd.model.fields import NO_NAN, Model, Time
from assetd.model.limits import Limits
from assetd.model.problems import remedy, validate
from assetd.model.reports import digest
from assetd.model.values import Json, storable

_COMMENTS = re.compile(r"--[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_NAME = r"""(?:"[^"]*"|`[^`]*`|\[[^\]]*\]|[^\s,;"`\[])++"""
_DROP = re.compile(
    rf"DROP\s+(?:MATERIALIZED\s+)?(?:TABLE|VIEW)\s+(?:IF\s+EXISTS\s+)?{_NAME}(?:\s*+,\s*+{_NAME})*+"
    r"(?:\s++(?:CASCADE|CONSTRAINTS|RESTRICT|PURGE|SYNC))*+[\s;]*+",
    re.I,
)
_RENAME = re.compile(rf"ALTER\s+(?:TABLE|VIEW)\s+(?:IF\s+EXISTS\s+)?{_NAME}\s+RENAME\s+TO\s+{_NAME}[\s;]*+", re.I)
_MOST_DATASETS = 10_000
_TYPES = ("START", "RUNNING", "COMPLETE", "ABORT", "FAIL", "OTHER")


class _Named(Model):
    model_config = {"extra": "allow"}

    namespace: Annotated[str, NO_NAN]
    name: Annotated[str, Field(min_length=1), NO_NAN]


class _Run(Model):
    model_config = {"extra": "ignore"}

    run_id: Annotated[str, Field(min_length=1), NO_NAN]


class _Shape(Model):
    model_config = {"extra": "ignore"}

    event_type: str | None = None
    event_time: Time | None = None
    run: _Run | None = None
    job: _Named | None = None
    dataset: _Named | None = None
    inputs: list[_Named] | None = None
    outputs: list[_Named] | None = None


@dataclass
class Event:
    type: str
    time: datetime
    producer: str | None
    namespace: str = "openlineage"
    flow_id: str = ""
    """Empty for a DatasetEvent."""
    task_id: str = "run"
    run_id: str | None = None
    key: UUID | None = None
    parent: UUID | None = None
    parent_namespace: str | None = None
    parent_run_id: str | None = None
    traits: set[str] = field(default_factory=set)
    """Of: test, streaming, step (of a scheduler or dbt), drops and renames (by its SQL)."""
    error: str | None = None
    inputs: dict[str, Json] = field(default_factory=dict)
    outputs: dict[str, Json] = field(default_factory=dict)
    dropped: set[str] = field(default_factory=set)
    ephemeral: set[str] = field(default_factory=set)


def count_datasets(source: Any) -> int:
    return sum(len(dig(source, side, kind=list) or ()) for side in ("inputs", "outputs"))


def parse_event(source: Any, rules: Sequence[DatasetRule], limits: Limits, tenant: str, now: datetime) -> Event:
    if count_datasets(source) > _MOST_DATASETS:
        raise TooLarge(f"an OpenLineage event may name {_MOST_DATASETS:,} datasets. Split it")
    shape = validate(_Shape, source)
    if not (shape.job or shape.dataset):
        raise BadInput("an OpenLineage event needs a `job` or a `dataset`")
    event = Event((shape.event_type or "OTHER").upper(), shape.event_time or now, dig(source, "producer"))
    if event.type not in _TYPES:
        raise BadInput(f"eventType: {shape.event_type!r:.80} is unknown. {remedy(event.type, _TYPES)}")
    if shape.job:
        _read_job(event, shape.job, source, tenant)
    if shape.job and shape.run:
        event.run_id, event.key = _short(shape.run.run_id), digest(shape.job.namespace, shape.run.run_id)
    outputs = (shape.outputs or []) if shape.job or not shape.dataset else [shape.dataset]
    for side, datasets in ((event.inputs, shape.inputs or []), (event.outputs, outputs)):
        for dataset in map(dict, datasets):
            entry = declare(dataset, rules)
            validate(Declaration, entry, limits)
            side[entry["id"]] = entry
            if dig(dataset, "facets", "dbt_model", "config", "materialized") == "ephemeral":
                event.ephemeral.add(entry["id"])
            if side is event.outputs:
                event.dropped.update(_dropped(dataset, entry["id"], rules))
    return event


def _read_job(event: Event, job: _Named, source: Any, tenant: str) -> None:
    facets, run_facets = dig(source, "job", "facets", kind=dict), dig(source, "run", "facets", kind=dict)
    parent = dig(run_facets, "parent", kind=dict) or dig(run_facets, "parentRun", kind=dict)
    parent_name, parent_run = dig(parent, "job", "name"), dig(parent, "run", "runId")
    event.namespace = _namespace(job.namespace, tenant)
    event.flow_id = _short(job.name)
    if parent_name and job.name.startswith(parent_name + "."):
        event.flow_id, event.task_id = _short(parent_name), _short(job.name[len(parent_name) + 1 :])
    if parent_run:
        parent_namespace = dig(parent, "job", "namespace") or job.namespace
        event.parent, event.parent_run_id = digest(parent_namespace, parent_run), _short(parent_run)
        event.parent_namespace = _namespace(parent_namespace, tenant)

    def job_type(name: str) -> str:
        return str(dig(facets, "jobType", name)).upper()

    query = _COMMENTS.sub(" ", dig(facets, "sql", "query") or "").strip()
    made_by = f"{job_type('integration')} {event.producer}".upper()
    traits = {
        "test": job_type("jobType") == "TEST",
        "streaming": job_type("processingType") == "STREAMING",
        "step": job_type("jobType") == "TASK" or "AIRFLOW" in made_by or "DBT" in made_by,
        "drops": _DROP.fullmatch(query),
        "renames": _RENAME.fullmatch(query),
    }
    event.traits = {name for name, holds in traits.items() if holds}
    event.error = storable(dig(run_facets, "errorMessage", "message") or "")[:4000] or None


def _dropped(dataset: Json, asset_id: str, rules: Sequence[DatasetRule]) -> list[str]:
    facet = dig(dataset, "facets", "lifecycleStateChange", kind=dict)
    change = str(dig(facet, "lifecycleStateChange")).upper()
    if change == "RENAME" and (name := dig(facet, "previousIdentifier", "name")):
        previous, _ = locate(dig(facet, "previousIdentifier", "namespace") or dataset["namespace"], name, rules)
        return [previous] if previous != asset_id else []
    return [asset_id] if change == "DROP" else []


def _namespace(job_namespace: str, tenant: str) -> str:
    words = re.sub(r"[^a-z0-9._-]+", "-", job_namespace.removeprefix(f"{tenant}.").lower())
    return words.strip("._-")[:150] or "openlineage"


def _short(name: str) -> str:
    name = storable(name).strip() or "unnamed"
    return name if len(name) <= 400 else f"{name[:380]}~{digest(name).hex[:12]}"
