"""Deadline: starts a flow at the ticks of a cron expression, if an asset is missing by then."""

import re
from datetime import datetime
from functools import cached_property
from typing import Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from assetd.expressions import ExpressionError, Scope, Template
from assetd.expressions.templated import Templated
from assetd.flows.store import FlowStore
from assetd.flows.triggers import Clock, Tick
from assetd.model.actors import Actor
from assetd.model.causes import describe_steps
from assetd.model.errors import BadInput
from assetd.model.facts import Moment, Need, Wanted
from assetd.model.fields import AssetId, Many, Model
from assetd.model.partitions import Partition, checked_key
from assetd.model.problems import Invalid, Path, Problem
from assetd.model.times import parse_time
from assetd.model.values import Json
from assetd.storage import events, head
from assetd.storage.database import Database
from assetd.triggers.inputs import RequiredChecks, checks_hold_at, is_there, to_seconds
from assetd.triggers.judge import Judge
from assetd.triggers.schedule import Schedule
from assetd.triggers.why import Inquiry

_MOST_EXPLAINED = 50


class _Key(Model):
    partition: str | None = None


class Deadline(Schedule, _Key):
    all_of: Many[AssetId] = Field(min_length=1)
    required_checks: RequiredChecks | None = Field(None, alias="checks")

    @model_validator(mode="after")
    def _partition_compiles(self) -> Self:
        _ = self._key
        if unknown := re.search(r"\btrigger\.(?!(?:date|previous|next)\b)\w+", self.partition or ""):
            message = f"cannot read {unknown[0]}. Use trigger.date, trigger.previous or trigger.next"
            raise Invalid([Problem(("partition",), message)])
        return self

    @cached_property
    def _key(self) -> Templated[_Key]:
        return Templated(_Key, {"partition": self.partition})

    @property
    def templates(self) -> dict[Path, Template]:
        return super().templates | self._key.templates

    @property
    def watches(self) -> bool:
        return bool(self.required_checks)

    def asset_ids(self) -> list[str]:
        return self.all_of

    async def tick(self, db: Database, clock: Clock) -> Tick:
        tick = await super().tick(db, clock)
        if not (tick.variables and tick.time):
            return tick
        partition, flows = await self.partition_of(tick.variables), FlowStore(db)
        at = Moment(await events.position_before(db, tick.time, (await head.read(db)).event), tick.time)
        judge = Judge(db, clock.config, flows)
        if not (reasons := await self._missing(judge, partition, at, parse_time(tick.variables["previous"]))):
            return Tick(tick.next_due)
        inquiry = Inquiry(db, clock.config, flows, Actor())
        for name in list(reasons)[:_MOST_EXPLAINED]:
            steps = await inquiry.steps(name, partition and partition.name, ZoneInfo(self.timezone))
            reasons[name] = reasons[name] if steps[0]["reason"] == "UP_TO_DATE" else describe_steps(steps)
        found: Json = {"missing": list(reasons), "reasons": reasons, **(partition.variables() if partition else {})}
        return Tick(tick.next_due, tick.variables | found, tick.time)

    async def partition_of(self, variables: Json) -> Partition | None:
        try:
            key = (await self._key.resolve(Scope({"trigger": variables}))).partition
        except ExpressionError as error:
            raise BadInput(f"partition: {error}") from None
        return None if key is None else Partition.of(checked_key(key), ZoneInfo(self.timezone))

    async def _missing(
        self, judge: Judge, partition: Partition | None, at: Moment, previous: datetime
    ) -> dict[str, str]:
        """The assets that were missing at the tick, each with what it lacked."""
        needs = [Need(name, partition) for name in self.all_of]
        wanted = Wanted(written=set(needs), checked=set(needs if self.required_checks else ()))
        facts = (await judge.facts(wanted, at.position, at.position)).checked_by(at.time)
        written = {} if partition else await events.last_written(judge.db, self.all_of, at)
        missing = {}
        for need in needs:
            if partition and not is_there(need, facts, at):
                missing[need.name] = f"{need.name} {partition.name}: not written by {to_seconds(at.time)}"
            elif not partition and (written[need.name] or previous) <= previous:
                missing[need.name] = f"{need.name}: not written from {to_seconds(previous)} to {to_seconds(at.time)}"
            elif self.required_checks and (hold := checks_hold_at(need, self.required_checks, facts, at)):
                missing[need.name] = hold.detail
        return missing
