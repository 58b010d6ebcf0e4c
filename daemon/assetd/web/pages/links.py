"""Where each named thing has its page, and links to it."""

import re
from collections.abc import Callable, Iterable
from urllib.parse import quote, urlencode

from markupsafe import Markup, escape

from assetd.model.names import is_hashed
from assetd.model.values import Json, printable

SECTIONS = {
    "asset": "assets",
    "event": "events",
    "execution": "executions",
    "flow": "flows",
    "group": "waiting",
    "run": "runs",
}
"""A flow is given as namespace.id, and may be an outside job. A run is one of an outside job."""
UNLABELLED = re.compile(r"<!--label (\S+?)-->")
"""Where an asset's label belongs. Users' text cannot pass for this, since its `<` is escaped."""

_OUR_ID = re.compile(r"[a-zA-Z0-9]{22}")


def url(kind: str, id: object, *below: str, **query: object) -> str:
    """The path of a thing's page, or of a page below that. Empty parameters are left out."""
    # A browser drops a step of dots from a path. Only a run can have such an id, and a suffix is passed over there.
    step = f"{id}@" if id in (".", "..") else quote(str(id), safe=":@")
    path = "/".join(("", SECTIONS[kind], step, *below))
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


def label(asset_id: str) -> Markup:
    """What people call an asset. For an id with a hash, `rendering.show` puts in the dataset's name."""
    return Markup("<!--label {}-->").format(quote(asset_id)) if is_hashed(asset_id) else escape(printable(asset_id))


def asset_link(id: str, partition: str | None = None) -> Markup:
    title = Markup(' title="{}"').format(id) if is_hashed(id) else ""
    return Markup('<a href="{}"{}>{}</a>').format(url("asset", id, partition=partition), title, label(id))


def flow_link(key: str) -> Markup:
    return Markup('<a href="{}">{}</a>').format(url("flow", key), printable(key))


def _id_link(kind: str) -> Callable[[object], Markup]:
    return lambda id: Markup('<a class="id" href="{}">{}</a>').format(url(kind, id), printable(str(id)))


execution_link, group_link = _id_link("execution"), _id_link("group")


def run_url(run: Json) -> str:
    """The page for a task run's JSON, as events and usages have it, be it of a flow of ours or of an outside job.

    An outside run's id need not be unique, so its job goes with it. `/runs` leads on to an execution of ours, and to
    the job if the run is no longer kept.
    """
    flow, execution = f"{run['namespace']}.{run['flowId']}", run.get("executionId")
    id = execution if _OUR_ID.fullmatch(execution or "") else run.get("taskRunId") or execution
    return url("run", id, flow=flow, task=run.get("taskId")) if id else url("flow", flow)


def linked(
    text: str,
    assets: Iterable[str | None] = (),
    flows: Iterable[str | None] = (),
    executions: Iterable[str | None] = (),
) -> Markup:
    """A sentence in which each of these names is a link."""
    kinds = ((assets, asset_link), (flows, flow_link), (executions, execution_link))
    links = {name: link(name) for names, link in kinds for name in names if name and name in text}
    if not links:
        return escape(printable(text))
    longest_first = "|".join(map(re.escape, sorted(links, key=len, reverse=True)))
    parts = re.split(rf"(?<![\w.-])({longest_first})(?![\w-]|[.:]\w)", text)
    return Markup().join(links[part] if number % 2 else printable(part) for number, part in enumerate(parts))
