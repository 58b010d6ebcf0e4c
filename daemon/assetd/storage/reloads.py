"""What waits in the triggers, for `flow diff` to compare before and after a reload."""

from typing import NamedTuple

from assetd.storage.queries import Queries


class Waiting(NamedTuple):
    flow: str
    trigger_id: str
    groups: int
    events: int
    endings: int


class Cancelled(NamedTuple):
    """An execution in which an edit has ended some waiting events, or a backfill's group."""

    flow: str
    trigger_id: str
    error: str
    events: int


async def waiting(db: Queries, flows: list[str]) -> list[Waiting]:
    """What waits in each trigger of these flows."""
    sql = """
        SELECT flow, id AS trigger_id, cardinality(g.ids) AS groups,
            (SELECT count(DISTINCT position) FROM assetd.firings WHERE execution_id = ANY (g.ids)) AS events,
            (SELECT count(*) FROM assetd.endings e WHERE (e.flow, e.trigger_id) = (t.flow, t.id)) AS endings
        FROM assetd.triggers t, LATERAL (
            SELECT ARRAY(SELECT g.id FROM assetd.groups g WHERE (g.flow, g.trigger_id) = (t.flow, t.id)) OFFSET 0
        ) g (ids)
        WHERE flow = ANY ($flows::text[])
    """
    return await db.records(Waiting, sql, flows=flows)


async def last_execution(db: Queries) -> int:
    return int(await db.value("SELECT max(seq) FROM assetd.executions") or 0)


async def cancelled_by_edits(db: Queries, after: int) -> list[Cancelled]:
    sql = """
        SELECT flow, trigger_id, error, (SELECT count(*) FROM assetd.firings WHERE execution_id = e.id) AS events
        FROM assetd.executions e
        WHERE seq > $after AND state = 'CANCELLED' AND error LIKE 'the trigger was edited%' ORDER BY seq
    """
    return await db.records(Cancelled, sql, after=after)
