"""Finds the assets that pass a filter or have some words, and keeps the index for that."""

import unicodedata
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import datetime

from assetd.model.actors import Actor
from assetd.model.assets import Asset
from assetd.model.errors import BadInput
from assetd.model.filters import AssetFilter
from assetd.model.names import key_of
from assetd.storage import assets, head, names, search
from assetd.storage.database import Database

_FIRST_PAGE, _LARGEST_PAGE = 64, 2048
_INDEXED_AT_ONCE = 500
_PAUSE_SECONDS, _MOST_PAUSES = 5, 12
_BUSY_EVENTS_A_SECOND = 1000


async def scan(
    db: Database, wanted: AssetFilter, types: Sequence[str] = (), updated_by: datetime | None = None, after: str = ""
) -> AsyncIterator[Asset]:
    """The assets that pass the filter, in id order, a page at a time."""
    if wanted.asset_id:
        wanted = wanted.model_copy(update={"asset_id": await names.resolve(db, wanted.asset_id)})
    types = [wanted.asset_type] if wanted.asset_type else types
    while page := await assets.page(
        db, after=after, asset_id=wanted.asset_id, namespace=wanted.namespace, types=types, updated_by=updated_by
    ):
        for asset in filter(wanted.accepts, page):
            yield asset
        after = page[-1]["id"]


async def matching(db: Database, text: str, wanted: AssetFilter, actor: Actor, after: str) -> AsyncIterator[Asset]:
    """The assets that the actor sees, that pass the filter and that have all the words of the text, in id order.

    The text may also be an asset's name as a whole, such as another spelling of its dataset.
    """
    words, key = words_of(text), None
    if not words and (wanted.asset_id or actor.scope is None):
        async for asset in scan(db, wanted, after=after):
            if actor.sees(asset["namespace"]):
                yield asset
        return
    if wanted.asset_id:
        wanted = wanted.model_copy(update={"asset_id": await names.resolve(db, wanted.asset_id)})
    with suppress(BadInput):
        key = key_of(text.strip())
    position: str | None = after
    most = _FIRST_PAGE
    while position is not None:
        found, position = await search.candidates(
            db, words=words, key=key, namespace=wanted.namespace, scope=actor.scope, after=position, most=most
        )
        for one in found:
            if actor.sees(one.asset["namespace"]) and wanted.accepts(one.asset):
                folded = _folded(one.text)
                if one.is_named or all(word in folded for word in words):
                    yield one.asset
        most = min(most * 4, _LARGEST_PAGE)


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


async def index_some(db: Database) -> None:
    async with db.transaction() as tx:
        if taken := await search.take_unindexed(tx, _INDEXED_AT_ONCE):
            await search.store(tx, [one._replace(text=" ".join(words_of(one.text))) for one in taken])


class Indexer:
    """Indexes new and changed assets. It gives way to a burst of reports, since a search is complete without it."""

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
        await index_some(self._db)
        return 0.01
