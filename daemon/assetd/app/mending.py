"""Retrying and killing executions, one or many."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Key, action
from assetd.app.executions import AnyState, find
from assetd.app.flows import FlowKey
from assetd.model.actors import Actor
from assetd.model.errors import BadInput, DisabledFlow, Refused
from assetd.model.fields import Time
from assetd.model.states import UNFINISHED, State
from assetd.runtime import Runtime
from assetd.storage import executions, operations
from assetd.triggers.plan import USE_REPLAY
from assetd.triggers.when import WHEN_FAILED

Latest = Annotated[bool, Field(description="Run the flow's latest revision instead of the execution's own.")]
FromStart = Annotated[bool, Field(description="Run the tasks that succeeded again too.")]

_RETRIABLE = (State.FAILED, State.KILLED, State.CANCELLED)


class MendedJson(TypedDict):
    id: str
    state: Annotated[State | None, Field(description="The state that it has now, or null after an error.")]
    error: str | None


@action("operate")
async def retry(
    runtime: Runtime, actor: Actor, id: Key, *, latest: Latest = False, from_start: FromStart = False
) -> None:
    """Queue a failed, killed or cancelled execution again. The tasks that succeeded do not run again."""
    await _retry(runtime, actor, id, latest, from_start, is_named=True)


@action("operate")
async def retry_many(
    runtime: Runtime,
    actor: Actor,
    *,
    flow: FlowKey | None = None,
    state: Annotated[AnyState | None, Field(description="By default FAILED.")] = None,
    since: Annotated[Time | None, Field(description="Only those that ended at this time or later.")] = None,
    latest: Latest = False,
    from_start: FromStart = False,
) -> AsyncIterator[MendedJson]:
    """Retry the executions that pass these filters, oldest first. One that cannot be retried stops no other."""
    parents = await _chosen(runtime, actor, flow, state, since, allowed=_RETRIABLE, usual=[State.FAILED])
    retried_parents = {parent for parent in parents.values() if parent in parents}
    passed = set() if from_start else await executions.subflows_of_finished_tasks(runtime.db, retried_parents)
    for id, parent in parents.items():
        if parent in parents and id not in passed:  # Its parent calls it anew.
            continue
        try:
            await _retry(runtime, actor, id, latest, from_start, is_named=False)
        except (BadInput, Refused) as error:
            yield MendedJson(id=id, state=None, error=str(error))
        else:
            yield MendedJson(id=id, state=State.QUEUED, error=None)


@action("operate")
async def kill(runtime: Runtime, actor: Actor, id: Key) -> State:
    """End an execution and its subflows, and give its state. One that is running takes a moment to end."""
    await find(runtime, actor, id)
    if not (state := (await executions.kill(runtime.db, [id], skip_finally=False, by=actor.name)).get(id)):
        raise Refused(f"the execution has ended already: it is {(await find(runtime, actor, id)).state}")
    return state


@action("operate")
async def kill_many(
    runtime: Runtime,
    actor: Actor,
    *,
    flow: FlowKey | None = None,
    state: Annotated[AnyState | None, Field(description="By default both QUEUED and RUNNING.")] = None,
    since: Annotated[Time | None, Field(description="Only those that were created at this time or later.")] = None,
) -> AsyncIterator[MendedJson]:
    """Kill the executions that pass these filters, with their subflows."""
    ids = [*await _chosen(runtime, actor, flow, state, since, allowed=UNFINISHED, usual=UNFINISHED)]
    states = await executions.kill(runtime.db, ids, skip_finally=False, by=actor.name)
    for id in filter(states.__contains__, ids):
        yield MendedJson(id=id, state=states[id], error=None)


async def _chosen(
    runtime: Runtime,
    actor: Actor,
    flow: str | None,
    state: State | None,
    since: datetime | None,
    *,
    allowed: Sequence[State],
    usual: Sequence[State],
) -> dict[str, str | None]:
    """The executions that pass the filters, oldest first, each with its parent."""
    if flow is None and state is None and since is None:
        raise BadInput("choose the executions by their flow, their state or a time")
    if state and state not in allowed:
        raise BadInput(f"this cannot be done to executions that are {state}. Use one of: {', '.join(allowed)}")
    if flow is not None:
        await runtime.flows.find(flow, actor, even_removed=True)
    found = await executions.choose(runtime.db, flow=flow, states=[state] if state else usual, since=since)
    return {one.id: one.parent for one in found if actor.sees(one.namespace)}


async def _retry(runtime: Runtime, actor: Actor, id: str, latest: bool, from_start: bool, *, is_named: bool) -> None:
    execution = await find(runtime, actor, id)
    if (error := execution.error or "").startswith(WHEN_FAILED):
        if error.endswith(USE_REPLAY):
            raise Refused(f"its `when` failed, and a retry would skip the holds{USE_REPLAY}")
        if not is_named:
            raise Refused("its `when` failed, and a retry does not ask that. To run it anyway, retry it by its id")
    revision, inputs = execution.revision, execution.inputs
    if latest:
        stored = await runtime.flows.find(execution.flow, actor)
        if stored.disabled:
            raise DisabledFlow(f"the latest revision of {stored.key} is disabled. Remove `disabled: true` to run it")
        revision = stored.revision
        declared = {one.id for one in (await runtime.flows.revision(stored.key, revision)).inputs}
        inputs = inputs and {name: value for name, value in inputs.items() if name in declared}
    async with runtime.db.transaction() as tx:
        if not await executions.retry(tx, id, revision=revision, inputs=inputs, from_start=from_start):
            raise Refused(
                f"the execution is {execution.state}. Only one that is FAILED, KILLED or CANCELLED can be retried"
            )
        await operations.note(tx, [id], "retry", actor.name)
    await runtime.db.wakeups.notify("queue")
