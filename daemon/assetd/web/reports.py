"""The routes that take reports and OpenLineage events."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal, NotRequired

import orjson
from aiohttp import web
from pydantic import Field
from typing_extensions import TypeAliasType, TypedDict

from assetd.app import reports
from assetd.app.reports import ReceiptJson, RefusalJson
from assetd.config import documents
from assetd.model.batches import batches
from assetd.model.errors import AssetdError, BadInput, TooLarge, skipping_errors
from assetd.model.problems import MOST_PROBLEMS_SHOWN
from assetd.model.reports import LARGE_REPORT, Receipt, Report, check_size, parse_reports
from assetd.model.values import Json, sized, storable
from assetd.openlineage.datasets import dig
from assetd.web import outages
from assetd.web.abridging import read_event
from assetd.web.bodies import check_values
from assetd.web.pieces import PIECE, Span
from assetd.web.problems import problem, status_of
from assetd.web.routes import Call, Route, answer

_CHUNK = 500
_MOST_ITEMS = 100_000
_TOLD_IN_FULL = 100
"""The wrong items of an array past this many get one short line each."""
_yaml_readers = ThreadPoolExecutor(2)
"""Apart from the loop's few threads, which other requests need."""

Results = list[Receipt | AssetdError]
Sized = list[tuple[Any, int]]


Reports = TypeAliasType("Reports", Report | list[Report])
Receipts = TypeAliasType("Receipts", ReceiptJson | list[ReceiptJson])
OpenLineageEvent = TypeAliasType(
    "OpenLineageEvent", Annotated[Json, Field(description="A RunEvent, a JobEvent or a DatasetEvent of OpenLineage.")]
)
OpenLineageEvents = TypeAliasType("OpenLineageEvents", list[OpenLineageEvent])


class SummaryJson(TypedDict):
    received: int
    successful: int
    failed: int
    retriable: int
    non_retriable: int


class FailedEventJson(TypedDict):
    index: int
    reason: str
    retriable: bool


class EventWarningJson(TypedDict):
    index: int
    warning: str


class BatchResultJson(TypedDict):
    status: Literal["success", "partial_success"]
    summary: SummaryJson
    failed_events: list[FailedEventJson]
    refused: list[RefusalJson]
    warnings: NotRequired[list[EventWarningJson]]


@dataclass
class _Tally:
    """The wrong items of an array."""

    wrong: int = 0
    first: str = ""
    status: int = 200

    def add(self, index: int, error: AssetdError) -> str:
        """Counts the error, and gives its text for the answer."""
        if not self.wrong:
            self.first, self.status = f"[{index}]: {error}", status_of(error)
        self.wrong += 1
        text = storable(str(error))
        return text if self.wrong <= _TOLD_IN_FULL or len(text) <= 150 else text[:147] + "..."


@dataclass
class _Listed:
    """An array for the answer, kept as JSON, which takes a fraction of the memory."""

    text: bytearray = field(default_factory=bytearray)

    def add(self, entry: Any) -> None:
        self.text += b"," * bool(self.text) + orjson.dumps(entry)

    def json(self) -> orjson.Fragment:
        return orjson.Fragment(b"[%s]" % self.text)


async def post_reports(call: Call) -> web.Response:
    """Apply one report, or an array of them. If some are wrong, the others are still applied."""
    limits = call.runtime.config.limits
    tally, results, count = _Tally(), _Listed(), 0

    async def apply(items: Sized) -> Results:
        bounded = ((item, min(size, len(call.body))) for item, size in items)  # As JSON, YAML may be longer.
        mistakes = MOST_PROBLEMS_SHOWN if tally.wrong < _TOLD_IN_FULL else 1
        parsed = await parse_reports(bounded, limits, call.runtime.catalog.give_way, mistakes)
        if items[0][1] > LARGE_REPORT:  # Of what was sent, only the job's name is still needed.
            items[0] = {key: dig(items[0][0], key) for key in ("namespace", "flowId")}, 0
        return await _commit(call, items, lambda: skipping_errors(parsed, lambda valid: call(reports.apply, valid)))

    async def read_large(item: Span) -> tuple[Any, int]:
        if item.least_size() > 1.25 * limits.report_size:
            return None, item.size
        return sized(await item.read())

    if "yaml" in call.request.content_type:
        given = await one_document(call)
        if not isinstance(given, list):
            return _single(await apply([(given, len(call.body))]))
        _check_count(len(given))
        chunks = _chunks(given)
    else:
        if call.body[:1] == b"{":
            check_size(len(call.body), limits)
        if (body := _json(call)).opening != b"[":
            is_large = body.size > limits.report_size
            return _single(await apply([await read_large(body) if is_large else (body.parse(), body.size)]))
        chunks = _array(body, read_large)
    async for chunk in chunks:
        for result in await apply(chunk):
            results.add(
                {"error": tally.add(count, result)} if isinstance(result, AssetdError) else reports.describe(result)
            )
            count += 1
    if tally.wrong:
        detail = f"{tally.wrong} of {count} reports are wrong, and the others were applied. {tally.first}"
        return problem(tally.status, detail, results=results.json())
    return answer(results.json())


async def post_event(call: Call) -> web.Response:
    """Take one OpenLineage event."""
    item = await read_event(_json(call))
    receive = partial(call, reports.apply_openlineage, [item[0]])
    held = partial(outages.held, call.runtime, call.request, receive)
    return _single(await _commit(call, [item], held))


async def post_events(call: Call) -> web.Response:
    """Take an array of OpenLineage events. `failed_events` names those that were wrong."""
    if (body := _json(call)).opening != b"[":
        await read_event(body)
        raise BadInput("the body must be an array of events")
    tally, failed, refused, warnings, count = _Tally(), _Listed(), _Listed(), _Listed(), 0
    async for chunk in _array(body, read_event):
        receive = partial(call, reports.apply_openlineage, [event for event, _ in chunk])
        for result in await _commit(call, chunk, receive):
            if isinstance(result, AssetdError):
                failed.add(FailedEventJson(index=count, reason=tally.add(count, result), retriable=False))
            else:
                for entry in reports.describe(result)["refused"]:
                    refused.add(entry)
                for warning in result.warnings:
                    warnings.add(EventWarningJson(index=count, warning=warning))
            count += 1
    summary = SummaryJson(
        received=count, successful=count - tally.wrong, failed=tally.wrong, retriable=0, non_retriable=tally.wrong
    )
    outcome: Json = {
        "summary": summary,
        "failed_events": failed.json(),
        "refused": refused.json(),
    }
    outcome |= {"warnings": warnings.json()} if warnings.text else {}
    if tally.wrong and tally.wrong == count:
        return problem(tally.status, f"no event was taken. {tally.first}", **outcome)
    return answer({"status": "partial_success" if tally.wrong else "success", **outcome})


async def one_document(call: Call) -> Any:
    """Reads a YAML body. That is slow, so it happens in a thread, and only up to the size of one report."""
    limit, stop = call.runtime.config.limits.report_size, threading.Event()
    parse = partial(documents.parse, call.body, "body", limit, "limits.reportSize", lines=False, stop=stop)
    try:
        found = await asyncio.get_running_loop().run_in_executor(_yaml_readers, parse)
    finally:
        stop.set()
    if len(found) != 1:
        raise BadInput(f"the body must hold one document, not {len(found)}")
    return found[0].value


async def _commit(call: Call, items: Sized, apply: Callable[[], Awaitable[Results]]) -> Results:
    """Applies the items, and notes what was refused of them."""

    async def noted() -> Results:
        results = await apply()
        for (item, _), result in zip(items, results, strict=True):
            call.refusals.note_result(result, item, call.request)
        return results

    return await call.uninterrupted(noted)


def _single(results: Results) -> web.Response:
    [result] = results
    return (
        problem(status_of(result), str(result)) if isinstance(result, AssetdError) else answer(reports.describe(result))
    )


def _json(call: Call) -> Span:
    check_values(call.body)
    return Span.of(call.body)


async def _array(body: Span, read_large: Callable[[Span], Awaitable[tuple[Any, int]]]) -> AsyncIterator[Sized]:
    """The items of a JSON array in chunks, with their sizes. A broken or overlong array gives none at all."""
    if body.size <= PIECE:
        _check_count(len(items := body.parse()))
        async for chunk in _chunks(items):
            yield chunk
        return
    runs, count = [run async for run in body.runs()], 0
    for run in runs:
        count += len(run.parse(b"[]")) if run.size <= PIECE else len([await read_large(run)])
        _check_count(count)
        await asyncio.sleep(0)
    for run in runs:
        if run.size > PIECE:
            yield [await read_large(run)]
        else:
            async for chunk in _chunks(run.parse(b"[]")):
                yield chunk


async def _chunks(items: list[Any]) -> AsyncIterator[Sized]:
    for chunk in batches(map(sized, items), _CHUNK):
        yield chunk


def _check_count(items: int) -> None:
    if items > _MOST_ITEMS:
        raise TooLarge(f"a request may hold {_MOST_ITEMS:,} items. Split it")


ROUTES = [
    Route("POST", "/api/v1/{tenant}/reports", post_reports, takes=Reports, gives=Receipts),
    Route("POST", "/api/v1/lineage", post_event, takes=OpenLineageEvent, gives=ReceiptJson),
    Route("POST", "/api/v1/lineage/batch", post_events, takes=OpenLineageEvents, gives=BatchResultJson),
]
