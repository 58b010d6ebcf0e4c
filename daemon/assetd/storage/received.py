"""The OpenLineage events as they came, which are kept while an exporter relays. The head's lock orders them."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from assetd.storage.lineage import WANTED, Filters
from assetd.storage.queries import Queries, Transaction

LAST = 2**63 - 1


class Place(NamedTuple):
    """Where an event stands among those of a relaying exporter. A lineage event has the `seq` 0."""

    position: int
    seq: int = 0


class NewEvent(NamedTuple):
    after: int
    """The position of the last lineage event before it."""
    digest: UUID
    body: str
    namespace: str
    flow_id: str
    task_id: str
    job: str


class Relayed(NamedTuple):
    """A lineage event or a received one."""

    position: int
    seq: int
    time: datetime
    job: str
    body: str | None
    """None if it is not wanted."""


class Backlog(NamedTuple):
    events: int
    oldest: datetime | None


async def lock_head(tx: Transaction) -> bool:
    """Locks the head, and says whether any exporter relays."""
    return bool(await tx.value("SELECT EXISTS (SELECT FROM assetd.exporters WHERE relays) FROM assetd.head FOR UPDATE"))


async def store(tx: Transaction, events: Sequence[NewEvent], now: datetime) -> None:
    """Adds the events that are no repeat of a stored one."""
    sql = """
        INSERT INTO assetd.received_events (after, digest, body, namespace, flow_id, task_id, job, time)
        VALUES ($after, $digest, $body, $namespace, $flow_id, $task_id, $job, $now) ON CONFLICT (digest) DO NOTHING
    """
    await tx.execute_many(sql, (one._asdict() | {"now": now} for one in events))


async def first_after(db: Queries, moment: datetime) -> int | None:
    """The position of the last lineage event before the first received one at or after a time."""
    sql = "SELECT after FROM assetd.received_events WHERE time >= $moment ORDER BY time, after LIMIT 1"
    position: int | None = await db.value(sql, moment=moment)
    return position


async def place_at(db: Queries, position: int, before: datetime | None = None) -> Place:
    """The place of the last event that came after this lineage event and before the next, and before that time."""
    sql = """
        SELECT seq FROM assetd.received_events
        WHERE after = $position AND time < coalesce($before::timestamptz, 'infinity')
        ORDER BY after DESC, seq DESC LIMIT 1
    """
    return Place(position, await db.value(sql, position=position, before=before) or 0)


async def page(db: Queries, after: Place, up_to: Place, filters: Filters) -> list[Relayed]:
    """The next events of a relaying exporter, as far as 8 MiB go. A summary whose own event is kept is not wanted."""
    sql = f"""
        SELECT position, seq, time, job, CASE WHEN wanted THEN body END AS body FROM (
            SELECT *, sum(octet_length(body)) OVER (ORDER BY position, seq) - octet_length(body) AS bytes_before FROM (
                (
                    SELECT position, 0 AS seq, time, '' AS job, body, received IS NOT TRUE AND {WANTED} AS wanted
                    FROM assetd.lineage_events WHERE position > $position AND position <= $last_position
                    ORDER BY position LIMIT 2000
                ) UNION ALL (
                    SELECT after, seq, time, job, body, {WANTED} FROM assetd.received_events
                    WHERE (after, seq) > ($position, $seq) AND (after, seq) <= ($last_position, $last_seq)
                    ORDER BY after, seq LIMIT 2000
                )
                ORDER BY position, seq LIMIT 2000
            ) both_logs
        ) page
        WHERE bytes_before < 8388608 ORDER BY position, seq
    """
    last = {"last_position": up_to.position, "last_seq": up_to.seq}
    return await db.records(Relayed, sql, **after._asdict(), **last, **filters._asdict())


async def backlog(db: Queries, after: Place) -> Backlog:
    """The events that a relaying exporter has yet to go through."""
    sql = """
        SELECT count(*) AS events, min(time) AS oldest FROM (
            SELECT time FROM assetd.lineage_events WHERE position > $position AND received IS NOT TRUE
            UNION ALL
            SELECT time FROM assetd.received_events WHERE (after, seq) > ($position, $seq)
        ) unsent
    """
    return (await db.records(Backlog, sql, **after._asdict()))[0]


async def delete_sent(db: Queries, after: int, up_to: Place, filters: Filters) -> None:
    """For a shipper's `delete`. A parked event keeps its body in `parked`."""
    sql = f"""
        DELETE FROM assetd.received_events WHERE (after, seq) IN (
            SELECT after, seq FROM assetd.received_events
            WHERE after >= $after AND (after, seq) <= ($position, $seq) AND {WANTED} LIMIT 1000
        ) RETURNING 1
    """
    while await db.fetch(sql, after=after, **up_to._asdict(), **filters._asdict()):
        pass


async def delete_old(db: Queries, before: datetime, up_to: Place) -> int:
    sql = """
        DELETE FROM assetd.received_events WHERE time < $before AND (after, seq) IN (
            SELECT after, seq FROM assetd.received_events WHERE (after, seq) <= ($position, $seq)
            ORDER BY after, seq LIMIT 1000
        ) RETURNING 1
    """
    total = 0
    while count := len(await db.fetch(sql, before=before, **up_to._asdict())):
        total += count
    return total


async def delete_unless_relayed(db: Queries) -> int:
    """Deletes all once no exporter relays. Their runs' summaries then stand for them again."""
    sql = """
        WITH gone AS (
            DELETE FROM assetd.received_events WHERE (after, seq) IN (
                SELECT after, seq FROM assetd.received_events
                WHERE NOT EXISTS (SELECT FROM assetd.exporters WHERE relays) ORDER BY after, seq LIMIT 1000
            ) RETURNING after, seq
        ), summaries AS (
            UPDATE assetd.lineage_events SET received = false
            WHERE received AND position > (SELECT min(after) FROM gone) AND position <= coalesce(
                (SELECT after FROM assetd.received_events WHERE (after, seq) > (SELECT max(after), max(seq) FROM gone)
                    ORDER BY after, seq LIMIT 1),
                (SELECT lineage FROM assetd.head)
            )
        )
        SELECT count(*) FROM gone
    """
    total = 0
    while count := await db.value(sql):
        total += count
    return total
