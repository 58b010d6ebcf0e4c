"""Reads one OpenLineage event, leniently, into what assetd needs of it."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Annotated, Any
from uuid import UUID

from pydantic import Field

from assetd.config.settings import DatasetRule
from assetd.model.checks import DataCheck
from assetd.model.errors import BadInput
from assetd.model.events import PRODUCER
from assetd.model.fields import NO_NAN, Model
from assetd.model.limits import MIB, Limits
from assetd.model.names import Dataset, is_hashed
from assetd.model.problems import Warnings, remedy, validate
from assetd.model.reports import digest
from assetd.model.schemas import Layout
from assetd.model.times import parse_time
from assetd.model.values import Json, storable
from assetd.openlineage.columns import read_layout
from assetd.openlineage.datasets import declare, dig, identity, locate, other_names, without_bad_parts
from assetd.openlineage.readiness import (
    READINESS_FACETS,
    period_rule,
    read_assertions,
    read_nominal_time,
    read_subset,
    read_tag,
)

COLUMN_FACETS = ("schema", "columnLineage")
MOST_COLUMN_BYTES = 4 * MIB
FACETS = frozenset(
    {"parent", "parentRun", "errorMessage", "assetd_relayed", "jobType", "sql", "symlinks", "ownership"}
    | {"documentation", "outputStatistics", "lifecycleStateChange", "dbt_model", "assetd_asset", *COLUMN_FACETS}
    | {*READINESS_FACETS}
)
"""The names of all the facets that are read. The listener leaves the others out of a large event."""
MOST_DATASETS = 10_000
"""The limit on the inputs of a run, and on the outputs of one event."""

_COMMENTS = re.compile(r"--[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_NAME = r"""(?:"[^"]*"|`[^`]*`|\[[^\]]*\]|[^\s,;"`\[])++"""
_DROP = re.compile(
    rf"DROP\s+(?:MATERIALIZED\s+)?(?:TABLE|VIEW)\s+(?:IF\s+EXISTS\s+)?{_NAME}(?:\s*+,\s*+{_NAME})*+"
    r"(?:\s++(?:CASCADE|CONSTRAINTS|RESTRICT|PURGE|SYNC))*+[\s;]*+",
    re.I,
)
_RENAME = re.compile(rf"ALTER\s+(?:TABLE|VIEW)\s+(?:IF\s+EXISTS\s+)?{_NAME}\s+RENAME\s+TO\s+{_NAME}[\s;]*+", re.I)
_LONGEST_QUERY = 2**20
_MOST_HOPS = 100
_STATES = {"COMPLETE": "SUCCESS", "FAIL": "FAILED", "ABORT": "KILLED"}
_TYPES = ("START", "RUNNING", "COMPLETE", "ABORT", "FAIL", "OTHER")


class _Job(Model):
    model_config = {"extra": "ignore"}

    namespace: Annotated[str, NO_NAN]
    name: Annotated[str, Field(min_length=1), NO_NAN]


class _Run(Model):
    model_config = {"extra": "ignore"}

    run_id: Annotated[str, Field(min_length=1), NO_NAN]


class _Envelope(Model):
    """The parts of an event that must be valid for it to be accepted."""

    model_config = {"extra": "ignore"}

    event_type: str | None = None
    run: _Run | None = None
    job: _Job | None = None


class Abridged(dict[str, Any]):
    """A large event, less the parts that assetd does not read."""

    text: memoryview
    """The whole of it."""
    has_columns: bool
    """False if its COLUMN_FACETS were past MOST_COLUMN_BYTES, so that what is left of them cannot be trusted."""


@dataclass
class Event:
    """What assetd needs of a RunEvent, a JobEvent or a DatasetEvent.

    Inputs and outputs are entries by the id that their spelling gives. `identities` finds the assets that they are.
    """

    type: str
    time: datetime
    has_own_time: bool = True
    """False if `time` is only that of its arrival, so that it cannot tell a new event from a duplicate."""
    via: list[str] = field(default_factory=list)
    """The assetd databases that have shipped its run, from the first to the sender."""
    origin: tuple[str, str] | None = None
    """The job namespace and the runId under which the first of those shipped it."""
    source: Any = None
    """The event as it came."""
    job: tuple[str, str] | None = None
    """The job's namespace and name."""
    namespace: str = "openlineage"
    flow_id: str = ""
    """Empty for a DatasetEvent."""
    task_id: str = "run"
    run_id: str | None = None
    key: UUID | None = None
    """The key under which its run is stored, as `parent` is for the parent run. None unless it is a RunEvent."""
    parent: UUID | None = None
    parent_namespace: str | None = None
    parent_run_id: str | None = None
    parent_job: str | None = None
    root: UUID | None = None
    root_namespace: str | None = None
    partition: str | None = None
    """The run's tag of that name."""
    nominal: datetime | None = None
    rules: Sequence[DatasetRule] = ()
    traits: set[str] = field(default_factory=set)
    """What kind of job it is: test, streaming, spark, step (of a scheduler or dbt), drops or renames (by its SQL)."""
    error: str | None = None
    inputs: dict[str, Json] = field(default_factory=dict)
    outputs: dict[str, Json] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)
    views: dict[str, Layout] = field(default_factory=dict)
    """The columns of its outputs, and of its inputs."""
    checks: dict[str, list[DataCheck]] = field(default_factory=dict)
    """The assertions of a terminal event, by the ids of their datasets."""
    dropped: set[str] = field(default_factory=set)
    ephemeral: set[str] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)
    """How many inputs and outputs were past MOST_DATASETS."""
    warnings: Warnings = field(default_factory=Warnings)

    @property
    def execution(self) -> str | None:
        """A key that the runs of one flow under one parent run share."""
        return self.parent_run_id and f"/{self.namespace}/{self.flow_id}/{self.parent_run_id}"

    @property
    def state(self) -> str | None:
        """The state in which a terminal event leaves its task run. None for any other event."""
        return _STATES.get(self.type)


_SURPLUS: Json = {}
"""Takes the place of a dataset that `free_excess_datasets` has freed. It is recognised by its identity."""


def count_datasets(source: Any) -> int:
    return sum(len(dig(source, side, kind=list) or ()) for side in ("inputs", "outputs"))


def free_excess_datasets(datasets: list[Any], seen: set[tuple[str, str]]) -> None:
    """Frees the datasets that `parse_event` will only count, for a reader that gets a long list in pieces.

    `seen` passes from each piece to the next. It fills to twice the limit, since rules can give two datasets one id.
    """
    for index, dataset in enumerate(datasets):
        if len(seen) >= 2 * MOST_DATASETS:
            datasets[index] = _SURPLUS
        elif dig(dataset, "name") and dig(dataset, "namespace") is not None:
            with suppress(BadInput):
                seen.add(identity(dataset))


def parse_event(source: Any, rules: Sequence[DatasetRule], limits: Limits, tenant: str, now: datetime) -> Event:
    """Reads an event from its JSON value.

    Raises BadInput only if it is unclear whose event this is, or of what type. Other faults give warnings.
    """
    envelope = validate(_Envelope, source)
    if not envelope.job and source.get("dataset") is None:
        raise BadInput("an OpenLineage event needs a `job` or a `dataset`")
    event = Event((envelope.event_type or "OTHER")[:80].upper(), now, source=source, rules=rules)
    if event.type not in _TYPES:
        raise BadInput(f"eventType: {envelope.event_type!r:.80} is unknown. {remedy(event.type, _TYPES)}")
    _read_time(event, source.get("eventTime"))
    _read_relays(event, source)
    if not _has_columns(source):
        event.warnings.add(
            f"the schema and columnLineage facets are left out: together they pass {MOST_COLUMN_BYTES:,} bytes"
        )
    if envelope.job:
        _read_job(event, envelope.job, source, tenant)
    if envelope.job and envelope.run:
        event.run_id, event.key = (
            _short(envelope.run.run_id),
            digest(storable(envelope.job.namespace), envelope.run.run_id),
        )
        event.origin = event.origin or (_short(envelope.job.namespace), event.run_id)
    elif envelope.job and envelope.event_type:
        event.warnings.add("the event has no `run`, so it counts as a JobEvent, which starts no flow")
    if not envelope.job:
        try:
            identity(source["dataset"])
        except BadInput as error:
            raise BadInput(f"dataset: {error}") from None
    _read_datasets(event, "inputs", source.get("inputs"), rules, limits)
    _read_datasets(event, "outputs", source.get("outputs") if envelope.job else [source["dataset"]], rules, limits)
    return event


def _has_columns(source: Any) -> bool:
    return not isinstance(source, Abridged) or source.has_columns


def _read_time(event: Event, given: Any) -> None:
    event.has_own_time = False
    if given is not None:
        try:
            event.time, event.has_own_time = parse_time(str(given)[:200] if isinstance(given, str | int) else ""), True
        except BadInput:
            event.warnings.add("eventTime is not a time such as 2026-03-01T06:30:00Z, so that of its arrival is used")


def _read_relays(event: Event, source: Any) -> None:
    """Reads which assetd databases have shipped the run, if the sender is one."""
    producer = dig(source, "producer") or ""
    if producer.startswith(f"{PRODUCER}:"):
        facet = dig(source, "run", "facets", "assetd_relayed", kind=dict)
        earlier = (dig(facet, "via", kind=list) or [])[:_MOST_HOPS]
        event.via = [_short(one) for one in (*earlier, producer) if isinstance(one, str)]
        if (namespace := dig(facet, "namespace")) and (run_id := dig(facet, "runId")):
            event.origin = (_short(namespace), _short(run_id))


def _read_datasets(event: Event, side: str, datasets: Any, rules: Sequence[DatasetRule], limits: Limits) -> None:
    """Reads the event's "inputs" or "outputs", as `side` says. A bad dataset is left out with a warning."""
    if not isinstance(datasets, list):
        if datasets is not None:
            event.warnings.add(f"{side} is left out: it is not a list")
        return
    entries: dict[str, Json] = getattr(event, side)
    layouts = event.layouts if side == "outputs" else event.views
    has_periods = any(rule.partition_by for rule in rules)

    @cache
    def key_of(source: Dataset) -> str:
        own = locate(*source, rules)[0]
        return own if own in event.inputs or not is_hashed(own) else source.key

    for index, given in enumerate(datasets):
        if len(entries) == MOST_DATASETS or given is _SURPLUS:
            event.left_out[side] = len(datasets) - index
            return

        def warn(message: str, index: int = index, given: Any = given) -> None:
            event.warnings.add("" if event.warnings.is_full else f"{side}[{index}]{_label(given)}: {message}")

        try:
            namespace, name = identity(given)
        except BadInput as error:
            warn(f"the dataset is left out: {error}")
            continue
        dataset = given | {"namespace": namespace, "name": name}
        entry = without_bad_parts(declare(dataset, rules), dataset, limits, warn)
        if side == "outputs" and (keys := read_subset(dataset, warn)):
            entry["partition"] = [*entries.get(entry["id"], {}).get("partition", ()), *keys]
        if has_periods and (period := period_rule(Dataset(namespace, name), rules)):
            entry["period"] = period
        if event.state and (checks := read_assertions(dataset, warn)):
            event.checks.setdefault(entry["id"], []).extend(checks)
        entries[entry["id"]] = entry | {"names": names} if (names := other_names(dataset, rules, warn)) else entry
        namer = key_of if side == "outputs" else None
        if _has_columns(event.source) and any(layout := read_layout(dataset, namer, warn)):
            layouts[entry["id"]] = layout
        if dig(dataset, "facets", "dbt_model", "config", "materialized") == "ephemeral":
            event.ephemeral.add(entry["id"])
        if side == "outputs" and _lifecycle(dataset) == "DROP":
            event.dropped.add(entry["id"])
        elif side == "outputs" and (former := _former(dataset, rules)) and former["id"] != entry["id"]:
            event.dropped.add(former["id"])
            entries[entry["id"]]["former"] = former


def _label(dataset: Any) -> str:
    """The words by which a warning names a dataset."""
    parts = [f"{key} {text[:160]!r}" for key in ("namespace", "name") if (text := dig(dataset, key)) is not None]
    return f" ({', '.join(parts)})" if parts else ""


def _read_job(event: Event, job: _Job, source: Any, tenant: str) -> None:
    """Reads the event's flow, task, parent runs, partition, traits and error message."""
    facets, run_facets = dig(source, "job", "facets", kind=dict), dig(source, "run", "facets", kind=dict)
    parent = dig(run_facets, "parent", kind=dict) or dig(run_facets, "parentRun", kind=dict)
    parent_name, parent_run = dig(parent, "job", "name"), dig(parent, "run", "runId")
    event.namespace = flow_namespace(job.namespace, tenant)
    event.job = (_short(job.namespace), _short(job.name))
    event.flow_id = _short(job.name)
    if parent_name and job.name.startswith(parent_name + "."):
        event.flow_id, event.task_id = _short(parent_name), _short(job.name[len(parent_name) + 1 :])
    if parent_run:
        parent_namespace = dig(parent, "job", "namespace") or job.namespace
        event.parent, event.parent_run_id = digest(storable(parent_namespace), storable(parent_run)), _short(parent_run)
        event.parent_namespace = flow_namespace(parent_namespace, tenant)
        event.parent_job = parent_name and _short(parent_name)
        if root_run := dig(parent, "root", "run", "runId"):
            root_namespace = dig(parent, "root", "job", "namespace") or parent_namespace
            event.root = digest(storable(root_namespace), storable(root_run))
            event.root_namespace = flow_namespace(root_namespace, tenant)
    event.partition, event.nominal = read_tag(run_facets, event.warnings.add), read_nominal_time(run_facets)

    def job_type(name: str) -> str:
        return str(dig(facets, "jobType", name)).upper()

    query = dig(facets, "sql", "query") or ""
    query = _COMMENTS.sub(" ", query).strip() if len(query) <= _LONGEST_QUERY else ""
    made_by = f"{job_type('integration')} {dig(source, 'producer')}".upper()
    traits = {
        "test": job_type("jobType") == "TEST",
        "streaming": job_type("processingType") in ("STREAMING", "SERVICE"),
        "spark": job_type("integration") == "SPARK",
        "step": job_type("jobType") == "TASK" or "AIRFLOW" in made_by or "DBT" in made_by,
        "drops": _DROP.fullmatch(query),
        "renames": _RENAME.fullmatch(query),
    }
    event.traits = {name for name, holds in traits.items() if holds}
    event.error = storable((dig(run_facets, "errorMessage", "message") or "")[:4000]) or None


def _lifecycle(dataset: Json) -> str:
    return str(dig(dataset, "facets", "lifecycleStateChange", "lifecycleStateChange")).upper()


def _former(dataset: Json, rules: Sequence[DatasetRule]) -> Json | None:
    """The entry of the dataset that this one was renamed from, if any."""
    previous = dig(dataset, "facets", "lifecycleStateChange", "previousIdentifier", kind=dict)
    if _lifecycle(dataset) == "RENAME" and (name := dig(previous, "name")):
        former = {"namespace": dig(previous, "namespace") or dataset["namespace"], "name": name}
        with suppress(BadInput):
            identity(former)
            return declare(former, rules) | {"names": other_names(former, rules, lambda warning: None)}
    return None


def flow_namespace(job_namespace: str, tenant: str) -> str:
    """A job's namespace, made into a valid namespace of flows."""
    words = re.sub(r"[^a-z0-9._-]+", "-", job_namespace[:10_000].removeprefix(f"{tenant}.").lower())
    return words.strip("._-")[:150] or "openlineage"


def _short(name: str) -> str:
    """The name as text that can be stored, in at most 400 characters. One that is cut ends in a hash."""
    name = storable(name).strip() or "unnamed"
    return name if len(name) <= 400 else f"{name[:380]}~{digest(name).hex[:12]}"
