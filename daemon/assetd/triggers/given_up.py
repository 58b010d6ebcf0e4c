"""Drops the triggers of flows that stay missing, and logs how many events a dropped trigger never started."""

from datetime import datetime, timedelta
from typing import get_args

import structlog

from assetd.model.errors import BadInput
from assetd.model.events import Kind
from assetd.storage import cursor, endings, events, firings, flows, given_up, triggers
from assetd.storage.database import Database
from assetd.storage.queries import Transaction
from assetd.triggers.event import read_event_trigger

log = structlog.get_logger()


async def forget_missing_flows(db: Database, kept_for: timedelta | None) -> None:
    """Drops the triggers and exporters of the flows that have been missing for longer than that."""
    if not kept_for:
        return
    cutoff = db.now() - kept_for
    if any(since < cutoff for since in (await flows.missing(db)).values()):
        async with db.transaction() as tx:
            await cursor.begin_load(tx)
            await drop_missing_flows(tx, cutoff)


async def drop_missing_flows(tx: Transaction, before: datetime) -> None:
    expired = await triggers.of_flows(tx, await flows.forget_missing(tx, before))
    reason = "its flow was missing for longer than retention.missingFlows"
    await triggers.drop(tx, [triggers.DroppedTrigger(one.flow, one.id, reason) for one in expired])


async def log_given_up(db: Database) -> None:
    """Counts and logs the events of the triggers that were dropped. Counting can take long, so it holds no lock."""
    for flow, trigger_id, count in await endings.give_up(db):
        log.warning("trigger.endings_given_up", flow=flow, trigger=trigger_id, endings=count)
    for loss in await given_up.uncounted(db):
        unread = await count_unread(db, loss)
        if await given_up.store_count(db, loss.id, unread) and loss.waiting + unread:
            log.warning(
                "trigger.events_given_up",
                flow=loss.flow,
                trigger=loss.trigger_id,
                waiting=loss.waiting,
                unread=unread,
                reason=loss.reason,
            )


async def count_unread(db: Database, loss: given_up.GivenUp) -> int:
    """Counts the events that the trigger would have matched. If it cannot be read, any might have."""
    try:
        trigger = read_event_trigger(loss.source)
    except BadInput:
        trigger = None
    kinds, after, count = trigger.events if trigger else get_args(Kind), loss.read_to, 0
    while page := (await events.between(db, after=after, up_to=loss.head, kinds=kinds)).events:
        matched = {one.position for one in page if not one.quiet and (not trigger or trigger.matches(one))}
        fired = await firings.of_flow(db, loss.flow, matched) if matched else []
        count += len(matched - {one.position for one in fired if one.trigger_id == loss.trigger_id})
        after = page[-1].position
    return count
