"""Loads the triggers that the database holds. One that cannot be read is suspended, and the others go on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import structlog
from anyio.lowlevel import checkpoint

from assetd.model.errors import BadInput
from assetd.model.executions import NewExecution
from assetd.model.states import State
from assetd.model.values import storable
from assetd.storage import triggers
from assetd.storage.database import Database
from assetd.storage.queries import Queries
from assetd.triggers.event import read_event_trigger
from assetd.triggers.matcher import LoadedTrigger
from assetd.triggers.plan import STOPPED_A_LOOP

log = structlog.get_logger()


class Failure(NamedTuple):
    flow: str
    trigger_id: str
    error: Exception


async def load_event_triggers(
    db: Queries, flows: Sequence[str] | None = None
) -> tuple[list[LoadedTrigger], list[Failure]]:
    """The EventTriggers that are at work, in all flows or in some, and those that cannot be read."""
    loaded, unreadable = [], []
    for count, one in enumerate(await triggers.reading_events(db, flows), 1):
        if count % 200 == 0:
            await checkpoint()
        try:
            trigger = read_event_trigger(one.source)
            loaded.append(LoadedTrigger(one.flow, one.revision, trigger, max(one.since, one.position)))
        except BadInput as error:
            unreadable.append(Failure(one.flow, one.id, error))
    return loaded, unreadable


async def suspend(db: Database, failure: Failure, loads: int) -> bool:
    """Suspends a trigger at its offset, until flows are loaded again, which counts as a load.

    `loads` is the cursor's, as it was read. If that has moved on, this does nothing and gives False.
    """
    flow, trigger_id, error = failure
    cause = storable(str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}")[:1000]
    if is_suspended := await triggers.suspend(db, flow=flow, trigger_id=trigger_id, error=cause, loads=loads):
        log.error("trigger.failed", flow=flow, trigger=trigger_id, error=cause)
    return is_suspended


def log_ended(executions: Iterable[NewExecution]) -> None:
    """Logs those that a trigger has created as ended, since no worker will."""
    for one in executions:
        if one.state is State.FAILED:
            log.warning("trigger.when_failed", flow=one.flow, execution=one.id, error=one.error)
        elif one.error:
            event = "trigger.loop_stopped" if one.error.startswith(STOPPED_A_LOOP) else "trigger.group_expired"
            log.warning(event, flow=one.flow, execution=one.id, error=one.error)
