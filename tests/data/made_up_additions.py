"""assetd with an action added as docs/architecture.md says, and with the trigger type of that page in `every.py`."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import action
from assetd.cli import assets as commands
from assetd.cli.commands import command
from assetd.cli.main import main
from assetd.flows.triggers import TYPES
from assetd.model.actors import Actor
from assetd.model.fields import Duration, Namespace
from assetd.runtime import Runtime
from assetd.web import assets as routes
from assetd.web.routes import Route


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


TYPES["assetd.trigger.Every"] = "every:Every"
command(commands.app, "echo", echo)
routes.ROUTES.append(Route("GET", "/api/v1/{tenant}/assets/echo", echo))
main()
