"""An action, written as docs/architecture.md says."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import action
from assetd.model.actors import Actor
from assetd.model.fields import Duration, Namespace
from assetd.runtime import Runtime


class EchoJson(TypedDict):
    namespace: str | None
    seconds: float | None


@action("read")
async def echo(
    runtime: Runtime,
    actor: Actor,
    *,
    namespace: Namespace | None = None,
    not_before: Annotated[Duration | None, Field(description="An age.")] = None,
) -> EchoJson:
    """Give the arguments back."""
    return EchoJson(namespace=namespace, seconds=not_before and not_before.total_seconds())
