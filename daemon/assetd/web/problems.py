"""Errors as problem+json."""

from http import HTTPStatus
from typing import Any

import orjson
from aiohttp import web
from typing_extensions import TypedDict

from assetd.model import errors
from assetd.model.values import storable

_STATUSES = {
    errors.TooLarge: 413,
    errors.BadInput: 400,
    errors.NotFound: 404,
    errors.Exists: 409,
    errors.Locked: 423,
    errors.Forbidden: 403,
    errors.Refused: 409,
    errors.Unavailable: 503,
}
UNAVAILABLE = "The database is unavailable, or the daemon is starting or stopping. Try again"


class ProblemJson(TypedDict):
    type: str
    title: str
    status: int
    detail: str


def status_of(error: errors.AssetdError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def describe_error(error: errors.AssetdError) -> ProblemJson:
    """Why the database is unavailable is not told, since that may name its address."""
    return _describe(status_of(error), UNAVAILABLE if isinstance(error, errors.Unavailable) else str(error))


def problem(status: int, detail: str, **more: Any) -> web.Response:
    body = orjson.dumps({**_describe(status, detail), **more})
    return web.Response(body=body, status=status, content_type="application/problem+json")


def _describe(status: int, detail: str) -> ProblemJson:
    return ProblemJson(type="about:blank", title=HTTPStatus(status).phrase, status=status, detail=storable(detail))
