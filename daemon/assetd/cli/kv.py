"""The kv commands."""

from typing import Annotated, Any

from cyclopts import App, Parameter

from assetd.cli.assets import json_or_text
from assetd.cli.output import DEFAULT, Output, print_json, say
from assetd.cli.session import session
from assetd.model.errors import NotFound
from assetd.model.fields import Model, Name, Namespace
from assetd.model.problems import validate
from assetd.model.times import iso
from assetd.model.values import Json, as_text, check, storable
from assetd.storage import kv as sql

app = App(name="kv")


class _Key(Model):
    namespace: Namespace
    key: Name


@app.command(name="list")
async def list_keys(namespace: str | None = None, /, *, output: Output = DEFAULT) -> None:
    """List the keys of a namespace, or of all."""
    async with session() as runtime:
        entries = map(_describe, await sql.entries(runtime.db, namespace and storable(namespace), output.rows))
        await output.many(entries, {"NAMESPACE": "namespace", "KEY": "key", "VALUE": "value"})


@app.command
async def get(namespace: str, key: str, /, *, output: Output = DEFAULT) -> None:
    """Print a value."""
    row = await _run(sql.get, namespace, key)
    print_json(_describe(row)) if output.json else say(as_text(row.value))


@app.command(name="set")
async def set_key(namespace: str, key: str, value: Annotated[str, Parameter(allow_leading_hyphen=True)], /) -> None:
    """Store a value. It is read as JSON where it can be, and is text otherwise."""
    checked = check(json_or_text(value), 100)
    validate(_Key, {"namespace": namespace, "key": key})
    async with session() as runtime:
        await sql.put(runtime.db, namespace, key, checked)


@app.command
async def delete(namespace: str, key: str, /) -> None:
    """Delete a key."""
    await _run(sql.delete, namespace, key)


async def _run(work: Any, namespace: str, key: str) -> Any:
    validate(_Key, {"namespace": namespace, "key": key})
    async with session() as runtime:
        if row := await work(runtime.db, namespace, key):
            return row
    raise NotFound(f"{namespace} has no key {key!r}")


def _describe(row: sql.Entry) -> Json:
    return {"namespace": row.namespace, "key": row.key, "value": row.value, "updated": iso(row.updated)}
