"""FreshnessTrigger: starts a flow for the assets that nobody has written for too long."""

from datetime import datetime, timedelta

from assetd.catalog.search import count, scan
from assetd.flows.triggers import DISABLED, Clock, Explanation, Fate, Question, Tick
from assetd.model.fields import Duration
from assetd.model.filters import AssetFilter, AssetSearch, Check
from assetd.model.limits import MIB
from assetd.model.times import iso, parse_time
from assetd.model.values import Json, dumps
from assetd.storage import assets, names
from assetd.storage.database import Database
from assetd.storage.triggers import StoredTrigger
from assetd.triggers.filters import AssetTrigger, unmatched

_MOST_LISTED_BYTES = 16 * MIB
_MOST_NOTED = 100
"""How many of the stale assets its memo names, for the overview."""


class FreshnessTrigger(AssetTrigger):
    max_staleness: Duration
    interval: Duration = timedelta(hours=1)
    repeat: bool = True

    def first_due(self, now: datetime, before: StoredTrigger | None) -> datetime:
        return now

    async def tick(self, db: Database, clock: Clock) -> Tick:
        now, stale_by = clock.now, clock.now - self.max_staleness
        # An asset that was stale at an earlier check with the same filters was named then, and any write moves it on.
        filters = self.model_dump(mode="json", include=set(AssetFilter.model_fields))
        named_by = parse_time(clock.memo["staleBy"]) if clock.memo and clock.memo["filters"] == filters else None
        stale = AssetSearch.of(self, updated_by=stale_by)
        to_name = stale if self.repeat or not named_by else AssetSearch.of(stale, updated_after=named_by)
        listed, listed_count = await _listed(db, to_name, now)
        noted, stale_count = [one["id"] for one in listed[:_MOST_NOTED]], listed_count
        # The memo tells of all stale assets, which the list may lack: as named before, or for their size.
        if to_name is not stale or len(noted) < min(_MOST_NOTED, stale_count):
            noted, stale_count = await _first_ids(db, stale), await count(db, stale)
        variables = {"assets": listed, "staleCount": listed_count} if listed else None
        memo: Json = {"staleBy": max(stale_by, named_by or stale_by), "filters": filters}
        memo |= {"stale": noted, "staleCount": max(stale_count, len(noted))}
        return Tick(now + self.interval, variables, clock.due, memo=memo)

    async def explain(self, db: Database, question: Question) -> list[Explanation]:
        if not (stored := await assets.find(db, question.asset_id)):
            return []
        now, state = db.now(), question.state
        updated = datetime.fromisoformat(str(stored.asset["updated"]))
        others = await names.of_asset(db, stored.asset["id"])
        checks = list(self.checks(stored.asset, [stored.asset["id"], *(one.key for one in others)]))
        is_stale = now - updated >= self.max_staleness
        if not state:
            fate = DISABLED
        elif mismatch := unmatched(checks):
            fate = mismatch
        elif is_stale and state.suspended_because:
            fate = Fate("WAITING", f"is stale, but no check runs while {state.suspended_because}")
        elif is_stale:
            due = iso(state.due or now)
            unless = "" if self.repeat else ", unless a check has named it since it was written"
            fate = Fate("WAITING", f"is stale, and will start the flow at the next check, due at {due}{unless}")
        else:
            fate = Fate("PASSED_OVER", f"passed over: it is fresh until {iso(updated + self.max_staleness)}")
        wanted, actual = (f"{age.total_seconds():,.0f} s old" for age in (self.max_staleness, now - updated))
        checks.append(Check("maxStaleness", f"at least {wanted}", actual, is_stale))
        return [Explanation(fate, updated, checks, list(self.hints(stored.asset, checks)))]


async def _listed(db: Database, wanted: AssetSearch, now: datetime) -> tuple[list[Json], int]:
    """As many of these assets as an execution is given, and the number of them all."""
    listed: list[Json] = []
    room, check_time = _MOST_LISTED_BYTES, iso(now)
    async for asset in scan(db, wanted):
        if room <= 0:
            return listed, max(await count(db, wanted), len(listed) + 1)
        age = int((now - datetime.fromisoformat(str(asset["updated"]))).total_seconds())
        listed.append({**asset, "lastUpdated": asset["updated"], "staleDuration": age, "checkTime": check_time})
        room -= len(dumps(listed[-1]))
    return listed, len(listed)


async def _first_ids(db: Database, wanted: AssetSearch) -> list[str]:
    ids = []
    async for asset in scan(db, wanted):
        ids.append(asset["id"])
        if len(ids) == _MOST_NOTED:
            break
    return ids
