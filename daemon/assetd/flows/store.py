"""The flows as the database holds them."""

from assetd.flows.flow import Flow
from assetd.model.errors import BadInput
from assetd.model.problems import remedy, validate
from assetd.storage import flows as sql
from assetd.storage.connection import Row
from assetd.storage.database import Database


def unknown_flow(key: str, known: list[str]) -> BadInput:
    by_id = [name for name in known if name.endswith(f".{key}")]
    if len(known) > 10 and not by_id:
        advice = "`assetd flow list` shows those that are loaded"
    else:
        advice = remedy(key, by_id or known) if known else "None is loaded: check `flows` in the config"
    return BadInput(f"there is no flow {key!r:.200}. {advice}")


class FlowStore:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._parsed: dict[str, dict[int, Flow]] = {}

    async def find(self, key: str) -> Row:
        if row := await self._db.row(sql.FIND, key):
            return row
        raise unknown_flow(key, [row["key"] for row in await self._db.fetch(sql.CURRENT) if not row["removed"]])

    async def check_known(self, key: str) -> None:
        """Unlike `find`, accepts a removed flow, which keeps its history, and any name before the first load."""
        if (known := [row["key"] for row in await self._db.fetch(sql.NAMES)]) and key not in known:
            await self.find(key)

    async def revision(self, key: str, revision: int) -> Flow:
        if flow := self._parsed.get(key, {}).get(revision):
            return flow
        return self.keep(validate(Flow, await self._db.value(sql.SOURCE, key, revision)), revision)

    def keep(self, flow: Flow, revision: int) -> Flow:
        """Holds on to the last few revisions that were asked for."""
        self._parsed[flow.key] = dict([*self._parsed.get(flow.key, {}).items(), (revision, flow)][-3:])
        return flow
