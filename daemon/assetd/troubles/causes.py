"""Finds the failures that explain a delay, by walking the graph upstream from what it lacks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

from assetd.model.facts import Need
from assetd.storage import links
from assetd.storage.database import Database
from assetd.troubles.delays import Delay
from assetd.troubles.findings import Finding

_DEEPEST = 8
_MOST_LINKS = 1000
"""At each depth. A delay whose cause lies further off is shown as a trouble of its own."""

ByAsset = Mapping[str, Sequence[Finding]]


async def explain(db: Database, failures: list[Finding], delays: list[Delay], kept: timedelta | None) -> list[Finding]:
    """Gives each delay its causes, and returns those that are wrong: the explained ones, and the overdue ones."""
    if not (failures or any(one.is_overdue for one in delays)):
        return []
    graph = _Graph(failures)
    await graph.load(db, {need.name for one in delays for need in one.missing}, kept)
    for delay in delays:
        causes = [cause for need in delay.missing for cause in graph.failure_behind(need)]
        causes += (cause for need in delay.unchecked for cause in _bearing_on(need, graph.failed.get(need.name, ())))
        delay.finding.causes = causes

    # Where nothing has failed, the cause is an asset for which a group has waited too long.
    unexplained = [one for one in delays if not one.finding.causes]
    awaited: dict[str, list[Finding]] = defaultdict(list)
    for one in unexplained:
        if one.finding.kind == "HELD" and one.is_overdue:
            awaited[one.finding.subject].append(one.finding)
    for one in unexplained if awaited else ():
        start = int(one.finding.kind == "HELD" and one.is_overdue)
        one.finding.causes = [cause for need in one.missing for cause in graph.nearest(need, awaited, start)[:1]]
    return [one.finding for one in delays if one.is_overdue or one.finding.causes]


def _bearing_on(need: Need, findings: Iterable[Finding]) -> list[Finding]:
    if not (partition := need.partition):
        return list(findings)
    overlaps = partition.overlaps
    return [one for one in findings if one.is_for_all or not one.partitions or any(map(overlaps, one.partitions))]


class _Graph:
    def __init__(self, failures: list[Finding]) -> None:
        self.failed: dict[str, list[Finding]] = defaultdict(list)
        """For each asset: its failed checks, and what has failed to write it."""
        self._of_flow: dict[str, list[Finding]] = defaultdict(list)
        self._failed_writers: dict[str, list[Finding]] = defaultdict(list)
        self._inputs: dict[str, set[str]] = defaultdict(set)
        self._levels: dict[str, list[set[str]]] = {}
        for one in failures:
            if one.asset:
                self.failed[one.asset].append(one)
            elif one.flow and one.kind in ("FLOW", "JOB"):
                self._of_flow[one.flow].append(one)

    async def load(self, db: Database, ids: set[str], kept: timedelta | None) -> None:
        seen, writers = set(ids), set()
        for _ in range(_DEEPEST):
            if not ids:
                break
            near = await links.neighbours(db, sorted(ids), upstream=True, kept=kept, stale_too=False, limit=_MOST_LINKS)
            for one in near:
                writers.add((one.asset_id, f"{one.namespace}.{one.flow_id}", one.task_id))
                self._inputs[one.asset_id].update(filter(None, [one.other]))
            ids = {one.other for one in near if one.other} - seen
            seen |= ids
        for asset_id, flow, task_id in writers:
            own = (one for one in self._of_flow.get(flow, ()) if not task_id or one.task_id in (None, task_id))
            self._failed_writers[asset_id] += own

    def failure_behind(self, need: Need) -> list[Finding]:
        """The nearest failures that keep an asset from being written. Its own checks do not."""
        for depth, level in enumerate(self._upstream(need.name)):
            failed = (one for id in level for one in self.failed.get(id, ()) if depth or one.kind != "CHECK")
            writers = (one for id in level for one in self._failed_writers.get(id, ()))
            if found := _bearing_on(need, failed) or _bearing_on(need, writers):
                return found
        return []

    def nearest(self, need: Need, findings: ByAsset, start: int) -> list[Finding]:
        levels = self._upstream(need.name)[start:]
        found = (_bearing_on(need, (one for id in sorted(level) for one in findings.get(id, ()))) for level in levels)
        return next(filter(None, found), [])

    def _upstream(self, asset_id: str) -> list[set[str]]:
        """The asset, its inputs, their inputs, and so on."""
        if asset_id not in self._levels:
            levels, seen = [{asset_id}], {asset_id}
            while further := {other for id in levels[-1] for other in self._inputs.get(id, ())} - seen:
                levels.append(further)
                seen |= further
            self._levels[asset_id] = levels
        return self._levels[asset_id]
