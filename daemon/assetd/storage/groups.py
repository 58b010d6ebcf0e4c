"""The groups that wait, and the signals that wake them. `cursor.store_plan` writes the groups."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from assetd.model.events import Cause
from assetd.model.facts import Moment
from assetd.model.groups import Group, GroupKey
from assetd.model.partitions import sort_key
from assetd.model.values import Json
from assetd.storage.connection import Row
from assetd.storage.queries import Queries, Transaction

SIGNALLED = "SELECT * FROM assetd.groups WHERE awaits = s.key AND sort_key BETWEEN s.low AND s.high OFFSET 0"
"""SQL for the groups that a signal `s` wakes."""

PAGE = 500
_MOST_DELIVERED = 1000


class TriggerGroups(NamedTuple):
    """How many groups wait in a trigger."""

    flow: str
    trigger_id: str
    groups: int


def _group(row: Row) -> Group:
    key, cause = GroupKey(row["flow"], row["trigger_id"], row["partition"]), Cause(row["origin"], tuple(row["chain"]))
    same = {name: row[name] for name in ("id", "size", "assets", "backfill", "ready", "is_stuck", "awaits", "due")}
    return Group(key, row["first"], row["last"], cause, within=set(row["within"]), stored=True, **same)


def as_row(group: Group) -> Json:
    same = ("id", "first", "last", "size", "assets", "backfill", "ready", "is_stuck", "awaits", "due")
    own = {"sort_key": "" if group.is_for_table else sort_key(group.key.partition), "within": sorted(group.within)}
    return group.key._asdict() | group.cause._asdict() | own | {name: getattr(group, name) for name in same}


async def to_judge(db: Queries, keys: Collection[GroupKey], at: Moment) -> list[Group]:
    """The groups with these keys, and a page of those that are due or have a signal."""
    sql = f"""
        SELECT g.* FROM unnest($flows::text[], $triggers::text[], $partitions::text[]) w (flow, trigger_id, partition),
            LATERAL (
                SELECT * FROM assetd.groups
                WHERE (flow, trigger_id, partition) = (w.flow, w.trigger_id, w.partition) LIMIT 1
            ) g
        UNION ALL
        (SELECT * FROM assetd.groups WHERE due <= $time ORDER BY due LIMIT {PAGE})
        UNION ALL
        (SELECT g.* FROM (SELECT * FROM assetd.signals WHERE position <= $position ORDER BY position LIMIT 100) s,
            LATERAL ({SIGNALLED}) g LIMIT {PAGE})
    """
    flows, triggers, partitions = zip(*keys, strict=True) if keys else ((), (), ())
    rows = await db.fetch(sql, flows=flows, triggers=triggers, partitions=partitions, **at._asdict())
    return [*map(_group, {row["id"]: row for row in rows}.values())]


async def by_id(db: Queries, ids: Collection[str]) -> list[Group]:
    return [*map(_group, await db.fetch("SELECT * FROM assetd.groups WHERE id = ANY ($ids::text[])", ids=ids))]


async def page(db: Queries, flow: str, trigger_id: str, *, limit: int) -> list[Group]:
    """The first groups of a trigger, in the order of their partitions."""
    sql = "SELECT * FROM assetd.groups WHERE (flow, trigger_id) = ($flow, $trigger_id) ORDER BY partition LIMIT $limit"
    return [*map(_group, await db.fetch(sql, flow=flow, trigger_id=trigger_id, limit=limit))]


async def following(db: Queries, flows: Sequence[str], after: GroupKey, limit: int) -> list[Group]:
    """The next groups of these flows, by flow, trigger and partition."""
    sql = """
        SELECT g.* FROM unnest($flows::text[]) w (flow), LATERAL (
            SELECT * FROM assetd.groups WHERE flow = w.flow AND (trigger_id, partition) > (
                CASE WHEN w.flow = $flow THEN $trigger_id ELSE '' END, $partition
            )
            ORDER BY trigger_id, partition LIMIT $limit
        ) g
        LIMIT $limit
    """
    flows = sorted(flow for flow in flows if flow >= after.flow)
    return [*map(_group, await db.fetch(sql, flows=flows, limit=limit, **after._asdict()))]


async def of_partitions(db: Queries, flow: str, trigger_id: str, partitions: Collection[str]) -> list[Group]:
    sql = """
        SELECT * FROM assetd.groups
        WHERE (flow, trigger_id) = ($flow, $trigger_id) AND partition = ANY ($partitions::text[]) ORDER BY partition
    """
    return [*map(_group, await db.fetch(sql, flow=flow, trigger_id=trigger_id, partitions=partitions))]


async def of_backfills(db: Queries, flow: str) -> list[Group]:
    sql = "SELECT * FROM assetd.groups WHERE flow = $flow AND backfill IS NOT NULL"
    return [*map(_group, await db.fetch(sql, flow=flow))]


async def counts(db: Queries) -> list[TriggerGroups]:
    sql = "SELECT flow, trigger_id, count(*) AS groups FROM assetd.groups GROUP BY 1, 2 ORDER BY 1, 2"
    return await db.records(TriggerGroups, sql)


async def delete_with_firings(tx: Transaction, ids: Collection[str]) -> None:
    sql = """
        WITH firings AS (DELETE FROM assetd.firings WHERE execution_id = ANY ($ids::text[]))
        DELETE FROM assetd.groups WHERE id = ANY ($ids)
    """
    await tx.fetch(sql, ids=ids)


async def deliver_signals(db: Queries, turn: int) -> bool:
    """Makes the groups due for which there is a signal up to the cursor, and says whether more is to do at once.

    It takes a turn. So it sees every group that was stored before, and a plan that was made before is made again.
    """
    sql = f"""
        WITH moved AS (
            UPDATE assetd.cursor SET turn = turn + 1 WHERE turn = $turn RETURNING position
        ), delivered AS (
            DELETE FROM assetd.signals WHERE id = ANY (ARRAY(
                SELECT id FROM assetd.signals WHERE position <= (TABLE moved) ORDER BY position LIMIT {_MOST_DELIVERED}
            ))
            RETURNING key, low, high
        ), woken AS (
            UPDATE assetd.groups SET due = 'epoch' WHERE id = ANY (ARRAY(
                SELECT g.id FROM (SELECT DISTINCT * FROM delivered) s, LATERAL ({SIGNALLED}) g
                WHERE g.due IS DISTINCT FROM 'epoch'
            ))
            RETURNING 1
        )
        SELECT NOT EXISTS (TABLE moved) OR EXISTS (TABLE woken) OR count(*) = {_MOST_DELIVERED} FROM delivered
    """
    return bool(await db.value(sql, turn=turn))


async def wake_those_behind_work(tx: Transaction) -> None:
    """Makes the groups due that wait for other work, since a deploy may have dropped that or changed the graph."""
    await tx.fetch("UPDATE assetd.groups SET due = 'epoch' WHERE NOT is_stuck AND awaits IS NOT NULL")
