"""Stores what one transaction changes in the catalog: assets, events, lineage, links and receipts."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple
from uuid import UUID

import anyio
import orjson

from assetd.model.assets import Asset, Link, StoredAsset
from assetd.model.batches import batches
from assetd.model.events import AssetEvent
from assetd.model.limits import MIB
from assetd.model.values import Json, dumps
from assetd.storage.head import Head
from assetd.storage.queries import Queries, Transaction

_ROWS_PER_STATEMENT = 200
_LARGE_CHANGE = 4 * MIB
_COPY_ESCAPES = str.maketrans({"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"})


class Changes(NamedTuple):
    head: Head
    """The head after these changes."""
    deleted: Collection[str]
    assets: Iterable[StoredAsset]
    events: Sequence[AssetEvent]
    lineage: list[Json]
    """Emptied if it is large, to free its memory early."""
    links: Iterable[Link]
    receipts: Sequence[UUID]
    size: int
    """The bytes of the events' assets."""
    json: Callable[[Asset], str]
    """Encodes an asset. One is stored several times, so the caller may have a cache."""


async def known_receipts(db: Queries, fingerprints: Sequence[UUID]) -> set[UUID]:
    """Those of these reports that have been applied."""
    sql = "SELECT fingerprint FROM assetd.receipts WHERE fingerprint = ANY ($fingerprints::uuid[])"
    return set(await db.values(sql, fingerprints=fingerprints)) if fingerprints else set()


async def store(tx: Transaction, changes: Changes) -> None:
    """Stores the changes, and moves the head. The transaction must hold the head's lock."""
    if changes.deleted:
        sql = """
            WITH unlinked AS (DELETE FROM assetd.links WHERE asset_id = ANY ($ids::text[]))
            DELETE FROM assetd.assets WHERE id = ANY ($ids::text[])
        """
        await tx.fetch(sql, ids=changes.deleted)
    if changes.size > _LARGE_CHANGE:
        columns = ("position", "time", "namespace", "flow_id", "task_id", "body")
        await tx.copy("lineage_events", columns, _as_copy_text(changes.lineage))
        changes.lineage.clear()
    await tx.execute_many(_WRITE, _arguments(changes))


# One statement for all six tables, because each round trip is made under the lock that every writer waits for.
_WRITE = """
WITH assets AS (
    INSERT INTO assetd.assets (id, namespace, type, updated, body, failed, lock_owner, lock_until, lock_ttl)
    SELECT id, namespace, type, updated::timestamptz, body::json, failed, lock_owner, lock_until, lock_ttl
    FROM unnest(
        $asset_id::text[], $asset_namespace::text[], $asset_type::text[], $asset_updated::text[], $asset_body::text[],
        $asset_failed::timestamptz[], $lock_owner::text[], $lock_until::timestamptz[], $lock_ttl::interval[]
    ) AS new (id, namespace, type, updated, body, failed, lock_owner, lock_until, lock_ttl)
    ON CONFLICT (id) DO UPDATE SET
        namespace = excluded.namespace, type = excluded.type, updated = excluded.updated, body = excluded.body,
        failed = excluded.failed, lock_owner = excluded.lock_owner, lock_until = excluded.lock_until,
        lock_ttl = excluded.lock_ttl
), events AS (
    INSERT INTO assetd.asset_events
        (position, kind, time, asset_id, asset, origin, chain, changed, quiet, lineage, output)
    SELECT position, kind, $now, asset_id, asset::json, coalesce(origin, $now), chain::json, changed::json, quiet,
        lineage, output
    FROM unnest(
        $event_position::bigint[], $event_kind::text[], $event_asset_id::text[], $event_asset::text[],
        $event_origin::timestamptz[], $event_chain::text[], $event_changed::text[], $event_quiet::boolean[],
        $event_lineage::bigint[], $event_output::boolean[]
    ) AS new (position, kind, asset_id, asset, origin, chain, changed, quiet, lineage, output)
), lineage AS (
    INSERT INTO assetd.lineage_events (time, position, namespace, flow_id, task_id, body)
    SELECT $now, * FROM unnest(
        $lineage_position::bigint[], $lineage_namespace::text[], $lineage_flow_id::text[], $lineage_task_id::text[],
        $lineage_body::text[]
    )
), links AS (
    INSERT INTO assetd.links (asset_id, output, bundle, namespace, flow_id)
    SELECT * FROM unnest(
        $link_asset_id::text[], $link_output::boolean[], $link_bundle::uuid[], $link_namespace::text[],
        $link_flow_id::text[]
    )
    ON CONFLICT DO NOTHING
), receipts AS (
    INSERT INTO assetd.receipts (fingerprint, time) SELECT unnest($receipts::uuid[]), $now
)
UPDATE assetd.head SET event = $last_event, lineage = $last_lineage, time = $now
"""


def _arguments(changes: Changes) -> Iterator[dict[str, Any]]:
    """The arguments of _WRITE, for a few hundred rows of each table at a time."""
    head, json = changes.head, changes.json
    tables: list[Iterable[Any]] = [changes.assets, changes.events, changes.lineage, changes.links, changes.receipts]
    pieces = zip_longest(*(batches(rows, _ROWS_PER_STATEMENT) for rows in tables), fillvalue=())
    for assets, events, lineage, links, receipts in pieces:
        yield {
            "now": head.now,
            "last_event": head.event,
            "last_lineage": head.lineage,
            "asset_id": [one.asset["id"] for one in assets],
            "asset_namespace": [one.asset["namespace"] for one in assets],
            "asset_type": [one.asset["type"] for one in assets],
            "asset_updated": [one.asset["updated"] for one in assets],
            "asset_body": [json(one.asset) for one in assets],
            "asset_failed": [one.failed for one in assets],
            "lock_owner": [one.lock and one.lock.owner for one in assets],
            "lock_until": [one.lock and one.lock.until for one in assets],
            "lock_ttl": [one.lock and one.lock.ttl for one in assets],
            "event_position": [event.position for event in events],
            "event_kind": [event.kind for event in events],
            "event_asset_id": [event.asset["id"] for event in events],
            "event_asset": [json(event.asset) for event in events],
            "event_origin": [None if event.cause.origin is head.now else event.cause.origin for event in events],
            "event_chain": [dumps(event.cause.chain) if event.cause.chain else None for event in events],
            "event_changed": [dumps(event.changed) if event.changed else None for event in events],
            "event_quiet": [event.quiet for event in events],
            "event_lineage": [event.lineage for event in events],
            "event_output": [event.output for event in events],
            "lineage_position": [event["position"] for event in lineage],
            "lineage_namespace": [event["namespace"] for event in lineage],
            "lineage_flow_id": [event["flowId"] for event in lineage],
            "lineage_task_id": [event["taskId"] for event in lineage],
            "lineage_body": [dumps(event) for event in lineage],
            "link_asset_id": [link.asset_id for link in links],
            "link_output": [link.output for link in links],
            "link_bundle": [link.bundle for link in links],
            "link_namespace": [link.namespace for link in links],
            "link_flow_id": [link.flow_id for link in links],
            "receipts": receipts,
        }


async def _as_copy_text(lineage: Sequence[Json]) -> AsyncIterator[bytes]:
    """The lineage events as COPY reads them. As an argument, one of many MiB would be in memory four times."""
    text = bytearray()
    for event in lineage:
        for name in ("position", "timestamp", "namespace", "flowId", "taskId"):
            text += str(event[name]).translate(_COPY_ESCAPES).encode() + b"\t"
        for part in _json_parts(event):
            text += part.replace(b"\\", b"\\\\")
            if len(text) > MIB // 4:
                yield bytes(text)
                text.clear()
                await anyio.lowlevel.checkpoint()
        text += b"\n"
    yield bytes(text)


def _json_parts(event: Json) -> Iterator[bytes]:
    for index, (key, value) in enumerate(event.items()):
        yield b"%s%s:" % (b"," if index else b"{", orjson.dumps(key))
        if isinstance(value, list) and value:
            yield from (b"%s%s" % (b"," if n else b"[", orjson.dumps(item)) for n, item in enumerate(value))
            yield b"]"
        else:
            yield dumps(value).encode()
    yield b"}"
