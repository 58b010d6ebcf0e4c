"""Finds the usages that may pass some conditions."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from assetd.model.actors import Actor
from assetd.model.batches import batches
from assetd.model.errors import BadInput
from assetd.model.filters import Condition
from assetd.model.times import iso, parse_time
from assetd.storage import events, head, tags
from assetd.storage.database import Database
from assetd.storage.events import BLOCK, RUN_FIELDS, Usage, UsageSearch

_BLOCKS_AT_ONCE = 8


async def newest_first(
    db: Database, asset_id: str | None, words: Sequence[str], where: Sequence[Condition], actor: Actor
) -> AsyncIterator[list[Usage]]:
    """The usages of an asset, or of any, in pages.

    None is left out that, as the actor sees it, passes the conditions and has the words in its asset's lower-case id.
    """
    conditions = [one for one in where if _is_judged_as_stored(one, actor)]
    wanted = UsageSearch(conditions, words if actor.scope is None else ())
    positions = await _positions(db, [one for one in where if one.field == "created"])
    query = "" if asset_id else tags.usage_query(conditions)
    indexed_before = await tags.usages_indexed_before(db) if query else 0

    unindexed = range(max(positions.start, indexed_before), positions.stop)
    while unindexed:
        found, read_to = await events.usages(db, wanted, asset_id, unindexed)
        yield found
        unindexed = range(unindexed.start, read_to or 0)

    before = min(indexed_before, positions.stop)
    while before > positions.start and (blocks := await tags.usage_blocks(db, query, before)):
        for some in batches((first for first in blocks if first + BLOCK > positions.start), _BLOCKS_AT_ONCE):
            yield (await events.usages_in_blocks(db, wanted, some)).found
        before = blocks[-1]


def _is_judged_as_stored(condition: Condition, actor: Actor) -> bool:
    """Whether a usage that passes also does so as it is stored. A limited token may see an old id, or no execution."""
    if condition.field == "assetId":
        return actor.scope is None
    if condition.field == "executionId":
        return actor.scope is None or not condition.check({}).holds
    return condition.field in RUN_FIELDS


async def _positions(db: Database, conditions: Sequence[Condition]) -> range:
    """The positions of the events whose time may pass these conditions."""
    start, stop = 0, 2**63 - 1
    for one in conditions:
        with suppress(BadInput, OverflowError):
            time = parse_time(one.value)
            if iso(time) != one.value:  # It is compared as text, and only this spelling has the order of time.
                continue
            if one.type.startswith(("EQUAL", "GREATER")):
                start = max(start, await _first_position(db, time))
            if one.type.startswith(("EQUAL", "LESS")):
                stop = min(stop, await _first_position(db, time + timedelta.resolution))
    return range(start, stop)


async def _first_position(db: Database, time: datetime) -> int:
    return await events.position_before(db, time, (await head.read(db)).event) + 1
