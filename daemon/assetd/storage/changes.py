"""Stores what one transaction changes in the catalog: assets, events, lineage, links, jobs and receipts."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, zip_longest
from typing import Any, NamedTuple
from uuid import UUID

from assetd.model.assets import Asset, StoredAsset
from assetd.model.batches import batches
from assetd.model.events import AssetEvent
from assetd.model.limits import MIB
from assetd.model.links import Job, JobNews, Link
from assetd.model.partitions import Span
from assetd.model.values import Json, dumps
from assetd.storage import copying
from assetd.storage.head import Head
from assetd.storage.queries import Queries, Transaction

_ROWS_PER_STATEMENT = 200
_EVENTS_PER_COPY = 4000
"""A statement that waits for its client for seconds is taken for that of a frozen daemon."""
_LARGE_CHANGE = 4 * MIB
WORTH_COPYING = 100
"""COPY takes round trips of its own, which this many rows pay for."""


class Changes(NamedTuple):
    head: Head
    """The head after these changes."""
    deleted: Mapping[str, str | None]
    """The ids of the deleted assets, each with its namespace."""
    assets: Sequence[StoredAsset]
    events: Sequence[AssetEvent]
    lineage: list[Json]
    """Emptied if it is long, to free its memory early."""
    received: Mapping[int, bool]
    """For the position of each lineage event that sums up an OpenLineage run: whether its own event is kept."""
    links: Sequence[Link]
    jobs: Mapping[Job, JobNews]
    fresh_since: datetime
    """A link or a job that was seen since then is not written again only to say that it was seen."""
    receipts: Sequence[UUID]
    signals: Mapping[tuple[str, Span], int]
    """What waiting groups may await, each with the position at which it has changed."""
    size: int
    """The bytes of the events' assets."""
    json: Callable[[Asset], str]
    """Encodes an asset. One is stored several times, so the caller may have a cache."""


async def store(tx: Transaction, changes: Changes) -> None:
    """Stores the changes, and moves the head. The transaction must hold the head's lock."""
    if changes.deleted:
        sql = """
            WITH links AS (DELETE FROM assetd.links WHERE asset_id = ANY ($ids::text[]) AND NOT declared),
            rewrites AS (DELETE FROM assetd.rewrites WHERE asset_id = ANY ($ids)),
            names AS (
                UPDATE assetd.names SET orphaned = $now, orphaned_in = gone.namespace
                FROM unnest($ids, $namespaces::text[]) gone (id, namespace) WHERE asset_id = gone.id
            ),
            shared AS (DELETE FROM assetd.shared_names WHERE asset_id = ANY ($ids)),
            partitions AS (DELETE FROM assetd.partitions WHERE asset_id = ANY ($ids)),
            results AS (DELETE FROM assetd.results WHERE asset_id = ANY ($ids) AND until IS NULL),
            deferred AS (DELETE FROM assetd.deferred_checks WHERE asset_id = ANY ($ids))
            DELETE FROM assetd.assets WHERE id = ANY ($ids)
        """
        await tx.fetch(sql, ids=[*changes.deleted], namespaces=[*changes.deleted.values()], now=changes.head.now)
    is_large = changes.size > _LARGE_CHANGE
    if len(changes.events) >= WORTH_COPYING:
        for events in batches(changes.events, _EVENTS_PER_COPY):
            await copying.events(tx, events, changes.head.now, changes.json)
        changes = changes._replace(events=())
    if is_large or len(changes.lineage) >= WORTH_COPYING:
        await copying.lineage(tx, changes.lineage, changes.received, is_large=is_large)
        changes.lineage.clear()
    await tx.execute_many(_WRITE, _arguments(changes))


def is_one_statement(changes: Changes) -> bool:
    """Whether the changes will do for `store_unless_overtaken`."""
    return not changes.deleted and max(map(len, _tables(changes))) <= _ROWS_PER_STATEMENT


async def store_unless_overtaken(db: Queries, changes: Changes, last_change: datetime) -> bool:
    """Stores changes that were made without the head's lock, and says whether it did.

    It does nothing if another writer holds the lock, or has moved the head's time on from `last_change`. Nor does
    it store changes that were dated seconds ago: a trigger may have found since then that nothing had happened.
    """
    [arguments] = _arguments(changes)
    return bool(await db.fetch(_WRITE, **arguments | {"last_change": last_change}))


# One statement for all these tables, because each round trip is made under the lock that every writer waits for.
# Every change makes the head's time later, so a time that has not moved proves that the catalog is as it was read.
# Nothing is written unless `head` has a row. `last_change` is null for a caller that holds the lock.
# A link is sought with >=, since for = a plan that was made while there were none may read its whole bundle.
_WRITE = """
WITH head AS (
    UPDATE assetd.head SET event = $last_event, lineage = $last_lineage, time = $now
    WHERE one AND (
        $last_change::timestamptz IS NULL
        OR $now::timestamptz > clock_timestamp() - interval '5 seconds'
            AND (SELECT true FROM assetd.head WHERE one AND time = $last_change FOR UPDATE SKIP LOCKED)
    )
    RETURNING one
), assets AS (
    INSERT INTO assetd.assets (id, namespace, type, updated, body, failed, lock_owner, lock_until, lock_ttl, writes)
    SELECT id, namespace, type, updated::timestamptz, body::json, failed, lock_owner, lock_until, lock_ttl, writes::json
    FROM unnest(
        $asset_id::text::text[], $asset_namespace::text::text[], $asset_type::text[], $asset_updated::text::text[],
        $asset_body::text[], $asset_failed::text::timestamptz[], $lock_owner::text[], $lock_until::text::timestamptz[],
        $lock_ttl::interval[], $asset_writes::text::text[]
    ) AS new (id, namespace, type, updated, body, failed, lock_owner, lock_until, lock_ttl, writes)
    WHERE (TABLE head)
    ON CONFLICT (id) DO UPDATE SET
        namespace = excluded.namespace, type = excluded.type, updated = excluded.updated, body = excluded.body,
        failed = excluded.failed, lock_owner = excluded.lock_owner, lock_until = excluded.lock_until,
        lock_ttl = excluded.lock_ttl, writes = excluded.writes
), events AS (
    INSERT INTO assetd.asset_events
        (position, kind, time, asset_id, asset, origin, chain, changed, quiet, lineage, output, details, run)
    SELECT position, kind, $now, asset_id, asset::json, coalesce(origin, $now), chain::json, changed::json, quiet,
        lineage, output, details::json, run::json
    FROM unnest(
        $event_position::text::bigint[], $event_kind::text::text[], $event_asset_id::text::text[], $event_asset::text[],
        $event_origin::text::timestamptz[], $event_chain::text::text[], $event_changed::text::text[],
        $event_quiet::text::boolean[], $event_lineage::text::bigint[], $event_output::text::boolean[],
        $event_details::text::text[], $event_run::text::text[]
    ) AS new (position, kind, asset_id, asset, origin, chain, changed, quiet, lineage, output, details, run)
    WHERE (TABLE head)
), lineage AS (
    INSERT INTO assetd.lineage_events (time, position, namespace, flow_id, task_id, body, received)
    SELECT $now, * FROM unnest(
        $lineage_position::text::bigint[], $lineage_namespace::text::text[], $lineage_flow_id::text[],
        $lineage_task_id::text[], $lineage_body::text[], $lineage_received::text::boolean[]
    )
    WHERE (TABLE head)
), links AS (
    INSERT INTO assetd.links AS kept (seen, asset_id, output, bundle, namespace, flow_id, task_id, revision, ran)
    SELECT $now, * FROM unnest(
        $link_asset_id::text::text[], $link_output::text::boolean[], $link_bundle::text::uuid[],
        $link_namespace::text::text[], $link_flow_id::text[], $link_task_id::text[], $link_revision::text::integer[],
        $link_ran::text::timestamptz[]
    ) AS new (asset_id, output, bundle, namespace, flow_id, task_id, revision, ran)
    WHERE (TABLE head) AND (
        SELECT (output, bundle, task_id) = (new.output, new.bundle, new.task_id)
            AND new.ran IS NULL AND seen >= $fresh_since AND revision >= new.revision
        FROM assetd.links
        WHERE asset_id = new.asset_id AND (output, bundle, task_id) >= (new.output, new.bundle, new.task_id)
        ORDER BY output, bundle, task_id LIMIT 1
    ) IS NOT TRUE
    ON CONFLICT (asset_id, output, bundle, task_id) DO UPDATE SET
        seen = excluded.seen, revision = greatest(kept.revision, excluded.revision),
        ran = greatest(kept.ran, excluded.ran)
), jobs AS (
    INSERT INTO assetd.jobs AS kept (flow, namespace, flow_id, task_id, revision, outputs, failure, seen)
    SELECT assetd.flow_hash(namespace, flow_id), namespace, flow_id, task_id, revision, outputs, failure, $now
    FROM unnest(
        $job_namespace::text::text[], $job_flow_id::text[], $job_task_id::text[], $job_revision::text::integer[],
        $job_outputs::text::text[], $job_failure::text::text[]
    ) AS new (namespace, flow_id, task_id, revision, outputs, failure)
    WHERE (TABLE head) AND (
        SELECT seen >= $fresh_since AND (new.revision IS NULL OR revision = new.revision)
            AND (new.outputs IS NULL OR outputs = new.outputs) AND (new.failure IS NULL OR failure = new.failure)
        FROM assetd.jobs WHERE flow = assetd.flow_hash(new.namespace, new.flow_id) AND task_id = new.task_id
    ) IS NOT TRUE
    ON CONFLICT (flow, task_id) DO UPDATE SET
        seen = excluded.seen, revision = coalesce(excluded.revision, kept.revision),
        outputs = coalesce(excluded.outputs, kept.outputs), failure = coalesce(excluded.failure, kept.failure)
), signals AS (
    INSERT INTO assetd.signals (key, low, high, position)
    SELECT * FROM unnest(
        $signal_key::text::text[], $signal_low::text[], $signal_high::text[], $signal_position::text::bigint[]
    ) AS new (key, low, high, position)
    WHERE (TABLE head) AND (
        EXISTS (SELECT FROM assetd.triggers WHERE watches)
        OR (SELECT true FROM assetd.groups WHERE awaits = new.key LIMIT 1)
    )
), receipts AS (
    INSERT INTO assetd.receipts (fingerprint, time) SELECT unnest($receipts::text::uuid[]), $now WHERE (TABLE head)
)
TABLE head
"""


def _tables(changes: Changes) -> list[Collection[Any]]:
    first = [changes.assets, changes.events, changes.lineage, changes.links]
    return [*first, changes.receipts, changes.jobs, changes.signals]


def _arguments(changes: Changes) -> Iterator[dict[str, Any]]:
    """The arguments of _WRITE, for a few hundred rows of each table at a time, and at least once."""
    head, json = changes.head, changes.json
    pieces = zip_longest(*(batches(rows, _ROWS_PER_STATEMENT) for rows in _tables(changes)), fillvalue=())
    for assets, events, lineage, links, receipts, jobs, signals in chain([next(pieces, ((),) * 7)], pieces):
        news = [changes.jobs[job] for job in jobs]
        yield {
            "now": head.now,
            "last_change": None,
            "fresh_since": changes.fresh_since,
            "last_event": head.event,
            "last_lineage": head.lineage,
            "asset_id": _literal([one.asset["id"] for one in assets]),
            "asset_namespace": _literal([one.asset["namespace"] for one in assets]),
            "asset_type": [one.asset["type"] for one in assets],
            "asset_updated": _literal([one.asset["updated"] for one in assets]),
            "asset_body": [json(one.asset) for one in assets],
            "asset_failed": _literal([one.failed for one in assets]),
            "asset_writes": _literal([one.writes and dumps([*one.writes]) for one in assets]),
            "lock_owner": [one.lock and one.lock.owner for one in assets],
            "lock_until": _literal([one.lock and one.lock.until for one in assets]),
            "lock_ttl": [one.lock and one.lock.ttl for one in assets],
            "event_position": _literal([event.position for event in events]),
            "event_kind": _literal([event.kind for event in events]),
            "event_asset_id": _literal([event.asset["id"] for event in events]),
            "event_asset": [json(event.asset) for event in events],
            "event_origin": _literal(
                [None if event.cause.origin is head.now else event.cause.origin for event in events]
            ),
            "event_chain": _literal([dumps(event.cause.chain) if event.cause.chain else None for event in events]),
            "event_changed": _literal([dumps(event.changed) if event.changed else None for event in events]),
            "event_quiet": _literal([event.quiet for event in events]),
            "event_lineage": _literal([event.lineage for event in events]),
            "event_output": _literal([event.output for event in events]),
            "event_details": _literal([copying.details(event) for event in events]),
            "event_run": _literal(_runs(events)),
            "lineage_position": _literal([event["position"] for event in lineage]),
            "lineage_namespace": _literal([event["namespace"] for event in lineage]),
            "lineage_flow_id": [event["flowId"] for event in lineage],
            "lineage_task_id": [event["taskId"] for event in lineage],
            "lineage_body": [dumps(event) for event in lineage],
            "lineage_received": _literal([changes.received.get(event["position"]) for event in lineage]),
            "link_asset_id": _literal([link.asset_id for link in links]),
            "link_output": _literal([link.output for link in links]),
            "link_bundle": _literal([link.bundle for link in links]),
            "link_namespace": _literal([link.job.namespace for link in links]),
            "link_flow_id": [link.job.flow_id for link in links],
            "link_task_id": [link.job.task_id for link in links],
            "link_revision": _literal([link.revision for link in links]),
            "link_ran": _literal([link.ran for link in links]),
            "job_namespace": _literal([job.namespace for job in jobs]),
            "job_flow_id": [job.flow_id for job in jobs],
            "job_task_id": [job.task_id for job in jobs],
            "job_revision": _literal([one.revision for one in news]),
            "job_outputs": _literal([one.outputs and dumps(one.outputs) for one in news]),
            "job_failure": _literal([None if one.failure is None else dumps(one.failure) for one in news]),
            "signal_key": _literal([key for key, _ in signals]),
            "signal_low": [low for _, (low, _) in signals],
            "signal_high": [high for _, (_, high) in signals],
            "signal_position": _literal([changes.signals[one] for one in signals]),
            "receipts": _literal([*receipts]),
        }


def _literal(values: list[Any]) -> str:
    """An array as text, for values that hold no control character. The driver takes far longer over each item.

    One that holds only nulls is left empty, since `unnest` fills it up.
    """
    return "{}" if values.count(None) == len(values) else f"{{{dumps(values)[1:-1]}}}"


def _runs(events: Sequence[AssetEvent]) -> list[str | None]:
    """The run of each event as JSON. The events of one run follow each other, and share its text."""
    texts: list[str | None] = []
    run, text = None, None
    for event in events:
        if event.run is not run:
            run, text = event.run, dumps(event.run.stored()) if event.run else None
        texts.append(text)
    return texts
