"""The sources, the turns in which they are polled, and the versions of their objects."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from assetd.storage.queries import Queries, Transaction

KEPT_DAYS = 30
"""How long an object that is gone is remembered, and a source that is in no config."""
_GRACE = "interval '15 seconds'"  # In this time a `catch-up` takes over from a daemon that has died.
_IN_USE = "(configured OR watched_until > now())"
_DELETED_AT_ONCE = 10_000


class Watched(NamedTuple):
    """A source as one process has it in its config."""

    asset_id: str
    url: str
    period: timedelta


class Turn(NamedTuple):
    """The right to poll a source."""

    source: int
    number: int
    started: datetime
    origin: datetime
    """The start of the earliest `catch-up` that waits for it, or else its own."""
    created: datetime
    """When the source was first configured."""
    unlisted: dict[str, list[str]]
    census: int
    is_census: bool
    """Whether it is the day's poll that notes which objects are still there, so that the others can be forgotten."""


class SourceState(NamedTuple):
    asset_id: str
    url: str
    last_poll: datetime | None
    due: datetime
    error: str | None
    is_abandoned: bool
    """A `catch-up` has asked for a poll, and no process that could do it is alive."""


async def configure(db: Queries, sources: Sequence[Watched]) -> None:
    """Adds the new ones of these sources. Any other stays in use only while a daemon still watches it."""
    sql = f"""
        WITH given (asset_id, url, period) AS (SELECT * FROM unnest($ids::text[], $urls::text[], $periods::interval[])),
        marked AS (
            UPDATE assetd.sources SET configured = NOT configured, watched_until = now() WHERE id IN (
                SELECT id FROM assetd.sources WHERE configured <> ((asset_id, url) IN (SELECT asset_id, url FROM given))
                ORDER BY id FOR UPDATE
            )
        )
        INSERT INTO assetd.sources (asset_id, url, period, watched_until)
        SELECT *, now() + {_GRACE} FROM given g
        WHERE NOT EXISTS (SELECT FROM assetd.sources s WHERE (s.asset_id, s.url) = (g.asset_id, g.url))
        ORDER BY asset_id, url ON CONFLICT DO NOTHING
    """
    ids, urls, periods = ([one[field] for one in sources] for field in range(3))
    await db.fetch(sql, ids=ids, urls=urls, periods=periods)


async def request_polls(db: Queries) -> None:
    sql = f"""
        UPDATE assetd.sources
        SET requests = requests || now(), watched_until = greatest(watched_until, now() + {_GRACE})
        WHERE id IN (SELECT id FROM assetd.sources WHERE {_IN_USE} ORDER BY id FOR UPDATE)
    """
    await db.fetch(sql)


async def any_requested(db: Queries, by: datetime) -> bool:
    """Whether a poll that was asked for by that time has yet to end, and still can."""
    sql = "SELECT FROM assetd.sources WHERE $by >= ANY (requests) AND watched_until > now() LIMIT 1"
    return bool(await db.fetch(sql, by=by))


async def watch(db: Queries, source: Watched, lease: timedelta) -> None:
    """Notes that a process which has the source in its config is alive."""
    sql = f"""
        UPDATE assetd.sources SET period = $period, watched_until = now() + $lease + {_GRACE}
        WHERE (asset_id, url) = ($asset_id, $url)
    """
    await db.fetch(sql, **source._asdict(), lease=lease)


async def take_turn(
    db: Queries, source: Watched, *, interval: timedelta | None, lease: timedelta, own: int | None
) -> Turn | None:
    """The next turn, if a poll is due and none is under way but that of the turn `own`.

    With no interval, a poll is due only if one was asked for.
    """
    sql = """
        UPDATE assetd.sources SET turn = turn + 1, leased_until = now() + $lease
        WHERE (asset_id, url) = ($asset_id, $url) AND (leased_until IS NULL OR leased_until < now() OR turn = $own)
            AND (requests <> '{}' OR coalesce(last_poll, '-infinity') + $interval::interval <= now())
        RETURNING id AS source, turn AS number, now() AS started, least(requests[1], now()) AS origin, created,
            unlisted, census, last_census < now() - interval '1 day' AS is_census
    """
    return await db.record(Turn, sql, **source._asdict(), interval=interval, lease=lease, own=own)


async def hold(db: Queries, turn: Turn, lease: timedelta) -> bool:
    """Renews the lease, and says whether the turn is still this one. In a transaction, it stays so until the commit."""
    sql = "UPDATE assetd.sources SET leased_until = now() + $lease WHERE id = $source AND turn = $number RETURNING id"
    return bool(await db.fetch(sql, source=turn.source, number=turn.number, lease=lease))


async def end_turn(db: Queries, turn: Turn, error: str | None, unlisted: Mapping[str, list[str]]) -> bool:
    """Records the end of a poll, and says whether its error is another than that of the poll before."""
    sql = """
        UPDATE assetd.sources s SET turn = s.turn + 1, leased_until = NULL, last_poll = now(), error = $error,
            unlisted = s.unlisted || $unlisted::jsonb,
            requests = ARRAY(SELECT asked FROM unnest(s.requests) asked WHERE asked > $started)
        FROM assetd.sources old WHERE s.id = $source AND s.turn = $number AND old.id = s.id
        RETURNING old.error IS DISTINCT FROM s.error
    """
    return bool(await db.value(sql, **turn._asdict() | {"unlisted": unlisted}, error=error))


async def changed(db: Queries, turn: Turn, names: Sequence[str], versions: Sequence[str]) -> dict[int, bool]:
    """The index of each object whose version is not the stored one, and whether its name is known."""
    sql = """
        SELECT index - 1, stored IS NOT NULL
        FROM unnest($names::text[], $versions::text[]) WITH ORDINALITY listed (name, version, index), LATERAL (
            SELECT (SELECT version FROM assetd.source_objects o WHERE source = $source AND o.name = listed.name)
            OFFSET 0
        ) found (stored)
        WHERE stored IS DISTINCT FROM version
    """
    return {row[0]: row[1] for row in await db.fetch(sql, source=turn.source, names=names, versions=versions)}


async def store_versions(tx: Transaction, turn: Turn, versions: Mapping[str, str]) -> set[str]:
    """Stores the version of each name, and gives the names that had another or none."""
    sql = """
        INSERT INTO assetd.source_objects AS o (source, census, name, version)
        SELECT $source, $census + 1, * FROM unnest($names::text[], $versions::text[])
        ON CONFLICT (source, name) DO UPDATE SET version = excluded.version, census = excluded.census
        WHERE o.version <> excluded.version RETURNING name
    """
    return {*await tx.values(sql, **turn._asdict(), names=[*versions], versions=[*versions.values()])}


async def count_in_census(tx: Transaction, turn: Turn, names: Sequence[str]) -> None:
    """Notes that these objects are still there. Each poll repeats that until one has listed the whole place."""
    sql = """
        UPDATE assetd.source_objects SET census = $census + 1 WHERE census <= $census AND ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM assetd.source_objects o WHERE source = $source AND o.name = listed.name)
            FROM unnest($names::text[]) listed (name)
        ))
    """
    await tx.fetch(sql, **turn._asdict(), names=names)


async def end_census(db: Queries, turn: Turn) -> None:
    """Forgets the objects that none of the last censuses has found. Days without one, as in an outage, do not count."""
    sql = """
        UPDATE assetd.sources SET census = $census + 1, last_census = now() WHERE id = $source AND turn = $number
        RETURNING census
    """
    if census := await db.value(sql, **turn._asdict()):
        await _forget(db, turn.source, census - KEPT_DAYS)


async def delete_removed(db: Queries) -> None:
    """Deletes the sources that no config has named for long, with their objects."""
    # Its name is freed first, so that a source which comes back meanwhile is a new one, not one with half a memory.
    sql = """
        UPDATE assetd.sources SET asset_id = '', url = id
        WHERE NOT configured AND watched_until < now() - make_interval(days => $days) RETURNING id, census
    """
    for row in await db.fetch(sql, days=KEPT_DAYS):
        await _forget(db, row["id"], row["census"] + 2)
        await db.fetch("DELETE FROM assetd.sources WHERE id = $id", id=row["id"])


async def _forget(db: Queries, source: int, before: int) -> None:
    sql = """
        WITH gone AS (
            DELETE FROM assetd.source_objects WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM assetd.source_objects WHERE source = $source AND name > $after AND census < $before
                ORDER BY name LIMIT $limit
            )) RETURNING name
        )
        SELECT max(name) FROM gone
    """
    after = ""
    while after is not None:
        after = await db.value(sql, source=source, after=after, before=before, limit=_DELETED_AT_ONCE)


async def states(db: Queries) -> list[SourceState]:
    sql = f"""
        SELECT asset_id, url, last_poll, coalesce(last_poll, created) + period AS due, error,
            requests <> '{{}}' AND watched_until <= now() AS is_abandoned
        FROM assetd.sources WHERE {_IN_USE} ORDER BY asset_id, url
    """
    return await db.records(SourceState, sql)
