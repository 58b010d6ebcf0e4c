"""Running the shippers by hand, and moving their exporters' offsets."""

from typing_extensions import TypedDict

from assetd.app import executions, starting
from assetd.app.actions import Key, action
from assetd.app.flows import FlowKey
from assetd.model.actors import Actor
from assetd.model.errors import BadInput
from assetd.model.fields import Time
from assetd.model.problems import remedy
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.shipper import offsets
from assetd.storage import exporters, flows
from assetd.storage.executions import task_runs


class ExporterProgressJson(TypedDict):
    taskId: str
    exporter: str
    progress: Json
    """What the shipper last saved of it: `position`, `done`, `total`, `sent`, `parked`, `outputs`, and more."""


@action("operate", only_reads=True, all_namespaces=True)
async def shipping_flows(runtime: Runtime, actor: Actor, flow: FlowKey | None = None) -> list[str]:
    """List the enabled flows that hold an AssetShipper. Given a flow, check that it is one, and list only that."""
    enabled = {one.key for one in await flows.every(runtime.db) if not (one.disabled or one.removed)}
    keys = list(dict.fromkeys(one.flow for one, _ in await exporters.configured(runtime.db) if one.flow in enabled))
    if flow and (await runtime.flows.find(flow)).key not in keys:
        raise BadInput(f"the flow {flow} is disabled, or holds no AssetShipper")
    return [flow] if flow else keys


@action("operate", all_namespaces=True)
async def start(
    runtime: Runtime, actor: Actor, flow: FlowKey, *, since: Time | None = None, until: Time | None = None
) -> starting.QueuedJson:
    """Queue a shipping flow. With a time, it sends the events of that window again, and moves no offset."""
    window = {"since": since and iso(since), "until": until and iso(until)}
    return await starting.start_with(runtime, actor, flow, {"resend": window} if since or until else None)


@action("operate", only_reads=True, all_namespaces=True)
async def progress(runtime: Runtime, actor: Actor, id: Key) -> list[ExporterProgressJson]:
    """Say how far each exporter has come in an execution of a shipping flow."""
    flow = (await executions.find(runtime, actor, id)).flow
    shippers = {one.task_id for one, _ in await exporters.configured(runtime.db) if one.flow == flow}
    return [
        ExporterProgressJson(taskId=run.task_id, exporter=exporter, progress=saved)
        for run in await task_runs(runtime.db, id)
        if run.task_id in shippers
        for exporter, saved in (run.memo or {}).items()
    ]


@action("operate", all_namespaces=True)
async def reset(runtime: Runtime, actor: Actor, exporter: Key, *, to: Time, flow: FlowKey | None = None) -> int:
    """Make an exporter's next run start at a time, and give the position after which that is."""
    known = [one for one, _ in await exporters.configured(runtime.db) if flow in (None, one.flow)]
    found = [one for one in known if exporter in (one.offset.exporter, f"{one.task_id}.{one.offset.exporter}")]
    if not found:
        names = [one.offset.exporter for one in known]
        advice = remedy(exporter, names) if names else "No such flow holds one"
        raise BadInput(f"there is no exporter {exporter!r}. {advice}")
    if len(found) > 1:
        choices = ", ".join(f"`ship {one.flow} --reset {one.task_id}.{one.offset.exporter}`" for one in found)
        raise BadInput(f"several exporters are called {exporter}. Use one of: {choices}")
    return await offsets.reset(runtime.db, found[0].offset, to, runtime.config.lease)
