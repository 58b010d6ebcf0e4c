"""An asset's page: is it up to date, and if not, why? Below it lies the page of its impact."""

from datetime import date
from typing import NamedTuple

from aiohttp import web

from assetd.app import assets, lineage, readiness
from assetd.app.assets import MOST_RESULTS, FoundAssetJson
from assetd.catalog.impact import ImpactJson
from assetd.model.errors import TooLarge
from assetd.model.partitions import sort_key
from assetd.triggers.steps import StepJson
from assetd.web.pages.events import history_page
from assetd.web.pages.graph import drawn_graph
from assetd.web.pages.paging import PAGE
from assetd.web.pages.rendering import show
from assetd.web.routes import Call, Route

_FIRST_FEW = 10
_LINKS_AT_A_GLANCE, _MOST_LINKS = 200, 1000
"""How many links of one step the impact follows, on the asset's page and on its own."""

_VERDICTS = {
    "UP_TO_DATE": ("success", "Up to date", ""),
    "RUNNING": ("running", "Being written now", "An update is on its way"),
    "QUEUED": ("running", "An update is on its way", "An update is on its way"),
    "HELD": ("warning", "Not up to date: its flow is waiting", "Not up to date: a flow upstream is waiting"),
    "PAUSED": ("warning", "Not up to date: its flow is paused", "Not up to date: a flow upstream is paused"),
    "FAILED": ("failed", "Not up to date: a run has failed", "Not up to date: a run upstream has failed"),
    "CHECK_FAILED": ("failed", "A check has failed", "Not up to date: a check upstream has failed"),
    "NOT_WRITTEN": ("warning", "Not up to date", "Not up to date: an input is behind"),
    "HIDDEN": ("warning", "Not up to date", "Not up to date"),
}
"""For the reason of the root cause: the tone, and the words if it lies with the asset itself, or else upstream."""


class Verdict(NamedTuple):
    tone: str
    words: str
    steps: list[StepJson]
    """Those that say more than the words do."""


class Impact(NamedTuple):
    rows: list[ImpactJson]
    has_next: bool
    is_cut: bool
    """It stops at a step with too many links."""


async def asset(call: Call, id: str) -> web.Response:
    found = await call(assets.find, id)
    asked, id, partition = id, found["id"], call.text("partition") or None
    steps = await call(readiness.why, id, partition=partition)
    return await show(
        call,
        "asset",
        asset=found,
        other_name=asked if asked in found["names"] else None,
        partition=partition,
        live=steps[-1]["reason"] in ("RUNNING", "QUEUED", "HELD"),
        verdict=_verdict(found, steps, partition),
        calendar=await call(readiness.calendar, id, at=call.text("at") or partition),
        has_more_results=len(found["checks"]) + len(found["failures"]) == MOST_RESULTS,
        is_chosen=lambda key: bool(partition) and sort_key(key) == sort_key(partition or ""),
        day_of=date.fromisoformat,
        drawn=await drawn_graph(call, id),
        impact=await _impact(call, id, None, 0, _FIRST_FEW, _LINKS_AT_A_GLANCE),
        history=await history_page(call, id, ["writes", "failures", "checks"], _FIRST_FEW),
    )


def _verdict(asset: FoundAssetJson, steps: list[StepJson], partition: str | None) -> Verdict:
    cause = steps[-1]
    is_idle = len(steps) == 1 and cause["reason"] in ("NOT_WRITTEN", "HIDDEN")
    if not asset["lastWrite"] and steps[1:] and steps[1]["asset"] == asset["id"]:
        steps = steps[1:]  # The first only says that it is not written.
    if asset["deleted"]:
        return Verdict("warning", "Deleted", [] if is_idle else steps)
    if is_idle and not asset["lastWrite"] and not partition:
        return Verdict("", "Never written" if asset["exists"] else "Does not exist yet", steps)
    tone, own, upstream = _VERDICTS[cause["reason"]]
    if cause["detail"].startswith("its source "):
        own, upstream = "Not up to date: its source has an error", "Not up to date: a source upstream has an error"
    return Verdict(tone, own if cause["asset"] == asset["id"] else upstream, steps)


async def impact(call: Call, id: str) -> web.Response:
    found, column, first = await call(assets.find, id), call.text("column") or None, call.number("from", 1, 10_000)
    reached = await _impact(call, found["id"], column, first - 1, PAGE, _MOST_LINKS)
    return await show(call, "impact", asset=found, column=column, impact=reached, next=first + PAGE)


async def _impact(call: Call, id: str, column: str | None, skip: int, size: int, most_links: int) -> Impact:
    rows: list[ImpactJson] = []
    try:
        async for one in call(lineage.impact, id, column=column, most_links=most_links):
            if len(rows) == skip + size:
                return Impact(rows[skip:], has_next=True, is_cut=False)
            rows.append(one)
    except TooLarge:
        return Impact(rows[skip:], has_next=False, is_cut=True)
    return Impact(rows[skip:], has_next=False, is_cut=False)


ROUTES = [Route("GET", "/assets/{id}", asset), Route("GET", "/assets/{id}/impact", impact)]
