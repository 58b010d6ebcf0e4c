"""Carries senders of OpenLineage, with their default settings, over an outage of the database.

Their clients wait 5 s for an answer. Python's then tries five times more, each after `Retry-After`, so a long pause
gets it through a restart. But Java's does not wait out a long pause, and Airflow ends its sender after 10 s. So an
event is first held for nearly as long as they wait, which gets these two through a short outage.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio
from aiohttp import web

from assetd.model.errors import Unavailable
from assetd.runtime import Runtime

T = TypeVar("T")

RETRY_AFTER = 15
_END_OF_HOLD = web.RequestKey("end_of_hold", float)
_HOLD, _LONGEST_HOLD = 4, 300


def end_of_hold(request: web.Request) -> float:
    """Until when its event may be held. A sender that waits longer says so with `Prefer: wait=SECONDS`."""
    asked = re.search(r"\bwait=([0-9]{1,9})\b", request.headers.get("Prefer", ""))
    seconds = min(int(asked[1]), _LONGEST_HOLD) if asked else _HOLD
    return float(request.setdefault(_END_OF_HOLD, anyio.current_time() + seconds))


async def held(runtime: Runtime, request: web.Request, work: Callable[[], Awaitable[T]]) -> T:
    """Does work that is safe to repeat, and again if the database comes back while the sender waits."""
    deadline, is_first = end_of_hold(request), True
    while True:
        try:
            return await _watched(runtime, work())
        except Unavailable:
            pings = await _pings_until_back(runtime, request, deadline)
            # One that answers at once may have cut one connection. If it is read-only or full, it fails every try.
            if pings is None or (pings == 1 and not is_first):
                raise
            is_first = False


async def _watched(runtime: Runtime, work: Awaitable[T]) -> T:
    """Does the work, and pings meanwhile. A silent database would keep the sender waiting until it gave up."""
    working = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([working], timeout=2))[0]:
            await runtime.db.ping()
        return working.result()
    finally:
        working.cancel()


async def _pings_until_back(runtime: Runtime, request: web.Request, deadline: float) -> int | None:
    """Counts the pings until the database answers. None if the deadline passes first, or the sender hangs up."""
    pings = 0
    with anyio.CancelScope(deadline=deadline):
        while request.transport:
            pings += 1
            with suppress(Unavailable):
                await runtime.db.ping()
                return pings
            await anyio.sleep(0.5)
    return None
