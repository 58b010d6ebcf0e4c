"""Tasks that run other tasks: loops and subflows."""

from abc import abstractmethod
from collections import Counter
from datetime import timedelta
from typing import Annotated, Any, Literal

from anyio.lowlevel import checkpoint
from pydantic import WithJsonSchema

from assetd.model.errors import NotFound
from assetd.model.executions import NewExecution, derived_id
from assetd.model.fields import FROM_JSON_TEXT, Id, Namespace
from assetd.model.states import SUCCEEDED, UNFINISHED, worst
from assetd.model.values import Json
from assetd.plugin import AssetdError, Context, Map, Outcome, State, Task, Text, Wait
from assetd.runner.attempt import RunnerContext
from assetd.storage import executions

_DEEPEST = 50


def _label(index: int, value: str) -> str:
    return f"{index}:{derived_id(value)[:8]}"


class _Repeat(Task):
    has_tasks = True

    values: Annotated[list[Annotated[Text, WithJsonSchema({})]], FROM_JSON_TEXT]
    concurrency_limit: Literal[1] = 1

    async def run(self, context: Context) -> Outcome:
        assert isinstance(context, RunnerContext)
        if "values" not in context.memo:  # A resumed execution must go over the same list, but no secret is stored.
            storable = self.values if context.secrets.mask_data(self.values) == self.values else []
            await context.remember(values=storable, labels=[_label(*item) for item in enumerate(self.values)])
        values = context.memo["values"] or self.values
        # Another process begins at 0: walking the finished items puts their outputs back in order.
        position = context.loop_position
        state = position.state
        for index in range(position.index, len(values)):
            await checkpoint()  # Items that are finished already wait for nothing.
            outcome = await self.run_item(context, _label(index, values[index]), index, values[index])
            if outcome.state not in SUCCEEDED:
                return outcome
            state = worst(state, outcome.state)
            if context.memo["values"]:
                position.index, position.state = index + 1, state
        return Outcome(state, {"iterationCount": len(values)})

    @abstractmethod
    async def run_item(self, context: RunnerContext, label: str, index: int, value: str) -> Outcome: ...


class Loop(_Repeat):
    async def run_item(self, context: RunnerContext, label: str, index: int, value: str) -> Outcome:
        item = {"value": value, "index": index, "parent": context.scope.variables.get("item")}
        return await context.run_tasks(label, {"item": item}, None)


class ForEach(_Repeat):
    async def run(self, context: Context) -> Outcome:
        assert isinstance(context, RunnerContext)
        if not context.memo and (repeated := [value for value, count in Counter(self.values).items() if count > 1]):
            context.log(
                "WARN",
                f"values repeats {context.secrets.mask(repeated[:5])!r:.200}. Each repeat runs, unlike in Kestra, "
                "and its outputs replace those of the one before",
            )
        return await super().run(context)

    async def run_item(self, context: RunnerContext, label: str, index: int, value: str) -> Outcome:
        taskrun = {"value": value, "iteration": index}
        return await context.run_tasks(label, {"taskrun": taskrun}, context.secrets.mask_data(value))


class Subflow(Task):
    namespace: Namespace
    flow_id: Id
    inputs: Map[Any] = {}
    wait: bool = True
    transmit_failed: bool = True

    async def run(self, context: Context) -> Json | Outcome:
        assert isinstance(context, RunnerContext)
        db = context.runtime.db
        if context.memo.get("attempt") != context.attempt:
            child = await self._prepare(context)
            context.subflows.append(child)
            if not self.wait:
                return {"executionId": child.id}
            context.memo = {"attempt": context.attempt, "executionId": child.id}
        elif not (subflow := await executions.find(db, context.memo["executionId"])):
            raise NotFound(f"there is no execution {context.memo['executionId']!r}")
        elif (state := subflow.state) not in UNFINISHED:
            outputs: Json = {"executionId": subflow.id, "state": state.value}
            if subflow.outputs is not None:
                outputs["outputs"] = subflow.outputs
            if state is State.SUCCESS or not self.transmit_failed:
                return outputs
            message = f"the subflow {self._name} ({subflow.id}) ended {state}: {subflow.error}"
            return Outcome(State.WARNING if state is State.WARNING else State.FAILED, outputs, message)
        # The subflow's end wakes this execution. The time only covers an end that came while it was awake.
        raise Wait(db.now() + timedelta(seconds=30))

    @property
    def _name(self) -> str:
        """The flow's name in an error. It shows where the namespace ends, which `model.withheld` must know."""
        return f"{self.namespace}{'/' if '.' in self.flow_id else '.'}{self.flow_id}"

    async def _prepare(self, context: RunnerContext) -> NewExecution:
        key, parent, cause = f"{self.namespace}.{self.flow_id}", context.execution, context.actor.cause
        assert cause
        target = await context.runtime.flows.find(key)
        if target.disabled:
            raise AssetdError(f"the flow {self._name} is disabled")
        if parent.depth >= _DEEPEST:
            raise AssetdError(f"stopped a loop: subflows are nested {_DEEPEST} deep, at {parent.flow} -> {key}")
        if context.secrets.mask_data(self.inputs) != self.inputs:
            raise AssetdError("an input holds a secret, and inputs are stored. Call secret() in the subflow instead")
        depth = parent.depth + 1
        return NewExecution(key, target.revision, *cause, inputs=self.inputs or None, parent=parent.id, depth=depth)
