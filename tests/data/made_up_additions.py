"""assetd with the modules of `more/` in its package `app`, a command for one, and the trigger type of `every.py`."""

import assetd.app
from assetd.cli.assets import app
from assetd.cli.main import main
from assetd.cli.output import DEFAULT, Output
from assetd.cli.session import session
from assetd.flows.triggers import TYPES


@app.command
async def echo(not_before: str, /, *, output: Output = DEFAULT):
    async with session() as call:
        output.one(await call("echoes.echo", not_before=not_before))


assetd.app.__path__.append("more")
TYPES["assetd.trigger.Every"] = "every:Every"
main()
