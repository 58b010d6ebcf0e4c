"""The loop of the Flow triggers: reads the endings of executions, and queues the executions that they start."""

from contextlib import suppress
from typing import NamedTuple

from anyio.lowlevel import checkpoint

from assetd.flows.triggers import parse_stored_trigger
from assetd.formats.terminal import plain
from assetd.model.errors import BadInput, Unavailable
from assetd.model.executions import NewExecution
from assetd.model.states import State
from assetd.model.times import iso, parse_time
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.storage import endings, triggers
from assetd.storage.endings import Ending
from assetd.storage.wakeups import POLL
from assetd.triggers.flow import FlowTrigger
from assetd.triggers.plan import STOPPED_A_LOOP, describe_loop
from assetd.triggers.stored import Failure, log_ended, suspend
from assetd.triggers.when import Conditions


class _Loaded(NamedTuple):
    revision: int
    trigger: FlowTrigger


class EndingsReader:
    def __init__(self, runtime: Runtime) -> None:
        self._db = runtime.db
        self._flows = runtime.flows
        self._triggers: dict[str, _Loaded] = {}
        self._loads = 0

    async def step(self) -> float:
        """Reads and stores one batch. Returns the seconds until there may be more to do."""
        if not (unread := await endings.unread(self._db)):
            return POLL
        if unread[0].loads != self._loads:
            await self._load(unread[0].loads)
            return 0
        started = {}
        for one in unread:
            try:
                started[one.id] = await self._execution_for(one)
            except Unavailable:
                raise
            except Exception as error:
                await suspend(self._db, Failure(one.flow, one.trigger_id, error), one.loads)
                return 0
        if stored := [new for taken in await endings.store(self._db, started) if (new := started[taken])]:
            log_ended(stored)
            await self._db.wakeups.notify("queue")
        return 0

    async def _load(self, loads: int) -> None:
        """Loads the triggers. No ending is read until each is either loaded or suspended."""
        loaded = {}
        for count, one in enumerate(await triggers.reading_endings(self._db), 1):
            if count % 200 == 0:
                await checkpoint()
            try:
                if not isinstance(trigger := parse_stored_trigger(one.source), FlowTrigger):
                    raise BadInput("it is stored as a Flow trigger, and is none")
            except BadInput as error:
                await suspend(self._db, Failure(one.flow, one.id, error), loads)
                return
            loaded[f"{one.flow}/{one.id}"] = _Loaded(one.revision, trigger)
        self._triggers, self._loads = loaded, loads

    async def _execution_for(self, ending: Ending) -> NewExecution | None:
        key, ended = f"{ending.flow}/{ending.trigger_id}", await self._variables(ending)
        revision, trigger = self._triggers[key]
        if not trigger.matches(ended):
            return None
        verdict = await Conditions(self._db, self._flows).verdict(ending.flow, revision, trigger, ended)
        queued = NewExecution(ending.flow, revision, ending.origin, (*ending.chain, key), trigger.id, ended)
        if (execution := verdict.applied_to(queued)) and self._is_loop(key, ending.chain, ended):
            if ended["state"] == State.CANCELLED and str(ended["error"]).startswith(STOPPED_A_LOOP):
                return None  # Or else the executions that stop a loop would make one themselves.
            cause = f"through the end of {ended['executionId']}. Narrow the trigger's filters"
            execution.state, execution.error = State.CANCELLED, f"{describe_loop(ending.chain, key)}, {cause}"
        return execution

    def _is_loop(self, key: str, chain: list[str], ended: Json) -> bool:
        """Whether the trigger is in the chain already, or two of other flows are that match this ending too.

        Without the second rule, n alerting flows that all fail would start each other in every one of their n! orders.
        A failure is news, and no loop, if what started the flow is new to the chain and is no such alert itself.
        """
        alerts = [one for one in chain if one in self._triggers and self._triggers[one].trigger.matches(ended)]
        if ended["state"] == State.FAILED and chain and chain.count(chain[-1]) == 1 and chain[-1] not in alerts:
            return False
        others = (one for one in alerts if not one.startswith(f"{ended['namespace']}.{ended['flowId']}/"))
        return key in chain or sum(not self._triggers[one].trigger.has_when for one in others) > 1

    async def _variables(self, ending: Ending) -> Json:
        ended, labels = ending.variables, {}
        with suppress(BadInput):  # That its flow cannot be read may be the very failure to tell of.
            flow = await self._flows.revision(f"{ended['namespace']}.{ended['flowId']}", ended["flowRevision"])
            labels = flow.labels
        times = {name: iso(parse_time(ended[name])) for name in ("startDate", "endDate")}
        error = ended["error"] and plain(ended["error"])
        return ended | times | {"error": error, "executionLabels": labels | ended["executionLabels"]}
