"""Delivers batches: one job's runs in order, different jobs side by side.

An event is parked only on evidence that the fault is its own, which is that the endpoint takes others. Without
that evidence the run stops, and the offset stays before the event.
"""

from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio

from assetd.model.errors import AssetdError
from assetd.model.events import LineageEvent
from assetd.model.exporter import Shipment
from assetd_exporters.openlineage.endpoint import Endpoint, Failure

_BATCH = 500
_MOST_SUSPECTS = 3


class Delivery:
    def __init__(
        self, shipment: Shipment, endpoint: Endpoint, translate: Callable[[Any], list[bytes]], lanes: int
    ) -> None:
        self._shipment = shipment
        self._endpoint = endpoint
        self._translate = translate
        self._lanes = lanes
        self._canary: bytes | None = None
        """The last request that passed. Sending it again shows whether the endpoint works, and harms nothing."""

    async def run(self) -> None:
        while not await self._deliver(self._batches()):
            pass

    async def _batches(self) -> AsyncIterator[list[LineageEvent]]:
        async for batch in self._shipment.batches():
            for start in range(0, len(batch), _BATCH):
                yield batch[start : start + _BATCH]

    async def _deliver(self, batches: AsyncIterator[list[LineageEvent]]) -> bool:
        """False if it read ahead for evidence, and must start again from the offset."""
        async for batch in batches:
            outcomes: dict[int, Failure | None] = {}
            try:
                await self._send_batch(batch, outcomes)
                failures = [failure for failure in outcomes.values() if failure]
                if len(failures) == len(batch) and not await self._works():
                    if not self._canary and await self._any_later_passes(batches):
                        return False
                    raise AssetdError(f"no event was accepted, so none is parked: {failures[0].reason}")
                for event in batch:
                    if failure := outcomes[event.position] and await self._confirm(event, outcomes):
                        await self._shipment.park(event, failure.reason)
                    outcomes[event.position] = None
            except AssetdError:
                await self._commit_delivered(batch, outcomes)
                raise
            await self._shipment.commit(batch[-1].position)
        return True

    async def _send_batch(self, batch: list[LineageEvent], outcomes: dict[int, Failure | None]) -> None:
        jobs: dict[tuple[str, ...], list[Any]] = {}
        for body in map(LineageEvent.decode, batch):
            jobs.setdefault((body["namespace"], body["flowId"], body["taskId"]), []).append(body)
        queue = deque(jobs.values())
        suspects = 0

        async def lane() -> None:
            nonlocal suspects
            while queue:
                for body in queue.popleft():
                    outcomes[body["position"]] = failure = await self._send(body)
                    if failure and not failure.refused and not await self._works():
                        suspects += 1
                        if (
                            self._canary
                            or failure.unreachable
                            or suspects >= max(_MOST_SUSPECTS, min(len(jobs), self._lanes))
                        ):
                            raise AssetdError(failure.reason)

        try:
            async with anyio.create_task_group() as lanes:
                for _ in range(min(self._lanes, len(jobs))):
                    lanes.start_soon(lane)
        except* AssetdError as errors:
            raise errors.exceptions[0] from None

    async def _send(self, body: Any, *, retry: bool = True) -> Failure | None:
        requests = self._translate(body)
        for request in requests:
            if failure := await self._endpoint.send(request, retry=retry):
                return failure
        self._canary = requests[-1]
        return None

    async def _works(self) -> bool:
        return self._canary is not None and not await self._endpoint.send(self._canary, retry=False)

    async def _confirm(self, event: LineageEvent, outcomes: dict[int, Failure | None]) -> Failure | None:
        """A failure that was no refusal gets a last try, in case the endpoint had only been away."""
        failure = outcomes[event.position]
        if failure and not failure.refused:
            failure = await self._send(event.decode(), retry=False)
            if failure and (failure.unreachable or not await self._works()):
                raise AssetdError(failure.reason)
        return failure

    async def _any_later_passes(self, batches: AsyncIterator[list[LineageEvent]]) -> bool:
        async for batch in batches:
            failure = await self._send(batch[-1].decode(), retry=False)
            if not failure or not failure.refused:
                return not failure
        return False

    async def _commit_delivered(self, batch: list[LineageEvent], outcomes: dict[int, Failure | None]) -> None:
        position = self._shipment.position
        for event in batch:
            if outcomes.get(event.position, True):
                break
            position = event.position
        await self._shipment.commit(position)
