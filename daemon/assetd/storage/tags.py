"""The indexes that find assets and usages by their fields. The migration 0010 explains their tables.

A tag is a short text, such as `metadata.owner=data`. Whatever passes a condition has one of the tags that the condition
asks for. The reverse need not hold, so what the tags find is judged afterwards.

A GIN index never gives up a key, even when its last row is gone. So a tag of a field whose values keep changing, as
metadata and the ids of runs do, is stored as three pieces of its hash, of which there are only 4,096.
"""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import islice
from typing import Any

from assetd.model.assets import Asset
from assetd.model.filters import AssetSearch, Condition
from assetd.model.values import as_text
from assetd.storage.conditions import wanted_texts
from assetd.storage.events import BLOCK, RUN_FIELDS, RUN_OF_LINEAGE
from assetd.storage.queries import Queries, Transaction

FEW = 2000
"""If more assets than this may match, reading the table in order finds them soon enough."""
_MOST_UNNOTED = 5000
"""If the indexer is more events behind than this, a search does without the index."""
_NOTED_AT_ONCE = 20_000
_BLOCKS_AT_ONCE = 50
_LONGEST_TAG, _MOST_TAGS = 200, 500
_MOST_CHOICES, _MOST_ASKED = 10, 100
"""A tsquery takes 1 MB. So it has only this many of the conditions, and only those with up to this many values."""
_TOO_MANY = "+"
"""The only tag of an asset that would have more than the most. Every search reads it."""
_OWN_FIELDS = ("id", "namespace", "type")
_HASHED = ("metadata.", "executionId", "taskRunId")
"""How the fields begin whose tags are hashed."""
FIRST_UNINDEXED = f"(SELECT coalesce(max(first) + {BLOCK}, 0) FROM assetd.usage_tags)"
"""SQL for the position at which the events begin that are not in the index of usages."""


def _tags(field: str, value: Any) -> Iterator[str]:
    """A tag for the kind of the value, and one for the value itself or each of its items if these are plain."""
    if isinstance(value, str | int):
        yield from (f"{field} plain", f"{field}={as_text(value)}")
    elif isinstance(value, list) and all(isinstance(item, str | int) for item in value):
        yield f"{field} list"
        yield from (f"{field}={as_text(item)}" for item in value)
    elif value is not None:
        yield f"{field} other"
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield from _tags(f"{field}.{key}"[:_LONGEST_TAG], inner)


def _of_asset(asset: Asset) -> str:
    """The asset's tags, as the text of a tsvector."""
    own = [f"{field}={asset.get(field) or ''}" for field in _OWN_FIELDS]
    of_metadata = (tag for key, value in asset["metadata"].items() for tag in _tags(f"metadata.{key}", value))
    tags = [*own, *islice(of_metadata, _MOST_TAGS)]
    return " ".join(key for tag in (tags if len(tags) <= _MOST_TAGS else [_TOO_MANY]) for key in _keys(tag))


def _keys(tag: str) -> list[str]:
    """What stands for the tag in the index."""
    if not tag.startswith(_HASHED):
        return [_quoted(tag)]
    digest = sha256(tag[:_LONGEST_TAG].encode(errors="replace")).hexdigest()
    return [_quoted(digest[start : start + 3]) for start in (0, 3, 6)]


def _keys_in_sql(field: str) -> str:
    """The same as a list of SQL expressions, for the column of a run's field."""
    tag = f"""left('{field}=' || "{field}", {_LONGEST_TAG})"""
    digest = f"encode(sha256(convert_to({tag}, 'UTF8')), 'hex')"
    return ", ".join(f"substr({digest}, {start}, 3)" for start in (1, 4, 7)) if field.startswith(_HASHED) else tag


def _exactly(tag: str) -> str:
    return f"({' & '.join(_keys(tag))})"


def _quoted(tag: str) -> str:
    return "'" + tag[:_LONGEST_TAG].replace("\\", "\\\\").replace("'", "''") + "'"


def _starting_with(text: str) -> str:
    return _quoted(text) + ":*"


def _by_value(field: str, condition: Condition) -> list[str]:
    """The terms of which a plain value that passes has one, or none if the condition names no such values."""
    wanted = wanted_texts(condition) or []
    if condition.type not in ("EQUAL_TO", "IN", "STARTS_WITH") or len(wanted) > _MOST_ASKED:
        return []
    if condition.type == "STARTS_WITH" and field.startswith(_HASHED):
        return []
    term = _starting_with if condition.type == "STARTS_WITH" else _exactly
    return [term(f"{field}={text}") for text in wanted]


def _by_metadata(condition: Condition) -> list[str]:
    """The terms of which an asset that passes has one, or none if even an asset without the field may pass."""
    field = f"metadata.{condition.field}"
    plain, listed, other = (_exactly(f"{field} {kind}") for kind in ("plain", "list", "other"))
    if condition.check({}).holds or (wanted := wanted_texts(condition)) is None:
        return []
    if condition.type == "CONTAINS":
        return [_exactly(f"{field}={wanted[0]}"), plain, other]
    return [*(_by_value(field, condition) or [plain]), listed, other]


def _all_of(choices: Sequence[Sequence[str]]) -> str:
    """The tsquery for one term of each choice. It is empty if there is nothing to ask for."""
    return " & ".join(f"({' | '.join(terms)})" for terms in [*filter(None, choices)][:_MOST_CHOICES])


async def few_assets(db: Queries, wanted: AssetSearch) -> list[str] | None:
    """The ids of all the assets that may pass, or None if they are many or the index cannot tell."""
    choices = [_by_value(one.field, one) for one in wanted.where if one.field in _OWN_FIELDS]
    choices += map(_by_metadata, wanted.metadata_query)
    if wanted.namespace:
        children = [_starting_with(f"namespace={wanted.namespace}.")] if wanted.include_child_namespaces else []
        choices.append([_quoted(f"namespace={wanted.namespace}"), *children])
    if len(types := [wanted.asset_type] if wanted.asset_type else wanted.types) <= _MOST_ASKED:
        choices.append([_quoted(f"type={one}") for one in types])
    if not (query := _all_of(choices)):
        return None
    # Positions are dense, so the count tells that these are all the events: neither too many, nor cut by retention.
    sql = f"""
        SELECT ARRAY(
            SELECT assetd.tagged_assets($query::text::tsquery, $few + 1) COLLATE "C"
            UNION ALL (SELECT asset_id FROM assetd.unindexed ORDER BY asset_id LIMIT $few + 1)
            UNION ALL SELECT unnest(changed)
        )
        FROM assetd.noted, assetd.head, LATERAL (
            SELECT count(*), array_agg(DISTINCT asset_id) FILTER (WHERE kind <> 'USED') AS changed
            FROM assetd.asset_events WHERE position > noted.position AND head.event - noted.position <= {_MOST_UNNOTED}
        ) unnoted
        WHERE count = head.event - noted.position
    """
    ids: list[str] | None = await db.value(sql, query=f"{query} | {_quoted(_TOO_MANY)}", few=FEW)
    return ids if ids is not None and len(ids) <= FEW else None


async def note_changed(tx: Transaction) -> bool:
    """Notes the assets of the next events as unindexed, and says whether more events follow.

    If retention has been quicker, it notes all assets. The transaction must hold the indexer's lock.
    """
    sql = """
        WITH next AS (
            SELECT noted.position, event, least(event, noted.position + $most) AS up_to FROM assetd.noted, assetd.head
            WHERE noted.position <> event
        ), read AS (
            SELECT next.*, changed, count = up_to - position AS is_whole FROM next, LATERAL (
                SELECT count(*), array_agg(DISTINCT asset_id) FILTER (WHERE kind <> 'USED') AS changed
                FROM assetd.asset_events WHERE position > next.position AND position <= up_to
            ) events
        ), notes AS (
            INSERT INTO assetd.unindexed SELECT id FROM (
                SELECT unnest(changed) FROM read WHERE is_whole
                UNION ALL SELECT id FROM assetd.assets WHERE (SELECT NOT is_whole FROM read)
            ) changed (id)
            WHERE (SELECT true FROM assetd.unindexed WHERE asset_id = id LIMIT 1) IS NULL
        )
        UPDATE assetd.noted SET position = CASE WHEN is_whole THEN up_to ELSE event END FROM read
        RETURNING noted.position < event
    """
    return bool(await tx.value(sql, most=_NOTED_AT_ONCE))


async def store(tx: Transaction, assets: Sequence[Asset]) -> None:
    sql = """
        INSERT INTO assetd.asset_tags AS kept
        SELECT id, tags::tsvector FROM unnest($ids::text[], $tags::text[]) new (id, tags)
        ON CONFLICT (id) DO UPDATE SET tags = excluded.tags WHERE kept.tags <> excluded.tags
    """
    await tx.fetch(sql, ids=[one["id"] for one in assets], tags=[*map(_of_asset, assets)])


async def index_usages(tx: Transaction) -> bool:
    """Indexes the next blocks of events, and says whether more may follow.

    The transaction must hold the indexer's lock.
    """
    fields = ", ".join(f'"{field}" text' for field in RUN_FIELDS)
    tags = ", ".join(map(_keys_in_sql, RUN_FIELDS))
    sql = f"""
        WITH next AS (
            SELECT min(position) / {BLOCK} * {BLOCK} AS start FROM assetd.asset_events
            WHERE position >= {FIRST_UNINDEXED}
        )
        INSERT INTO assetd.usage_tags
        SELECT first, array_to_tsvector(ARRAY(
            SELECT unnest(array_remove(ARRAY[{tags}], NULL)) FROM (
                SELECT DISTINCT lineage FROM assetd.asset_events WHERE position >= first AND position < first + {BLOCK}
            ) e, LATERAL (SELECT body FROM assetd.lineage_events WHERE position = e.lineage LIMIT 1) l,
                json_to_record(({RUN_OF_LINEAGE})::json) AS run ({fields})
        ))
        FROM next, assetd.head,
            generate_series(start, least(start + ($most - 1) * {BLOCK}, head.event + 1 - {BLOCK}), {BLOCK}) first
        RETURNING 1
    """
    return len(await tx.fetch(sql, most=_BLOCKS_AT_ONCE)) == _BLOCKS_AT_ONCE


async def usages_indexed_before(db: Queries) -> int:
    return int(await db.value(f"SELECT {FIRST_UNINDEXED}"))


def usage_query(conditions: Sequence[Condition]) -> str:
    """What to ask `usage_blocks` for. It is empty if the index cannot help with these conditions."""
    return _all_of([_by_value(one.field, one) for one in conditions if one.field in RUN_FIELDS])


async def usage_blocks(db: Queries, query: str, before: int) -> list[int]:
    """The first positions of the next blocks that may hold such a usage, newest first."""
    sql = """
        SELECT first FROM assetd.tagged_usages($query::text::tsquery) first WHERE first < $before
        ORDER BY first DESC LIMIT 5000
    """
    return await db.values(sql, query=query, before=before)
