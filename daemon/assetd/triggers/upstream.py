"""Finds the work that leads to a trigger's assets. It walks the graph from that work, and so sees no more of it."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Literal, NamedTuple

from assetd.flows.declared import declared_outputs
from assetd.flows.store import FlowStore
from assetd.model.assets import EXTERNAL, Asset, Declaration
from assetd.model.errors import BadInput
from assetd.model.facts import Upstream, Work
from assetd.model.links import Job
from assetd.storage import assets, flows, links
from assetd.storage.database import Database
from assetd.storage.facts import UnderWay
from assetd.triggers.matcher import LoadedTrigger, Matcher

_OF_NO_WRITE = frozenset({"DELETED", "FAILED", "CHECK_FAILED"})


class Node(NamedTuple):
    kind: Literal["asset", "flow", "job"]
    name: str
    job: Job | None = None


def _nodes_of(work: Work) -> list[Node]:
    """Where work begins. A run that is no task of another may be the parent of all its flow's tasks."""
    if not work.job:
        return [Node("flow", work.flow)]
    job = work.job._replace(task_id="") if work.job.task_id == "run" else work.job
    return [Node("job", work.flow, job), *(Node("asset", asset_id) for asset_id in work.outputs)]


class Walk:
    """The part of the current graph that lies downstream of some nodes."""

    def __init__(self, db: Database, store: FlowStore, matcher: Matcher, kept: timedelta | None) -> None:
        self._db = db
        self._store = store
        self._matcher = matcher
        self._kept = kept
        self._edges: dict[Node, set[tuple[Node, str]]] = {}
        """From each node that has been walked: the next nodes, each with the flow that leads there."""
        self._matched: dict[str, set[Node]] = defaultdict(set)
        """The assets that each trigger matches."""
        self._declared: dict[str, Declaration] = {}

    async def upstream_of(self, loaded: LoadedTrigger, under_way: UnderWay) -> Upstream:
        work = [one for one in under_way.work if one.flow != loaded.flow]
        failed = [Node("asset", asset_id) for asset_id in under_way.failed] if loaded.trigger.required_checks else []
        await self._extend([*(node for one in work for node in _nodes_of(one)), *failed])
        leads_to = self._leading_to(loaded)
        found = [(one, leads_to[node]) for one in work for node in _nodes_of(one) if node in leads_to]
        failed = [node for node in failed if node in leads_to]
        if not (found or failed):
            return Upstream([], [], under_way.unread)
        nodes, in_cycle = await self._downstream_of(Node("flow", loaded.flow))
        return Upstream(
            [(one, asset_id) for one, asset_id in found if one.flow not in in_cycle],
            [node.name for node in failed if node not in nodes],
            under_way.unread,
        )

    def _leading_to(self, loaded: LoadedTrigger) -> dict[Node, str]:
        """The nodes from which an asset of the trigger is reached, but not through its own flow, each with one such."""
        sources = defaultdict(list)
        for source, targets in self._edges.items():
            for target, flow in targets:
                if flow != loaded.flow:
                    sources[target].append(source)
        reached = {node: node.name for node in sorted(self._matched[loaded.key])}
        queue = list(reached)
        for node in queue:
            for source in sources[node]:
                if source not in reached:
                    reached[source] = reached[node]
                    queue.append(source)
        return reached

    async def _downstream_of(self, start: Node) -> tuple[set[Node], set[str]]:
        """All that is reached from a node, and the flows on the way."""
        await self._extend([start])
        nodes, through, queue = {start}, set(), [start]
        for node in queue:
            for target, flow in self._edges[node]:
                through.add(flow)
                if target not in nodes:
                    nodes.add(target)
                    queue.append(target)
        return nodes, through

    async def _extend(self, starts: Iterable[Node]) -> None:
        frontier = {node for node in starts if node not in self._edges}
        while frontier:
            self._edges |= {node: set() for node in frontier}
            if runs := [node for node in frontier if node.kind != "asset"]:
                await self._add_outputs(runs)
            if asset_ids := [node.name for node in frontier if node.kind == "asset"]:
                await self._add_readers(asset_ids)
            frontier = {target for node in frontier for target, _ in self._edges[node] if target not in self._edges}

    async def _add_outputs(self, nodes: Collection[Node]) -> None:
        by_job: dict[Job, list[Node]] = defaultdict(list)
        for node in nodes:
            if node.job:
                by_job[node.job].append(node)
        keys = [node.name for node in nodes if not node.job]
        for stored in await flows.find_all(self._db, keys) if keys else ():
            node = Node("flow", stored.key)
            by_job[Job(stored.namespace, stored.id, "")].append(node)
            with suppress(BadInput):  # Its executions say why it cannot be read.
                flow = await self._store.revision(stored.key, stored.revision)
                for _, step in flow.steps():
                    self._declared |= {one.id: one for one in declared_outputs(flow, step)}
                    if step.subflow and not step.common.disabled:
                        self._edges[node].add((Node("flow", step.subflow), step.subflow))
        for job, asset_id in await links.outputs_of(self._db, by_job, self._kept) if by_job else ():
            for node in by_job[job]:
                self._edges[node].add((Node("asset", asset_id), node.name))

    async def _add_readers(self, asset_ids: list[str]) -> None:
        for link in await links.neighbours(
            self._db, asset_ids, upstream=False, kept=self._kept, stale_too=False, limit=None
        ):
            if link.other:
                edge = Node("asset", link.other), f"{link.namespace}.{link.flow_id}"
                self._edges[Node("asset", link.asset_id)].add(edge)
        for key, (asset, ids) in (await assets.with_names(self._db, asset_ids)).items():
            node = Node("asset", key)
            for loaded in self._matcher.watching(self._as_written(key, asset), ids):
                self._matched[loaded.key].add(node)
                if loaded.trigger.wait_for_upstream or not _OF_NO_WRITE.issuperset(loaded.trigger.events):
                    self._edges[node].add((Node("flow", loaded.flow), loaded.flow))

    def _as_written(self, asset_id: str, stored: Asset | None) -> Asset:
        """An asset as it is stored, or before its first write as a flow declares it."""
        declared = self._declared.get(asset_id) or Declaration.model_construct(id=asset_id)
        if stored and (stored["type"] != EXTERNAL or asset_id not in self._declared):
            return stored
        return Asset(
            id=asset_id,
            namespace=declared.namespace or (stored["namespace"] if stored else None),
            type=declared.type or EXTERNAL,
            displayName=None,
            description=None,
            metadata=declared.metadata,
            created=None,
            updated=None,
            tenantId="",
        )
