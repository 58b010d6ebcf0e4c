"""Delivers batches: one job's runs in order, different jobs side by side.

An event is parked only on evidence that the fault is its own: it fails again between two requests that pass.
Without that evidence the run stops, and the offset stays before the event.
"""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import anyio

from assetd.plugin import AssetdError, LineageEvent, ReceivedEvent, Shipment
from assetd_exporters.openlineage.endpoint import Endpoint, Failure
from assetd_exporters.openlineage.events import Translator
from assetd_exporters.openlineage.parents import JobKey, Parents, ParentUpdate

T = TypeVar("T")

_BATCH = 500
_CANDIDATES = 50
_MOST_FAILING_JOBS = 20


class _Item(NamedTuple):
    """An event to send. A received one has no `body`, since it goes as it is."""

    event: LineageEvent
    body: Any

    @property
    def job(self) -> JobKey | str:
        if isinstance(self.event, ReceivedEvent):
            return self.event.job
        return JobKey(self.body["namespace"], self.body["flowId"], self.body["taskId"])


class Delivery:
    def __init__(
        self, shipment: Shipment, endpoint: Endpoint, translator: Translator, parents: Parents | None, concurrency: int
    ) -> None:
        self._shipment = shipment
        self._endpoint = endpoint
        self._translator = translator
        self._parents = parents
        self._concurrency = concurrency
        self._probe = b""
        """The last request of the last event that passed. Sending it again shows whether the endpoint works."""
        self._outcomes: dict[int, Failure | None] = {}
        """The result of each event by position, until it is committed. A failure is proven to be the event's own."""

    async def run(self) -> None:
        async for page in self._shipment.batches():
            if not self._probe:
                await self._find_probe(page[0])
            for start in range(0, len(page), _BATCH):
                batch = await self._items(page[start : start + _BATCH])
                try:
                    await self._send_batch(batch)
                except AssetdError:
                    await self._commit(batch)
                    raise
                await self._commit(batch)
                await self._send_parents()
        if not self._probe:  # An execution may have ended since the last run.
            await self._send_parents()

    async def _items(self, events: list[LineageEvent]) -> list[_Item]:
        bodies = iter(await self._shipment.in_detail([one for one in events if not isinstance(one, ReceivedEvent)]))
        return [_Item(one, None if isinstance(one, ReceivedEvent) else next(bodies)) for one in events]

    async def _find_probe(self, first: LineageEvent) -> None:
        """Finds an event that passes: the first, or else another out of turn, which is sent again in its turn."""
        if not (failure := await self._send(*await self._items([first]))):
            self._outcomes[first.position] = None
            return
        deadline = time.monotonic() + self._endpoint.retry_for
        for tried, event in enumerate(await self._candidates(first, failure), 1):
            if not (other := await self._send(*await self._items([event]), retry=False)):
                return
            if not other.refused and tried >= 2 and time.monotonic() > deadline:
                break
        raise AssetdError(f"no event was accepted, so none is parked: {failure.reason}")

    async def _candidates(self, first: LineageEvent, failure: Failure) -> list[LineageEvent]:
        """The next events and the newest, by turns. So no run of bad events holds back the good ones that follow it.

        Unless the endpoint is up and has refused the first, no received event overtakes another of its job.
        """
        oldest: list[LineageEvent] = []
        newest: deque[LineageEvent] = deque(maxlen=_CANDIDATES)
        jobs: set[str] = set()

        def may_overtake(event: LineageEvent) -> bool:
            if failure.refused or not isinstance(event, ReceivedEvent):
                return True
            is_first_of_job = event.job not in jobs
            jobs.add(event.job)
            return is_first_of_job

        async for page in self._shipment.batches():
            later = [event for event in page if may_overtake(event) and event.position > first.position]
            oldest += later[: _CANDIDATES - len(oldest)]
            newest += later
        return list(dict.fromkeys(event for pair in zip(oldest, reversed(newest), strict=True) for event in pair))

    async def _send_batch(self, batch: list[_Item]) -> None:
        jobs: dict[JobKey | str, list[_Item]] = {}
        for item in batch:
            if item.event.position not in self._outcomes:
                jobs.setdefault(item.job, []).append(item)

        async def send(item: _Item) -> None:
            self._outcomes[item.event.position] = await self._send(item)

        await self._concurrently(jobs.values(), send)

    async def _send_parents(self) -> None:
        """Sends the parent runs, after the commit of their task runs. Each gets one try, so none holds back another."""
        if not (parents := self._parents):
            return
        jobs: dict[JobKey, list[ParentUpdate]] = {}
        for update in await parents.updates():
            jobs.setdefault(update.parent.job, []).append(update)
        failing: set[JobKey] = set()

        async def send(update: ParentUpdate) -> None:
            if update.parent.job in failing or (len(failing) >= _MOST_FAILING_JOBS and not self._probe):
                return
            for request in self._translator.translate_parent(update):
                if failure := await self._endpoint.send(request, retry=False):
                    warn(failure.reason)
                    if not failure.refused:
                        failing.add(update.parent.job)
                    if self._probe:  # With no probe the fault may be the endpoint's.
                        parents.failed(update, for_good=failure.refused)
                    return
            parents.sent(update)

        def warn(reason: object) -> None:
            self._shipment.warn(f"a parent run was not taken: {reason}. See `sendParent`")

        if jobs:
            try:
                await self._concurrently(jobs.values(), send)
            except AssetdError as error:
                warn(error)
            await self._shipment.commit(self._shipment.position, parents.note())

    async def _concurrently(self, jobs: Iterable[list[T]], send: Callable[[T], Awaitable[None]]) -> None:
        queue = deque(jobs)

        async def work() -> None:
            while queue:
                for item in queue.popleft():
                    await send(item)

        try:
            async with anyio.create_task_group() as tasks:
                for _ in range(min(self._concurrency, len(queue))):
                    tasks.start_soon(work)
        except ExceptionGroup as errors:  # Debian 12's Python would wrap what an `except*` raises in another group.
            raise errors.exceptions[0] from None

    async def _send(self, item: _Item, *, retry: bool = True) -> Failure | None:
        requests = self._translator.translate(item.body) if item.body else [item.event.json.encode()]
        for request in requests:
            failure = await self._endpoint.send(request, retry=retry)
            if failure and self._probe:
                failure = await self._confirm_failure(request, failure)
            if failure:
                return failure
        self._probe = requests[-1]
        return None

    async def _confirm_failure(self, request: bytes, failure: Failure) -> Failure | None:
        """Sends a failed request again, and gives None if it passes. Raises if the endpoint fails others too."""
        for _ in range(1 if failure.refused else 3):
            await self._require_working(failure)
            for _ in range(2):  # Twice in a row, or a balancer with one bad server of two could fail just this one.
                if not await self._endpoint.send(request, retry=False):
                    return None
        await self._require_working(failure)
        return failure

    async def _require_working(self, failure: Failure) -> None:
        if await self._endpoint.send(self._probe, retry=False):
            raise AssetdError(f"an event that was accepted before fails too, so none is parked: {failure.reason}")

    async def _commit(self, batch: list[_Item]) -> None:
        """Commits up to the first event that has no outcome, and parks those that failed."""
        position = self._shipment.position
        for event, body in batch:
            if event.position not in self._outcomes:
                break
            if failure := self._outcomes.pop(event.position):
                await self._shipment.park(event, failure.reason)
            if self._parents and body:
                self._parents.add(body)
            position = event.position
        await self._shipment.commit(position, self._parents.note() if self._parents else None)
