"""The flows as the database holds them, and how flow files differ from those."""

from typing import NamedTuple

from assetd.flows.flow import Flow
from assetd.flows.loading import Loaded
from assetd.model.actors import Actor
from assetd.model.errors import UnknownFlow
from assetd.model.problems import remedy, validate
from assetd.model.values import dumps
from assetd.storage import flows
from assetd.storage.database import Database
from assetd.storage.flows import StoredFlow
from assetd.storage.queries import Queries

_ANYONE = Actor()


def unknown_flow(key: str, known: list[str]) -> UnknownFlow:
    by_id = [name for name in known if name.endswith(f".{key}")]
    if len(known) > 10 and not by_id:
        advice = "`assetd flow list` shows those that are loaded"
    else:
        advice = remedy(key, by_id or known) if known else "None is loaded: check `flows` in the config"
    return UnknownFlow(f"there is no flow {key!r:.200}. {advice}")


class Differences(NamedTuple):
    """How the flow files differ from the stored flows, by the flows' keys."""

    added: list[str]
    updated: list[str]
    absent: list[str]
    """Stored, and in no file."""
    revisions: dict[str, int]
    """Of every flow in the files, once it is stored."""

    @property
    def differing(self) -> list[str]:
        return sorted([*self.added, *self.updated, *self.absent])


async def compare(db: Queries, loaded: list[Loaded]) -> Differences:
    stored = {flow.key: (flow, source) for flow, source in await flows.with_sources(db)}
    added, updated, revisions = [], [], {}
    for flow, source, _ in loaded:
        old, old_source = stored.get(flow.key, (None, None))
        revisions[flow.key] = old.revision + 1 if old else 1
        if not old or old.removed:
            added.append(flow.key)
        elif old_source != dumps(source):
            updated.append(flow.key)
        else:
            revisions[flow.key] = old.revision
    absent = [key for key, (old, _) in stored.items() if key not in revisions and not old.removed]
    return Differences(added, updated, absent, revisions)


class Preview(NamedTuple):
    """Flow files that are loaded and not stored."""

    loaded: list[Loaded]
    differences: Differences


class FlowStore:
    """Finds stored flows, and caches their parsed revisions."""

    def __init__(self, db: Database) -> None:
        self.preview: Preview | None = None
        """While no daemon is alive, a command that only reads answers from these in place of the stored flows."""
        self._db = db
        self._parsed: dict[str, dict[int, Flow]] = {}

    async def find(self, key: str, actor: Actor = _ANYONE, *, even_removed: bool = False) -> StoredFlow:
        """A flow that the actor sees. The error for an unknown one suggests another."""
        flow = await flows.find(self._db, key)
        if flow and actor.sees(flow.namespace) and (even_removed or not flow.removed):
            return flow
        known = [one.key for one in await flows.every(self._db) if not one.removed and actor.sees(one.namespace)]
        raise unknown_flow(key, known)

    async def revision(self, key: str, revision: int) -> Flow:
        if flow := self._parsed.get(key, {}).get(revision):
            return flow
        return self.keep(validate(Flow, await flows.source(self._db, key, revision)), revision)

    def keep(self, flow: Flow, revision: int) -> Flow:
        """Caches a revision, in place of the oldest if the flow has three already."""
        self._parsed[flow.key] = dict([*self._parsed.get(flow.key, {}).items(), (revision, flow)][-3:])
        return flow
