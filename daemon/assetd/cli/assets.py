"""The asset commands."""

from typing import Annotated, Any, Literal

from cyclopts import App, Parameter, validators

from assetd.cli import graphs
from assetd.cli.actions import assets, lineage
from assetd.cli.arguments import pairs
from assetd.cli.output import (
    DEFAULT,
    Output,
    describe_check,
    describe_failed_run,
    note,
    print_json,
    print_table,
    say,
    seconds_of,
)
from assetd.cli.session import session
from assetd.model.graph import Graph
from assetd.model.times import parse_duration
from assetd.model.values import json_or_text, storable

app = App(name="asset")

Metadata = Annotated[list[str] | None, Parameter(alias="-m", json_list=False)]
Owner = Annotated[
    str | None, Parameter(help="Act as this user's locks' holder. By default, your login name or your token.")
]
AssetId = Annotated[
    str, Parameter(converter=lambda kind, tokens: storable(tokens[0].value), help="The asset's id, or an alias.")
]


@app.command(name="list")
async def list_assets(
    *,
    search: str = "",
    namespace: str | None = None,
    type: str | None = None,
    metadata: Metadata = None,
    output: Output = DEFAULT,
) -> None:
    """List assets, by id.

    Parameters
    ----------
    search
        Only those with all of these words in their id, display name, description or other names.
    namespace
        Only those of this namespace and its children.
    type
        Only those of this type.
    metadata
        KEY=VALUE: only those with this metadata.
    """
    wanted = pairs(metadata, "--metadata")
    async with session() as call:
        await output.many(
            call(assets.search, words=storable(search), namespace=namespace, type=type, metadata=wanted),
            {
                "ID": "id",
                "TYPE": "type",
                "NAMESPACE": lambda asset: asset["namespace"] or "Global",
                "UPDATED": lambda asset: seconds_of(asset["updated"]),
            },
        )


@app.command
async def show(id: AssetId, /, *, output: Output = DEFAULT) -> None:
    """Show an asset, with its other names, its columns, and the checks and failures that stand."""
    async with session() as call:
        asset = await call(assets.show, id=id)
    if output.json:
        print_json(asset)
        return
    lists = {"names": asset["names"], "columns": [f"{one['name']} {one['type'] or ''}" for one in asset["columns"]]}
    lists |= {
        "checks": [*map(describe_check, asset["checks"])],
        "failures": [*map(describe_failed_run, asset["failures"])],
    }
    rows = [(name, value) for name, value in asset.items() if name not in lists]
    for name, lines in lists.items():
        rows += [(" " if index else name, line) for index, line in enumerate(lines or ["-"])]
    print_table(rows)


@app.command(name="set")
async def set_asset(
    id: AssetId,
    /,
    *,
    type: str | None = None,
    namespace: str | None = None,
    display_name: str | None = None,
    description: str | None = None,
    metadata: Metadata = None,
    owner: Owner = None,
    json: bool = False,
) -> None:
    """Create an asset, or change the fields that you give.

    Parameters
    ----------
    type
        Needed to create it.
    metadata
        KEY=VALUE, once for each key. A value is read as JSON where it can be, and null removes the key.
    """
    entry: Any = {
        "id": id,
        "type": type,
        "namespace": namespace,
        "displayName": display_name,
        "description": description,
    }
    entry["metadata"] = {key: json_or_text(value) for key, value in pairs(metadata, "--metadata").items()}
    async with session() as call:
        asset = await call(assets.put, asset=entry, owner=owner)
    print_json(asset) if json else say(
        f"{asset['id']} is {'created' if asset['created'] == asset['updated'] else 'updated'}."
    )


@app.command
async def delete(id: AssetId, /, *, owner: Owner = None) -> None:
    """Delete an asset. Its events stay."""
    async with session() as call:
        await call(assets.delete, id=id, owner=owner)
    say(f"{id} is deleted.")


@app.command
async def alias(id: AssetId, other: str, /, *, remove: bool = False) -> None:
    """Make another name mean an asset, in reports, flows, commands and routes.

    Parameters
    ----------
    other
        An id, or an OpenLineage dataset as NAMESPACE/NAME.
    remove
        Take that name from the asset.
    """
    async with session() as call:
        asset_id = await call(lineage.alias, id=id, other=other, remove=remove)
    say(f"{other} {'no longer' if remove else 'now'} means {asset_id}.")


@app.command
async def rename(old: AssetId, new: Annotated[str, Parameter(help="The id that it gets.")], /) -> None:
    """Change an asset's id. The old one stays as an alias, and its history, edges and lock follow."""
    async with session() as call:
        renamed = await call(lineage.rename, id=old, to=new)
    say(f"{renamed['formerId']} is now {renamed['id']}. The old id stays as an alias.")


@app.command
async def merge(source: AssetId, into: AssetId, /) -> None:
    """Make two assets one. The first becomes an alias of the second, which gets its history, edges and names."""
    async with session() as call:
        merged = await call(lineage.merge, id=source, into=into)
    say(f"{merged['formerId']} is merged into {merged['id']}, and stays as an alias.")


@app.command
async def lock(id: AssetId, /, *, ttl: str = "PT5M", owner: Owner = None) -> None:
    """Refuse others' writes to an asset.

    Parameters
    ----------
    ttl
        For how long, such as PT30M or 2h. Each of your own writes starts that time again.
    """
    duration = parse_duration(ttl)
    async with session() as call:
        held = await call(assets.lock, id=id, ttl=duration, owner=owner)
    say(f"{id} is locked by {held['owner']} until {held['lockedUntil']}.")


@app.command
async def unlock(id: AssetId, /) -> None:
    """Release the lock on an asset, whoever holds it."""
    async with session() as call:
        released = await call(assets.unlock, id=id)
    say(f"{id} is unlocked." if released else f"{id} was not locked.")


@app.command
async def usages(id: AssetId, /, *, output: Output = DEFAULT) -> None:
    """List the task runs that read or wrote an asset, newest first."""
    async with session() as call:
        await output.many(
            call(assets.usages, id=id),
            {
                "TIME": lambda usage: seconds_of(usage["created"]),
                "AS": "direction",
                "FLOW": lambda usage: f"{usage['namespace']}.{usage['flowId']}",
                "TASK": "taskId",
                "STATE": "state",
                "EXECUTION": lambda usage: usage["executionId"] or usage["taskRunId"],
            },
        )


@app.command
async def impact(
    id: AssetId, /, *, column: str | None = None, upstream: bool = False, output: Output = DEFAULT
) -> None:
    """List what depends on an asset or on one of its columns, nearest first.

    Parameters
    ----------
    column
        Follow this column alone.
    upstream
        List what it depends on instead.
    """
    async with session() as call:
        await output.many(
            call(lineage.impact, id=id, column=column, upstream=upstream),
            {"DEPTH": "depth", "ASSET": "id", "COLUMN": "column", "THROUGH": lambda found: ", ".join(found["flows"])},
        )


@app.command(name="graph")
async def show_graph(
    id: AssetId,
    /,
    *,
    format: Literal["tree", "mermaid", "dot"] = "tree",
    depth: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=100))] = 10,
    all: bool = False,
    output: Output = graphs.DEFAULT,
) -> None:
    """Show what feeds an asset, and what it feeds. --limit counts assets and flows.

    Parameters
    ----------
    format
        A tree for reading, or the source of a diagram.
    depth
        How many flows away to go.
    all
        Also show the stale edges, by which data flowed once.
    """
    async with session() as call:
        found = Graph.of(await call(lineage.graph, id=id, depth=depth, all=all, most_nodes=output.limit or 2**31))
    if output.json:
        print_json(found.to_json())
    else:
        say("\n".join({"tree": graphs.tree, "mermaid": graphs.mermaid, "dot": graphs.dot}[format](found)))
    if found.truncated:
        note("There is more. Raise --depth or --limit to see it.")
