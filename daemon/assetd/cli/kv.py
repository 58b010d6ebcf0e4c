"""The kv commands."""

from typing import Annotated

from cyclopts import App, Parameter

from assetd.cli.actions import kv
from assetd.cli.output import DEFAULT, Output, print_json, say
from assetd.cli.session import session
from assetd.model.values import as_text, json_or_text

app = App(name="kv")


@app.command(name="list")
async def list_keys(namespace: str | None = None, /, *, output: Output = DEFAULT) -> None:
    """List the keys of a namespace, or of all."""
    async with session() as call:
        entries = await call(kv.entries, namespace=namespace, limit=output.rows)
    await output.many(entries, {"NAMESPACE": "namespace", "KEY": "key", "VALUE": "value"})


@app.command
async def get(namespace: str, key: str, /, *, output: Output = DEFAULT) -> None:
    """Print a value."""
    async with session() as call:
        entry = await call(kv.get, namespace=namespace, key=key)
    print_json(entry) if output.json else say(as_text(entry["value"]))


@app.command(name="set")
async def set_key(namespace: str, key: str, value: Annotated[str, Parameter(allow_leading_hyphen=True)], /) -> None:
    """Store a value. It is read as JSON where it can be, and is text otherwise."""
    async with session() as call:
        await call(kv.put, namespace=namespace, key=key, value=json_or_text(value))


@app.command
async def delete(namespace: str, key: str, /) -> None:
    """Delete a key."""
    async with session() as call:
        await call(kv.delete, namespace=namespace, key=key)
