"""Finds what depends on an asset or on one of its columns, or what that depends on, in the current graph."""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator
from datetime import timedelta
from itertools import accumulate, count

from typing_extensions import TypedDict

from assetd.model.actors import Actor
from assetd.model.batches import batches
from assetd.model.errors import TooLarge
from assetd.model.schemas import ALL_COLUMNS
from assetd.storage import assets, links, schemas
from assetd.storage.database import Database
from assetd.storage.links import Neighbour
from assetd.storage.schemas import StoredSchema

Place = tuple[str, str | None]
"""An asset's id, and one of its columns. None stands for any or all of them."""
Pairs = dict[tuple[str, str], list[tuple[str, str]]]
"""For a source and a target asset: each column of the one with a column of the other that comes from it."""


class ImpactJson(TypedDict):
    id: str
    column: str | None
    depth: int
    flows: list[str]


async def impact(
    db: Database, start: Place, actor: Actor, *, upstream: bool, kept: timedelta | None, most_links: int | None = None
) -> AsyncIterator[ImpactJson]:
    """The assets or columns that are reached from the start, nearest first, with the flows of the last step.

    At a step with more than `most_links` it gives some of what that reaches, and then raises TooLarge.
    """
    seen, frontier = {start, (start[0], None)}, [start]
    for depth in count(1):
        columns: dict[str, list[str | None]] = defaultdict(list)
        for asset_id, column in frontier:
            columns[asset_id].append(column)
        reached: dict[Place, set[str]] = defaultdict(set)
        room = None if most_links is None else most_links + 1
        for some in batches(columns, 500):
            found = await links.neighbours(db, some, upstream=upstream, kept=kept, stale_too=False, limit=room)
            room = room and room - len(found)
            found = [
                one for one in found if one.other and actor.sees(one.namespace) and actor.sees(one.other_namespace)
            ]
            targets = {one.asset_id if upstream else str(one.other) for one in found if any(columns[one.asset_id])}
            stored = await schemas.current(db, targets) if targets else {}
            pairs = await _column_pairs(db, stored.values()) if stored else {}
            for link in found:
                near, far, flow = link.asset_id, str(link.other), f"{link.namespace}.{link.flow_id}"
                known = pairs.get((far, near) if upstream else (near, far))
                if known and not _tells_of(stored[near if upstream else far], link):
                    known = None
                if known and upstream and not _are_traced(columns[near], stored[near]):
                    reached[far, None].add(flow)
                for column in _across(columns[near], known, upstream=upstream) if known or near != far else ():
                    reached[far, column].add(flow)
        frontier = sorted(reached.keys() - seen, key=lambda place: (place[0], place[1] or ""))
        seen.update(frontier)
        for asset_id, column in frontier:
            yield ImpactJson(id=asset_id, column=column, depth=depth, flows=sorted(reached[asset_id, column]))
        if room == 0:
            raise TooLarge(f"step {depth} has more than {most_links:,} links")
        if not frontier:
            return


def _tells_of(schema: StoredSchema, link: Neighbour) -> bool:
    """Whether the schema's sources say how the link's job makes the columns."""
    return not schema.jobs or any(
        (job.namespace, job.flow_id) == (link.namespace, link.flow_id) and link.task_id in ("", job.task_id)
        for job in schema.jobs
    )


def _with_parents(column: str) -> set[str]:
    """A column and the fields that it is nested in. Tools differ in the case of a name, so it does not count."""
    return set(accumulate(column.lower().split("."), "{}.{}".format))


def _are_traced(columns: list[str | None], schema: StoredSchema) -> bool:
    """Whether the sources of all these columns are known."""
    traced = {name.lower() for name in schema.layout.sources}
    return all(_with_parents(column) & traced for column in columns if column)


async def _column_pairs(db: Database, stored: Collection[StoredSchema]) -> Pairs:
    sources = await assets.mentioned(db, {key for one in stored for key in one.layout.source_assets()})
    pairs: Pairs = defaultdict(list)
    for one in stored:
        for column, origins in one.layout.sources.items():
            for key, origin in origins:
                pairs[sources[key].id, one.asset_id].append((origin, column))
    return pairs


def _across(columns: list[str | None], known: list[tuple[str, str]] | None, *, upstream: bool) -> Iterator[str | None]:
    """The columns at the far end of an edge. A nested field goes with its parents, and a parent with its fields."""
    if not known or None in columns:
        yield None
    wanted = {column.lower() for column in columns if column}
    holding = {parent for column in wanted for parent in _with_parents(column)}

    def is_wanted(name: str) -> bool:
        return name.lower() in holding or ("." in name and not wanted.isdisjoint(_with_parents(name)))

    for origin, column in known if known and wanted else ():
        if upstream and (column == ALL_COLUMNS or is_wanted(column)):
            yield origin
        elif not upstream and is_wanted(origin):
            yield None if column == ALL_COLUMNS else column
