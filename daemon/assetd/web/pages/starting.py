"""The forms that run a flow, and that backfill it."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import web

from assetd.app import readiness, starting
from assetd.app.readiness import FilledJson
from assetd.model.errors import BadInput, Forbidden, Refused
from assetd.model.executions import new_id
from assetd.web.pages.links import url
from assetd.web.pages.remedies import asked_and_done
from assetd.web.pages.rendering import see_other, show
from assetd.web.problems import status_of
from assetd.web.routes import Call

_MOST_LISTED = 200
_FLAG = re.compile(r"--(from|to|partition|event|date|trigger)\b")


class _Periods(NamedTuple):
    counts: Counter[str]
    listed: list[FilledJson]


async def ask_to_run(call: Call, id: str) -> web.Response:
    return await _run_form(call, id, {name: call.text(name) for name in call.request.query})


async def run(call: Call, id: str) -> web.Response:
    form = call.form()
    inputs = {name.removeprefix("input."): value for name, value in form.items() if name.startswith("input.") and value}
    cue = {name: form.get(name, "").strip() or None for name in ("event", "date", "partition", "trigger")}
    try:
        queued = await call(starting.start, id, inputs=inputs, labels=None, idempotency_key=form.get("key"), **cue)
    except Forbidden:
        raise
    except (BadInput, Refused) as error:
        return await _run_form(call, id, form, error)
    return see_other(url("execution", queued["id"]))


async def _run_form(
    call: Call, id: str, given: Mapping[str, str], error: BadInput | Refused | None = None
) -> web.Response:
    """Each form has an idempotency key of its own, so sending it twice starts one execution."""
    options, status = await call(starting.options, id), status_of(error) if error else 200
    return await show(call, "run_flow", status, flow=id, options=options, given=given, key=new_id(), error=_told(error))


async def backfill(call: Call, id: str) -> web.Response:
    """GET lists what the range in the query would queue, and POST queues that."""
    call.actor.require_all_namespaces()
    options, is_done = await call(starting.options, id), call.request.method == "POST"
    given = {name: call.text(name).strip() for name in ("first", "last", "trigger", "missing")}
    periods = error = None
    try:
        periods = await _fill(call, id, given, dry_run=not is_done) if is_done or given["first"] else None
    except BadInput as refused:
        error = refused
    shown = {"options": options, "given": given, "periods": periods, "is_done": is_done, "error": _told(error)}
    return await show(call, "backfill", 400 if error else 200, flow=id, **shown)


async def _fill(call: Call, id: str, given: Mapping[str, str], *, dry_run: bool) -> _Periods:
    periods, last = _Periods(Counter(), []), given["last"] or given["first"]
    trigger, missing = given["trigger"] or None, bool(given["missing"])
    every = call(
        readiness.backfill, id, first=given["first"], last=last, trigger=trigger, missing=missing, dry_run=dry_run
    )
    async for one in every:
        periods.counts[one["state"]] += 1
        if len(periods.listed) < _MOST_LISTED:
            periods.listed.append(one)
    return periods


def _told(error: Exception | None) -> str:
    """The message, with the names of the form's fields in place of the command's flags."""
    message = _FLAG.sub(lambda flag: f"“{flag[1].capitalize()}”", str(error or ""))
    return message.replace("add --allow-many", "use `assetd backfill --allow-many`")


ROUTES = [
    *asked_and_done("/flows/{id}/run", ask_to_run, run),
    *asked_and_done("/flows/{id}/backfill", backfill, backfill),
]
