"""Answers "is anything wrong?", with one entry for each cause."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Span, action
from assetd.app.readiness import judge_of
from assetd.app.status import MAX_EXPORT_LAG, MAX_LAG, HealthJson, health, lag_problems
from assetd.model.actors import Actor
from assetd.model.withheld import told
from assetd.runtime import Runtime
from assetd.storage import assets, flows, status
from assetd.troubles.causes import explain
from assetd.troubles.delays import Delays
from assetd.troubles.failures import Failures
from assetd.troubles.findings import Finding, FindingJson, TroubleJson, described, gather

MAX_HELD = timedelta(hours=6)


class TroublesJson(TypedDict):
    troubles: list[TroubleJson]
    recovered: Annotated[list[FindingJson], Field(description="The flows that failed within a day, and work again.")]
    leftOut: Annotated[list[str], Field(description="Where there was too much to read, so that more may be wrong.")]
    health: Annotated[HealthJson | None, Field(description="Null for a token that is limited to some namespaces.")]


@action("read")
async def current(
    runtime: Runtime,
    actor: Actor,
    *,
    max_held: Annotated[Span, Field(description="How long a group may wait if nothing has failed.")] = MAX_HELD,
) -> TroublesJson:
    """List what is wrong, by cause and newest first, each with what it holds up."""
    db = runtime.db
    figures = await health(runtime, await status.backlog(db))
    failures, delays = Failures(db, actor), Delays(judge_of(runtime), actor, max_held)
    await failures.load()
    own = [*_of_exporters(figures), *_of_sources(figures), *_of_triggers(figures)]
    own = [*own, *_of_daemons(figures)] if actor.scope is None else await _visible(runtime, actor, own)
    for one in failures.standing:
        if one.kind == "FLOW" and not one.asset:
            one.causes += (it for it in own if it.kind == "EXPORTER" and it.execution_id == one.execution_id)
    failed = [*failures.standing, *own]
    await delays.load(failed)
    delayed = await explain(db, failed, delays.found, runtime.config.retention.events)
    return TroublesJson(
        troubles=gather([*failed, *delayed]),
        recovered=described(failures.recovered),
        leftOut=[*failures.left_out, *delays.left_out],
        health=figures if actor.scope is None else None,
    )


def _of_exporters(figures: HealthJson) -> Iterator[Finding]:
    for one in figures["exporters"]:
        flow, name = one["flow"], f"The exporter {one['id']} of {one['flow']}"
        subject = f"{flow}/{one['taskId']}/{one['id']}"
        if one["lastState"] == "FAILED":
            failure = Finding("EXPORTER", subject, f"{name} has failed", _time(one["lastRun"]), one["error"], flow=flow)
            failure.execution_id, failure.remedy = one["executionId"], "RUN"
            yield failure
        elif one["lag"] and one["lagSeconds"] > MAX_EXPORT_LAG.total_seconds():
            yield Finding("EXPORTER", subject, f"{name} is more than a day behind", None, flow=flow, remedy="RUN")


def _of_sources(figures: HealthJson) -> Iterator[Finding]:
    for one in figures["sources"]:
        if one["error"] or one["lagSeconds"] > MAX_LAG.total_seconds():
            summary = f"The source of {one['asset']} {'has an error' if one['error'] else 'is not being polled'}"
            error = f"{one['url']}: {one['error'] or 'its next poll is overdue'}"
            yield Finding("SOURCE", one["asset"], summary, _time(one["lastPoll"]), error, asset=one["asset"])


def _of_triggers(figures: HealthJson) -> Iterator[Finding]:
    for one in figures["failedTriggers"]:
        flow, id = one["flow"], one["triggerId"]
        summary = f"The trigger {id} of {flow} has failed, and starts nothing until a reload"
        yield Finding("TRIGGER", f"{flow}/{id}", summary, None, one["error"], flow=flow)


def _of_daemons(figures: HealthJson) -> Iterator[Finding]:
    for number, problem in enumerate(lag_problems(figures, MAX_LAG)):
        yield Finding("LAG", str(number), problem, None)
    if count := figures["parked"]:
        what = "1 report or lineage event is" if count == 1 else f"{count:,} reports or lineage events are"
        yield Finding("PARKED", "all", f"{what} parked", None, count=count)


async def _visible(runtime: Runtime, actor: Actor, findings: list[Finding]) -> list[Finding]:
    """Those of the actor's own flows and assets. A source's place and error are the config's, and so left out."""
    if not findings:
        return []
    of_flows = await flows.find_all(runtime.db, {one.flow for one in findings if one.flow})
    of_assets = await assets.named(runtime.db, {one.asset for one in findings if one.asset}, with_assets=True)
    seen_flows = {one.key for one in of_flows if actor.sees(one.namespace)}
    seen_assets = {key for key, one in of_assets.items() if one.asset and actor.sees(one.asset["namespace"])}
    for one in findings:
        one.error = None if one.kind == "SOURCE" else told(actor, one.error)
    return [one for one in findings if one.flow in seen_flows or one.asset in seen_assets]


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
