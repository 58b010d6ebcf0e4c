"""Finds the assets that pass a filter or have some words, and keeps the index for that."""

import unicodedata
from collections.abc import AsyncIterator
from contextlib import suppress

from assetd.model.actors import Actor
from assetd.model.assets import Asset
from assetd.model.errors import BadInput
from assetd.model.filters import AssetFilter, AssetSearch
from assetd.model.names import key_of
from assetd.storage import assets, head, names, search, tags
from assetd.storage.database import Database

_FIRST_PAGE, _LARGEST_PAGE = 64, 2048
_INDEXED_AT_ONCE = 500
_PAUSE_SECONDS, _MOST_PAUSES = 5, 12
_BUSY_EVENTS_A_SECOND = 1000


async def scan(db: Database, wanted: AssetFilter, after: str = "") -> AsyncIterator[Asset]:
    """The assets that pass the filter, in id order, a page at a time. SQL narrows them down, and the filter decides."""
    wanted = await _resolved(db, wanted)
    ids = await _few(db, wanted)
    while page := await assets.page(db, wanted, ids, after):
        for asset in filter(wanted.accepts, page):
            yield asset
        after = page[-1]["id"]


async def count(db: Database, wanted: AssetFilter) -> int:
    """How many assets `scan` would give."""
    wanted = await _resolved(db, wanted)
    if (found := await assets.count(db, wanted, await _few(db, wanted))) is None:
        found = 0
        async for _ in scan(db, wanted):
            found += 1
    return found


async def _resolved(db: Database, wanted: AssetFilter) -> AssetSearch:
    return AssetSearch.of(wanted, asset_id=wanted.asset_id and await names.resolve(db, wanted.asset_id))


async def _few(db: Database, wanted: AssetSearch) -> list[str] | None:
    return [wanted.asset_id] if wanted.asset_id else await tags.few_assets(db, wanted)


async def matching(db: Database, text: str, wanted: AssetFilter, actor: Actor, after: str) -> AsyncIterator[Asset]:
    """The assets that the actor sees, that pass the filter and that have all the words of the text, in id order.

    The text may also be an asset's name as a whole, such as another spelling of its dataset.
    """
    words, key = words_of(text), None
    if not words and (wanted.asset_id or actor.scope is None):
        async for asset in scan(db, wanted, after):
            if actor.sees(asset["namespace"]):
                yield asset
        return
    wanted = await _resolved(db, wanted)
    with suppress(BadInput):
        key = key_of(text.strip())
    most, among = _FIRST_PAGE, None
    while True:
        found, position = await search.candidates(
            db, words=words, key=key, namespace=wanted.namespace, scope=actor.scope, among=among, after=after, most=most
        )
        for one in found:
            if actor.sees(one.asset["namespace"]) and wanted.accepts(one.asset):
                folded = _folded(one.text)
                if one.is_named or all(word in folded for word in words):
                    yield one.asset
        if position is None:
            return
        if most == _FIRST_PAGE:  # The words are common, but the filter may pass only a few.
            among = await _few(db, wanted)
        after, most = position, min(most * 4, _LARGEST_PAGE)


def words_of(text: str) -> list[str]:
    """What lies between the text's spaces, folded, and each once."""
    return list(dict.fromkeys(_folded(text).split()))


def _folded(text: str) -> str:
    """The text without case, accents and variant forms, such as full-width letters.

    Each character is folded by itself, so a part of a text is still a part of it afterwards.
    """
    if text.isascii():
        return text.lower()
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return "".join(one for one in plain if not unicodedata.combining(one)).replace(
        "\N{LATIN SMALL LETTER DOTLESS I}", "i"
    )


async def index_some(db: Database) -> bool:
    """Indexes a batch of assets and one of usages, and says whether more may be waiting."""
    async with db.transaction() as tx:
        if not await search.lock(tx):
            return False
        has_more = [await tags.note_changed(tx), await tags.index_usages(tx)]
        if taken := await search.take_unindexed(tx, _INDEXED_AT_ONCE):
            await search.store(tx, [one._replace(text=" ".join(words_of(one.text))) for one in taken])
            await tags.store(tx, [one.asset for one in taken])
        await search.merge_pending(tx)
        return any(has_more) or await search.has_notes(tx)


class Indexer:
    """Indexes assets and usages. It gives way to a burst of reports, since a search is complete without it."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._last: head.Head | None = None
        self._pauses = 0

    async def step(self) -> float:
        """Indexes a batch, in a burst only once a minute, and returns the seconds until the next step."""
        if not await search.has_unindexed(self._db):
            self._last = None
            return _PAUSE_SECONDS
        before, now = self._last, await head.read(self._db)
        self._last = now
        is_calm = before and now.event - before.event <= (now.now - before.now).total_seconds() * _BUSY_EVENTS_A_SECOND
        if not is_calm and self._pauses < _MOST_PAUSES:
            self._pauses += 1
            return _PAUSE_SECONDS
        self._pauses = 0
        return 0.01 if await index_some(self._db) else _PAUSE_SECONDS
