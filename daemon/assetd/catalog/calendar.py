"""Lays an asset's partitions out as a calendar, a page at a time. Keys that are no periods get a plain list."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, get_args

from pydantic import Field
from typing_extensions import TypedDict

from assetd.model.partitions import Grain, Period, Span, period_of, sort_key
from assetd.model.times import iso
from assetd.storage import partitions
from assetd.storage.database import Database
from assetd.storage.partitions import ListedPartition

Layout = Literal["DAY", "HOUR", "WEEK", "MONTH", "KEY"]
"""An asset that has several is shown in the first. A sort key begins with its layout's first letter."""
CellState = Literal["WRITTEN", "FAILED", "CHECK_FAILED", "WAITING", "MISSING"]

_BLOCKS: dict[Grain, int] = {"HOUR": 4, "DAY": 3, "WEEK": 1, "MONTH": 3}
"""How many blocks a page has. A block is a day of hours, a month of days, or a year of weeks or of months."""
_KEYS = 100


class CellJson(TypedDict):
    partition: str
    state: Annotated[CellState | None, Field(description="Null before the first one, and for a period yet to end.")]
    updated: str | None


class CalendarJson(TypedDict):
    layout: Layout
    blocks: Annotated[dict[str, list[CellJson]], Field(description="By the day, month or year that holds them.")]
    earlier: str | None
    later: Annotated[str | None, Field(description="This and `earlier` are the `at` of the neighbouring pages.")]
    layouts: Annotated[dict[Layout, str], Field(description="Those that the asset has, each with its first `at`.")]


async def calendar(db: Database, asset_id: str | None, at: str | None, waiting: Collection[str]) -> CalendarJson | None:
    """The page that holds a key, or else that of the latest period. `waiting` are the keys that flows have in hand."""
    known = _Known(db, asset_id or "", waiting)
    names: tuple[Layout, ...] = get_args(Layout)
    spans = await known.extents([(one[0], chr(ord(one[0]) + 1)) for one in names])
    extents = {name: span for name, span in zip(names, spans, strict=True) if span}
    layouts = {name: _name(first if name == "KEY" else last) for name, (first, last) in extents.items()}
    if not layouts:
        return None
    layout = next((name for name in layouts if at and sort_key(at)[0] == name[0]), None)
    if not (layout and at):
        layout, at = next(iter(layouts.items()))
    if (period := period_of(at)) and layout != "KEY":
        blocks, earlier, later = await _periods(known, period, extents[layout], db.now())
    else:
        blocks, earlier, later = await _keys(known, at)
    return CalendarJson(layout=layout, blocks=blocks, earlier=earlier, later=later, layouts=layouts)


class _Known:
    """The partitions that were written, have failed or wait, by their sort keys."""

    def __init__(self, db: Database, asset_id: str, waiting: Collection[str]) -> None:
        self.db = db
        self.asset_id = asset_id
        self.waiting = set(map(sort_key, waiting))

    async def extents(self, ranges: list[Span]) -> list[Span | None]:
        """The first and the last within each range, which leaves out its end."""
        found: list[Span | None] = []
        for (low, high), stored in zip(ranges, await partitions.extents(self.db, self.asset_id, ranges), strict=True):
            keys = [*stored, *(key for key in self.waiting if low <= key < high)]
            found.append((min(keys), max(keys)) if keys else None)
        return found

    async def cells(self, low: str, high: str) -> dict[str, CellJson]:
        stored = {one.sort_key: one for one in await partitions.page(self.db, self.asset_id, (low, ""), before=high)}
        keys = sorted(stored.keys() | {key for key in self.waiting if low <= key < high})
        return {key: self._cell(key, stored.get(key)) for key in keys}

    def _cell(self, key: str, stored: ListedPartition | None) -> CellJson:
        state: CellState = stored.state if stored else "WAITING"
        return CellJson(
            partition=_name(key),
            state="WAITING" if state == "WRITTEN" and key in self.waiting else state,
            updated=iso(stored.updated) if stored and stored.updated else None,
        )


_Page = tuple[dict[str, list[CellJson]], str | None, str | None]


async def _keys(known: _Known, at: str) -> _Page:
    cells = list((await known.cells(sort_key(at), "L")).values())
    earlier = await partitions.key_back_from(known.db, known.asset_id, sort_key(at), _KEYS)
    return {"": cells[:_KEYS]}, earlier and _name(earlier), cells[_KEYS]["partition"] if cells[_KEYS:] else None


async def _periods(known: _Known, at: Period, extent: Span, now: datetime) -> _Page:
    """The blocks up to the one that holds `at`. The links to other pages pass over the time that has nothing."""
    grain, (first, last) = at.grain, map(_period, extent)
    at = Period(grain, at.start.replace(minute=last.start.minute))  # In some zones hours begin at half past.
    at = min(max(at, first), last)
    periods = [at]
    while _block(periods[-1].following) == _block(at):
        periods.append(periods[-1].following)
    blocks = {_block(at)}
    while _block(one := _preceding(periods[0])) >= _block(first):
        if _block(one) not in blocks and len(blocks) == _BLOCKS[grain]:
            break
        blocks.add(_block(one))
        periods.insert(0, one)
    low, high = periods[0].sort_key, periods[-1].following.sort_key
    cells = await known.cells(low, high)
    page: dict[str, list[CellJson]] = {}
    for one in sorted({*periods, *map(_period, cells)}):
        is_missing = first <= one and (one <= last or one.bounds(UTC)[1] <= now)
        empty = CellJson(partition=one.name, state="MISSING" if is_missing else None, updated=None)
        page.setdefault(_block(one), []).append(cells.get(one.sort_key, empty))
    before, after = await known.extents([(grain[0], low), (high, f"{grain[0]}~")])
    return page, before and _name(before[1]), after and _end_of_page(_period(after[0]), last).name


def _end_of_page(start: Period, last: Period) -> Period:
    """A period of the last block of the page that begins with `start`."""
    blocks = {_block(start)}
    while start < last and len(blocks) < _BLOCKS[start.grain]:
        blocks.add(_block(start := start.following))
    return start


def _block(period: Period) -> str:
    return period.name[: {"HOUR": 10, "DAY": 7}.get(period.grain, 4)]


def _preceding(period: Period) -> Period:
    if period.grain == "MONTH":
        return Period("MONTH", (period.start - timedelta(days=1)).replace(day=1))
    return Period(period.grain, period.start - (period.following.start - period.start))


def _period(key: str) -> Period:
    """The period that has this sort key."""
    return Period(next(grain for grain in _BLOCKS if grain[0] == key[0]), datetime.fromisoformat(key[1:]))


def _name(key: str) -> str:
    return key[1:] if key[0] == "K" else _period(key).name
