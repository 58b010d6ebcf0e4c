"""SQL of the two logs: asset events and lineage events."""

from assetd.model.events import AssetEvent, Cause
from assetd.storage.connection import Row

HEAD_OF_EVENTS = "SELECT event FROM assetd.head"

COUNT_LINEAGE = "SELECT count(*) FROM assetd.lineage_events WHERE position > $1 AND position <= $2"

HEAD_OF_LINEAGE = "SELECT lineage FROM assetd.head"

# Up to $2 events, and up to the first that passes 2 MiB.
_PAGE = """
SELECT * FROM (
    SELECT *, sum(size) OVER (ORDER BY position) - size AS bytes_before FROM assetd.asset_events
    WHERE position > $1 {} ORDER BY position LIMIT $2
) page
WHERE bytes_before < 2097152 ORDER BY position
"""

AFTER = _PAGE.format("")

OF_ASSET_AFTER = _PAGE.format("AND asset_id = $3")

# The position of the newest event but $1.
LAST_BUT = "SELECT position FROM assetd.asset_events ORDER BY position DESC OFFSET $1 LIMIT 1"

LAST_OF_ASSET_BUT = (
    "SELECT position FROM assetd.asset_events WHERE asset_id = $2 ORDER BY position DESC OFFSET $1 LIMIT 1"
)

# The columns of an event `e` whose asset has only its id and namespace.
BRIEF = """
e.position, e.kind, e.time, e.origin, e.quiet, NULL::json AS chain, NULL::json AS changed,
json_build_object('id', e.asset_id, 'namespace', e.asset -> 'namespace') AS asset
"""

LATEST_OF_ASSET = f"SELECT {BRIEF} FROM assetd.asset_events e WHERE asset_id = $2 ORDER BY position DESC LIMIT $1"

# Newest first, before position $1. A lineage event holds all of its assets, so `run` is only its first keys.
_USAGES = """
SELECT e.position, e.asset_id, e.asset ->> 'namespace' AS namespace, e.output, l.time,
    split_part(substr(l.body, 1, 16384), ',"errorMessage":', 1) || '}}' AS run
FROM assetd.asset_events e JOIN assetd.lineage_events l ON l.position = e.lineage
WHERE e.position < $1 {} ORDER BY e.position DESC LIMIT $2
"""

USAGES = _USAGES.format("")

USAGES_OF_ASSET = _USAGES.format("AND e.asset_id = $3")

# The position just before the first lineage event at or after a time. Time never falls as positions rise.
LINEAGE_BEFORE = """
SELECT coalesce(
    (SELECT position - 1 FROM assetd.lineage_events WHERE time >= $1 ORDER BY time, position LIMIT 1),
    (SELECT lineage FROM assetd.head)
)
"""

# The lineage events in ($1, $2], up to the first that passes 8 MiB. $3 is a namespace with its children.
LINEAGE = """
SELECT position, time, CASE WHEN wanted THEN body END
FROM (
    SELECT position, time, body, sum(octet_length(body)) OVER (ORDER BY position) - octet_length(body) AS bytes_before,
        ($3::text IS NULL OR namespace = $3 OR starts_with(namespace, $3 || '.'))
        AND ($4::text IS NULL OR flow_id = $4) AND ($5::text IS NULL OR task_id = $5) AS wanted
    FROM assetd.lineage_events WHERE position > $1 AND position <= $2
) page
WHERE bytes_before < 8388608 ORDER BY position
"""

NEXT_LINEAGE = "SELECT min(position) FROM assetd.lineage_events WHERE position > $1"

DELETE_LINEAGE = """
WITH deleted AS (
    DELETE FROM assetd.lineage_events
    WHERE position = ANY ($1::bigint[]) AND NOT dropped
        AND position NOT IN (SELECT position FROM assetd.parked WHERE position IS NOT NULL)
    RETURNING 1
)
SELECT count(*) FROM deleted
"""

# The lineage events of the parked items $1, or with null of all.
MARK_DROPPED = """
UPDATE assetd.lineage_events SET dropped = true
WHERE position IN (SELECT position FROM assetd.parked WHERE $1::bigint[] IS NULL OR id = ANY ($1))
"""


def asset_event(row: Row) -> AssetEvent:
    cause = Cause(row["origin"], tuple(row["chain"] or ()))
    return AssetEvent(row["position"], row["kind"], row["time"], row["asset"], cause, row["changed"], row["quiet"])
