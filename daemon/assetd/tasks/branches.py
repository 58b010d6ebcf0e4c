"""Tasks that choose one of several lists of tasks, and run it."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Self

from pydantic import Field, model_validator

from assetd.flows.steps import Branching, Entry, is_true
from assetd.model.errors import BadInput
from assetd.model.problems import Path
from assetd.model.values import Json
from assetd.plugin import Context, Model, Outcome, Text
from assetd.runner.attempt import RunnerContext


class _Choice(Branching):
    async def run(self, context: Context) -> Outcome:
        assert isinstance(context, RunnerContext)
        if not context.memo:
            branch, outputs = self.choose(context.step.lists)
            if (begun := context.begun_branch()) and begun != branch:
                context.log("WARN", f"Stays in {'.'.join(map(str, begun))}, which an earlier attempt has begun.")
                branch, outputs = begun, outputs | self.outputs_of(begun)
            await context.remember(branch=list(branch), outputs=context.secrets.mask_data(outputs))
        outcome = await context.run_branch(tuple(context.memo["branch"]), context.memo["outputs"])
        return outcome._replace(outputs=context.memo["outputs"])

    @abstractmethod
    def choose(self, branches: Collection[Path]) -> tuple[Path, Json]:
        """The branch to run, and the task's outputs."""

    @abstractmethod
    def outputs_of(self, branch: Path) -> Json:
        """The outputs that follow from the branch alone."""


class _IfBranches(Model):
    then: list[Entry] = Field(min_length=1)
    else_: list[Entry] = Field([], alias="else")


class If(_Choice):
    branches = _IfBranches

    condition: Text

    def choose(self, branches: Collection[Path]) -> tuple[Path, Json]:
        branch = ("then",) if is_true(self.condition) else ("else",)
        return branch, self.outputs_of(branch)

    def outputs_of(self, branch: Path) -> Json:
        return {"evaluationResult": branch == ("then",)}


class _SwitchBranches(Model):
    cases: dict[Text, list[Entry]] = {}
    defaults: list[Entry] = []

    @model_validator(mode="after")
    def _has_tasks(self) -> Self:
        if not (self.cases or self.defaults):
            raise BadInput("a Switch needs `cases` or `defaults`")
        return self


class Switch(_Choice):
    branches = _SwitchBranches

    value: Text

    def choose(self, branches: Collection[Path]) -> tuple[Path, Json]:
        cases = (("cases", self.value), ("cases", self.value.strip()))  # A block of YAML ends in a line break.
        branch = next((case for case in cases if case in branches), ("defaults",))
        return branch, {"value": self.value} | self.outputs_of(branch)

    def outputs_of(self, branch: Path) -> Json:
        return {"defaults": True} if branch == ("defaults",) else {"value": branch[1], "defaults": False}
