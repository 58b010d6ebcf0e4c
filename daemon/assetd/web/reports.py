"""The routes that take reports and OpenLineage events."""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import orjson
from aiohttp import web

from assetd.model import documents
from assetd.model.errors import AssetdError, BadInput, TooLarge
from assetd.model.reports import Receipt, check_size
from assetd.model.values import loads
from assetd.web.problems import problem, status_of
from assetd.web.routes import Call, Route, answer

_CHUNK = 500
_MOST_ITEMS = 100_000
_MOST_VALUES = 2_000_000

Results = list[Receipt | AssetdError]


async def post_reports(call: Call) -> web.Response:
    """Apply one report, or an array of them. If some are wrong, the others are still applied."""
    catalog, limits = call.services.catalog, call.services.config.limits
    is_yaml = "yaml" in call.request.content_type
    if not is_yaml and call.body[:1] == b"{":
        check_size(len(call.body), limits)
    given = await one_document(call) if is_yaml else _json(call)

    async def apply(items: list[Any]) -> Results:
        return await catalog.receive(
            [(item, _size(item, len(call.body), limits.report_size)) for item in items], call.actor
        )

    if not isinstance(given, list):
        return _single(await apply([given]))
    results = await _in_chunks(given, apply)
    listed = [{"error": str(one)} if isinstance(one, AssetdError) else one.to_json() for one in results]
    if wrong := [(index, one) for index, one in enumerate(results) if isinstance(one, AssetdError)]:
        index, first = wrong[0]
        detail = f"{len(wrong)} of {len(results)} reports are wrong, and the others were applied. [{index}]: {first}"
        return problem(status_of(first), detail, results=listed)
    return answer(listed)


async def post_event(call: Call) -> web.Response:
    """Take one OpenLineage event."""
    return _single(await call.receiver.receive([_json(call)], call.actor))


async def post_events(call: Call) -> web.Response:
    """Take an array of OpenLineage events. `failed_events` names those that were wrong."""
    events = _json(call)
    if not isinstance(events, list):
        raise BadInput("the body must be an array of events")
    results = await _in_chunks(events, lambda chunk: call.receiver.receive(chunk, call.actor))
    failed = [
        {"index": n, "reason": str(one), "retriable": False}
        for n, one in enumerate(results)
        if isinstance(one, AssetdError)
    ]
    counts = {"received": len(events), "successful": len(events) - len(failed), "failed": len(failed)}
    refused = [entry for one in results if isinstance(one, Receipt) for entry in one.to_json()["refused"]]
    body = {
        "summary": counts | {"retriable": 0, "non_retriable": len(failed)},
        "failed_events": failed,
        "refused": refused,
    }
    if failed and len(failed) == len(events) and isinstance(results[0], AssetdError):
        return problem(status_of(results[0]), f"no event was taken. [0]: {results[0]}", **body)
    return answer({"status": "partial_success" if failed else "success", **body})


async def one_document(call: Call) -> Any:
    """A YAML body. Reading YAML is slow, so it happens aside, and only up to the size of one report."""
    limit = call.services.config.limits.report_size
    found = await anyio.to_thread.run_sync(documents.parse, call.body, "body", limit, "limits.reportSize")
    if len(found) != 1:
        raise BadInput(f"the body must hold one document, not {len(found)}")
    return found[0].value


def _json(call: Call) -> Any:
    """Parsed, a body of tiny values takes 30 times its size."""
    if sum(map(call.body.count, (b",", b"[", b"{"))) > _MOST_VALUES:
        raise TooLarge(f"a request may hold {_MOST_VALUES:,} JSON values. Split it")
    return loads(call.body, keep_nan=True)


def _size(item: Any, body_size: int, limit: int) -> int:
    try:
        return body_size if body_size <= limit else len(orjson.dumps(item))
    except TypeError:  # Too deep, or a number too large: validation says which.
        return 0


def _single(results: Results) -> web.Response:
    if isinstance(results[0], AssetdError):
        raise results[0]
    return answer(results[0].to_json())


async def _in_chunks(items: list[Any], apply: Callable[[list[Any]], Awaitable[Results]]) -> Results:
    if len(items) > _MOST_ITEMS:
        raise TooLarge(f"a request may hold {_MOST_ITEMS:,} items. Split it")
    return [result for start in range(0, len(items), _CHUNK) for result in await apply(items[start : start + _CHUNK])]


ROUTES = [
    Route("POST", "/api/v1/{tenant}/reports", post_reports, "Reports", "Receipts"),
    Route("POST", "/api/v1/lineage", post_event, "OpenLineageEvent", "Receipt"),
    Route("POST", "/api/v1/lineage/batch", post_events, "OpenLineageEvents", "BatchResult"),
]
