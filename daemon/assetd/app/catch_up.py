"""Following a catch-up: all the work that was due when it began, and all that this causes."""

from typing_extensions import TypedDict

from assetd.app.actions import action
from assetd.model.actors import Actor
from assetd.model.fields import Time
from assetd.runtime import Runtime
from assetd.sources import watcher
from assetd.storage import daemons, sources, status


class FailedExecutionJson(TypedDict):
    id: str
    flow: str
    state: str
    error: str | None


class OutcomeJson(TypedDict):
    ended: dict[str, int]
    """How many executions ended in each state."""
    failed: list[FailedExecutionJson]


@action("operate", all_namespaces=True)
async def poll_sources(runtime: Runtime, actor: Actor) -> None:
    """Have each source polled now, whatever its interval."""
    if await daemons.any_alive(runtime.db):
        await watcher.warn_of_unloaded(runtime)
    else:
        await watcher.configure(runtime)
    await sources.request_polls(runtime.db)
    await runtime.db.wakeups.notify_all("sources")


@action("read", all_namespaces=True)
async def is_done(runtime: Runtime, actor: Actor, began: Time) -> bool:
    """Say whether all of that work has ended."""
    if await sources.any_requested(runtime.db, began):  # This comes first, since a poll makes work.
        return False
    return not await status.has_work_left(runtime.db, began, runtime.config.openlineage.run_timeout)


@action("read", all_namespaces=True)
async def events_read(runtime: Runtime, actor: Actor) -> tuple[int, int]:
    """Give how many events the triggers have read, and how many there are."""
    backlog = await status.backlog(runtime.db)
    return backlog.cursor, backlog.event


@action("read", all_namespaces=True)
async def outcome(runtime: Runtime, actor: Actor, began: Time) -> OutcomeJson:
    """Say how its executions have ended."""
    return OutcomeJson(
        ended=await status.ended_since(runtime.db, began),
        failed=[
            FailedExecutionJson(id=one.id, flow=one.flow, state=one.state, error=one.error)
            for one in await status.failed_since(runtime.db, began)
        ],
    )
