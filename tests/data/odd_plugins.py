"""Task types and an exporter that do what a plug-in's author may do by mistake."""

import asyncio
import sys
from datetime import UTC, date, datetime, timedelta

import anyio

from assetd.plugin import Exporter, Outcome, State, Task, Wait


class Moment(datetime):
    """As pendulum and pandas have one."""


class Odd(Task):
    does: str

    async def run(self, context):
        return await getattr(self, self.does)(context)

    async def naive_wait(self, context):
        raise Wait(datetime(2030, 1, 1))  # noqa: DTZ001

    async def wait_for_seconds(self, context):
        raise Wait(5)

    async def wait_for_a_date(self, context):
        raise Wait(date(2030, 1, 1))

    async def wait_for_nothing(self, context):
        raise Wait(None)

    async def returns_a_list(self, context):
        return [1]

    async def returns_no_json(self, context):
        return {"a": {1}}

    async def still_running(self, context):
        return Outcome(State.RUNNING)

    async def cancelled_state(self, context):
        return Outcome(State.CANCELLED)

    async def exits(self, context):
        sys.exit(3)

    async def exits_in_a_thread(self, context):
        await anyio.to_thread.run_sync(sys.exit, 3)

    async def awaits_what_was_cancelled(self, context):
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    async def remembers_no_json(self, context):
        await context.remember(a={1})

    async def logs_no_json(self, context):
        context.log(frozenset(), "a level that cannot be stored")
        await anyio.sleep(1.2)  # The log is flushed meanwhile.

    async def polls(self, context):
        raise Wait(datetime.now(UTC) + timedelta(seconds=0.05))

    async def waits_once(self, context):
        if context.memo:
            return Outcome("SUCCESS", context.memo)
        await context.remember(self="me")
        raise Wait(Moment.now(UTC))


class Named(Task):
    id: str = "default"
    type: str = "csv"
    description: str = "default"
    allow_failure: bool = False
    timeout: int = 30

    async def run(self, context):
        return self.model_dump()


class Checks(Named):
    @classmethod
    def mistakes(cls, source):
        return source["absent"]


class OddExporter(Exporter):
    async def export(self, shipment):
        await getattr(Odd(does=self.id), self.id)(None)
