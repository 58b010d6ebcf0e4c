"""The exporters of the loaded flows, their offsets in the KV store, and the leases on those."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from assetd.model.values import Json
from assetd.storage.queries import Queries, Transaction
from assetd.storage.received import Place


class Offset(NamedTuple):
    """Where an exporter's offset is kept: under its id, in the map that a KV key holds.

    The entry is {position, date, sent}, and `received` for the `seq` of a relaying exporter's place.
    `sent` is {after, upTo, filters}: the unbroken range that the exporter really went through with one set of filters,
    less what `delete` has dealt with. Only a commit writes it, so no reset, edit of the key or change of the filters
    makes a skipped event look delivered.
    `intent` is what an exporter is about to deliver. It is here, and not with the note, so that it ends with a reset.
    """

    namespace: str
    key: str
    exporter: str

    @property
    def name(self) -> str:
        return "/".join(self)


class ConfiguredExporter(NamedTuple):
    flow: str
    task_id: str
    offset: Offset
    lookback: timedelta
    relays: bool


class Lease(NamedTuple):
    """One run's hold on an exporter."""

    token: UUID
    since: datetime
    note: Json | None


async def replace(tx: Transaction, flows: Sequence[str], exporters: Sequence[ConfiguredExporter]) -> None:
    """Replaces the exporters of these flows."""
    sql = """
        WITH gone AS (DELETE FROM assetd.exporters WHERE flow = ANY ($flows::text[]))
        INSERT INTO assetd.exporters (flow, task_id, id, namespace, offset_key, lookback, relays)
        SELECT * FROM unnest(
            $flow::text[], $task_id::text[], $id::text[], $namespace::text[], $offset_key::text[],
            $lookback::interval[], $relays::boolean[]
        )
    """
    await tx.fetch(
        sql,
        flows=flows,
        flow=[one.flow for one in exporters],
        task_id=[one.task_id for one in exporters],
        id=[one.offset.exporter for one in exporters],
        namespace=[one.offset.namespace for one in exporters],
        offset_key=[one.offset.key for one in exporters],
        lookback=[one.lookback for one in exporters],
        relays=[one.relays for one in exporters],
    )


async def configured(db: Queries) -> list[tuple[ConfiguredExporter, Any]]:
    """Each exporter, with the value of its KV key."""
    sql = """
        SELECT flow, task_id, x.namespace, offset_key, id, lookback, relays, kv.value
        FROM assetd.exporters x LEFT JOIN assetd.kv ON (kv.namespace, kv.key) = (x.namespace, x.offset_key)
        ORDER BY flow, task_id, id
    """
    return [
        (ConfiguredExporter(flow, task_id, Offset(*offset), lookback, relays), value)
        for flow, task_id, *offset, lookback, relays, value in await db.fetch(sql)
    ]


async def add_missing_offsets(db: Queries, namespace: str, key: str, entries: dict[str, Json]) -> None:
    sql = """
        INSERT INTO assetd.kv (namespace, key, value) VALUES ($namespace, $key, $entries)
        ON CONFLICT (namespace, key) DO UPDATE SET value = excluded.value || kv.value
        WHERE jsonb_typeof(kv.value) = 'object' AND excluded.value || kv.value <> kv.value
    """
    await db.fetch(sql, namespace=namespace, key=key, entries=entries)


async def set_offset(db: Queries, offset: Offset, entry: Json) -> None:
    sql = """
        INSERT INTO assetd.kv (namespace, key, value) VALUES ($namespace, $key, $entries)
        ON CONFLICT (namespace, key) DO UPDATE SET
            updated = now(),
            value = CASE jsonb_typeof(kv.value) WHEN 'object' THEN kv.value || excluded.value ELSE excluded.value END
    """
    await db.fetch(sql, namespace=offset.namespace, key=offset.key, entries={offset.exporter: entry})


async def move_offset(db: Queries, offset: Offset, *, old: int, new: Place, sent: Json, intent: Json | None) -> bool:
    """Moves an offset if it still stands at `old`, and says whether it did."""
    sql = """
        UPDATE assetd.kv SET updated = now(), value = jsonb_set(
            value,
            ARRAY[$exporter],
            ((value -> $exporter::text) - 'intent') || $intent::jsonb || jsonb_strip_nulls(jsonb_build_object(
                'position', $new::bigint,
                'received', nullif($seq::bigint, 0),
                'sent', $sent::jsonb,
                'date', to_char(coalesce(
                    (SELECT time FROM assetd.received_events WHERE (after, seq) = ($new, $seq)),
                    (SELECT time FROM assetd.lineage_events
                        WHERE position <= $new AND position > $old ORDER BY position DESC LIMIT 1)
                ) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')
            ))
        )
        WHERE namespace = $namespace AND key = $key AND value -> $exporter::text -> 'position' = to_jsonb($old::bigint)
        RETURNING true
    """
    given = {"new": new.position, "seq": new.seq, "sent": sent, "intent": {"intent": intent} if intent else {}}
    return bool(await db.fetch(sql, **offset._asdict(), old=old, **given))


async def mark_deleted(db: Queries, offset: Offset, up_to: int) -> None:
    """Notes that `delete` has dealt with what the exporter sent up to a position."""
    sql = """
        UPDATE assetd.kv SET value = jsonb_set(value, ARRAY[$exporter, 'sent', 'after'], to_jsonb($up_to::bigint))
        WHERE namespace = $namespace AND key = $key
            AND value -> $exporter::text -> 'sent' -> 'after' < to_jsonb($up_to::bigint)
            AND value -> $exporter::text -> 'sent' -> 'upTo' >= to_jsonb($up_to::bigint)
    """
    await db.fetch(sql, **offset._asdict(), up_to=up_to)


async def acquire_lease(db: Queries, offset: Offset, token: UUID, ttl: timedelta) -> Lease | None:
    """The lease on an exporter, or None while another run has it."""
    sql = """
        INSERT INTO assetd.exporter_leases AS held (name, lease, until) VALUES ($name, $token, now() + $ttl)
        ON CONFLICT (name) DO UPDATE SET lease = excluded.lease, until = excluded.until
            WHERE held.until <= now() OR held.lease = $token
        RETURNING lease AS token, clock_timestamp() AS since, note
    """
    return await db.record(Lease, sql, name=offset.name, token=token, ttl=ttl)


async def renew_lease(db: Queries, offset: Offset, lease: Lease, ttl: timedelta) -> bool:
    """Renews the lease, and says whether it was still the caller's."""
    sql = "UPDATE assetd.exporter_leases SET until = now() + $ttl WHERE name = $name AND lease = $token RETURNING true"
    return bool(await db.fetch(sql, name=offset.name, token=lease.token, ttl=ttl))


async def release_lease(db: Queries, offset: Offset, lease: Lease) -> None:
    sql = "UPDATE assetd.exporter_leases SET until = now(), lease = NULL WHERE name = $name AND lease = $token"
    await db.fetch(sql, name=offset.name, token=lease.token)


async def store_note(db: Queries, offset: Offset, lease: Lease, note: Json | None) -> bool:
    """Stores the exporter's note, and says whether the lease was still the caller's."""
    sql = "UPDATE assetd.exporter_leases SET note = $note WHERE name = $name AND lease = $token RETURNING true"
    return bool(await db.fetch(sql, name=offset.name, token=lease.token, note=note))
