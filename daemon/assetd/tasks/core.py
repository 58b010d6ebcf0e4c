"""Tasks that log, return values or fail."""

from typing import Annotated, Any, Literal

from assetd.flows.steps import is_true
from assetd.model.fields import ONE_OR_MORE
from assetd.plugin import ANY_CASE, AssetdError, Context, Map, Task, Text


class Log(Task):
    message: Annotated[list[Text], ONE_OR_MORE]
    level: Annotated[Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR"], ANY_CASE] = "INFO"

    async def run(self, context: Context) -> None:
        for message in self.message:
            context.log(self.level, message.rstrip("\n"))


class Return(Task):
    format: Text = ""

    async def run(self, context: Context) -> dict[str, Any]:
        return {"value": self.format}


class OutputValues(Task):
    values: Map[object] = {}

    async def run(self, context: Context) -> dict[str, Any]:
        return {"values": self.values}


class Fail(Task):
    error_message: Text = "Task failure"
    condition: Text = "true"

    async def run(self, context: Context) -> None:
        if is_true(self.condition):
            raise AssetdError(self.error_message)
