"""The steps of an answer to `why`, and the assets that they are about."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from pydantic import Field
from typing_extensions import TypedDict

from assetd.model.partitions import Partition
from assetd.model.values import Json
from assetd.storage.flows import StoredFlow
from assetd.storage.sources import SourceState
from assetd.triggers.inputs import Standing
from assetd.triggers.matcher import LoadedTrigger

Reason = Literal["UP_TO_DATE", "HELD", "QUEUED", "RUNNING", "PAUSED", "FAILED", "CHECK_FAILED", "NOT_WRITTEN", "HIDDEN"]
Remedy = Literal["RETRY", "RUN", "RESUME", "RELEASE"]


class StepJson(TypedDict):
    asset: str
    partition: str | None
    flow: str | None
    reason: Reason
    detail: str
    inputs: Annotated[list[str], Field(description="The assets that it waits for, or that are newer.")]
    execution: str | None
    run: Annotated[Json | None, Field(description="The task run that has failed, or that is going outside.")]
    group: str | None
    remedy: Annotated[Remedy | None, Field(description="What an operator can do to its execution, flow or group.")]


class Subject(NamedTuple):
    """An asset or one of its partitions, as it stands, and what writes it."""

    id: str
    partition: Partition | None
    written: datetime | None
    standing: Standing
    writers: dict[str, str]
    """The flows and the outside jobs, each with its namespace."""
    ours: list[StoredFlow]
    triggers: list[LoadedTrigger]
    inputs: list[str]
    named_inputs: set[str]
    """Those that it is made from by a flow that the actor may see."""
    gap: str | None
    sources: list[SourceState]
    is_seen: bool

    @property
    def runnable(self) -> list[StoredFlow]:
        return [one for one in self.ours if not (one.removed or one.disabled)]

    @property
    def partition_names(self) -> set[str]:
        """What its flows call its partition."""
        if not self.partition:
            return set()
        key = self.partition.name
        return {key, *(name for one in self.triggers for name in one.trigger.partitions_of_key(key))}

    def step(
        self,
        reason: Reason,
        detail: str,
        *,
        flow: str | None = None,
        inputs: Sequence[str] = (),
        execution: str | None = None,
        run: Json | None = None,
        group: str | None = None,
        remedy: Remedy | None = None,
    ) -> StepJson:
        """A step about it. If the actor may not see it, the asset is left empty, for `as_far_as_seen`."""
        return StepJson(
            asset=self.id if self.is_seen else "",
            partition=self.partition.name if self.partition else None,
            flow=flow,
            reason=reason,
            detail=detail,
            inputs=list(inputs),
            execution=execution,
            run=run,
            group=group,
            remedy=remedy,
        )

    def of_others(self, reason: Reason) -> StepJson:
        """A step about a flow of it that the actor may not see."""
        state = "has failed" if reason == "FAILED" else f"is {reason.lower()}"
        return self.step(reason, f"a flow that this token may not see {state}")


def as_far_as_seen(steps: list[StepJson]) -> list[StepJson]:
    """Puts one HIDDEN step in the place of all from the first whose asset the actor may not see."""
    count = next((number for number, step in enumerate(steps) if not step["asset"]), None)
    if count is None:
        return steps
    detail = "the cause lies upstream, in a namespace that this token may not see"
    return [*steps[:count], plain_step(steps[count - 1]["asset"], steps[count - 1]["partition"], "HIDDEN", detail)]


def plain_step(asset: str, partition: str | None, reason: Reason, detail: str) -> StepJson:
    """A step that names nothing but its asset."""
    return StepJson(
        asset=asset,
        partition=partition,
        flow=None,
        reason=reason,
        detail=detail,
        inputs=[],
        execution=None,
        run=None,
        group=None,
        remedy=None,
    )
