"""Keeps a request open while an execution runs."""

from collections.abc import AsyncIterator

import anyio

from assetd.app import executions
from assetd.app.executions import ExecutionJson
from assetd.model.states import UNFINISHED
from assetd.web.routes import Call


async def polls(call: Call, execution_id: str) -> AsyncIterator[ExecutionJson]:
    """The execution as it stands, again and again, and last as it has ended. It waits out an outage of the database."""
    pause = 0.02
    while True:
        execution = await call.runtime.db.with_retries(lambda: call(executions.get, execution_id))
        yield execution
        if execution["state"] not in UNFINISHED:
            return
        await anyio.sleep(pause)
        pause = min(pause * 1.3, 0.5)


async def ended(call: Call, execution_id: str) -> ExecutionJson:
    async for execution in polls(call, execution_id):
        last = execution
    return last
