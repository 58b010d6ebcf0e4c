"""Counts and logs what the listener refuses to write, since senders rarely look at the answer."""

import asyncio
import re
from collections import Counter
from typing import Any, Literal, get_args

import structlog
from aiohttp import web

from assetd.config.secrets import MASK, config_secrets, without_passwords
from assetd.model.errors import AssetdError
from assetd.model.problems import Invalid
from assetd.model.reports import Receipt
from assetd.openlineage.datasets import dig
from assetd.web.access import TOKEN_NAME
from assetd.web.problems import status_of

log = structlog.get_logger()

Reason = Literal[
    "invalid",
    "unauthorized",
    "forbidden",
    "not_found",
    "cut_off",
    "too_large",
    "unsupported",
    "unavailable",
    "overloaded",
    "crashed",
    "asset_refused",
    "left_out",
]

_BY_STATUS: dict[int, Reason] = {
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "not_found",
    408: "cut_off",
    413: "too_large",
    415: "unsupported",
    500: "crashed",
    503: "unavailable",
}
_SECONDS = 60
_LINES_PER_SENDER = 3
_LINES_PER_REASON = 20
_WEBHOOK_KEY = re.compile(r"(/executions/webhook/[^/]+/[^/]+/).*", re.DOTALL)
_AFTER_EXECUTIONS = re.compile(r"(/(?:executions?|webhooks?)/).*", re.DOTALL | re.IGNORECASE)
_GIVEN_VALUE = re.compile(r", not .*", re.DOTALL)


def reason_of(status: int) -> Reason:
    return _BY_STATUS.get(status, "invalid")


def path_to_log(request: web.Request) -> str:
    """Without a webhook's key, also where the path is mistyped and so leads to no route."""
    hidden = _AFTER_EXECUTIONS if request.match_info.http_exception else _WEBHOOK_KEY
    return _fit(hidden.sub(rf"\1{MASK}", request.path))


class Refusals:
    """Counts each one. In a minute it logs a few for each reason and sender, and then how many others there were."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = dict.fromkeys(get_args(Reason), 0)
        self._lines: Counter[object] = Counter()
        self._unlogged: Counter[str] = Counter()
        self._timer: asyncio.TimerHandle | None = None

    def note(self, reason: Reason, cause: object, request: web.Request | None = None, job: str | None = None) -> None:
        self.counts[reason] += 1
        self._timer = self._timer or asyncio.get_running_loop().call_later(_SECONDS, self.sum_up)
        token, client = (request.get(TOKEN_NAME), request.remote) if request is not None else (None, None)
        sender = (reason, token, client, job)
        if self._lines[sender] == _LINES_PER_SENDER or self._lines[reason] == _LINES_PER_REASON:
            self._unlogged[reason] += 1
            return
        self._lines.update((sender, reason))
        path = None if request is None else path_to_log(request)
        log.warning("http.refused", reason=reason, error=_told(cause), token=token, job=job, client=client, path=path)

    def note_result(self, result: Receipt | AssetdError, item: Any, request: web.Request) -> None:
        """Notes all that was refused of one report or event."""
        if isinstance(result, AssetdError):
            self.note(reason_of(status_of(result)), result, request, job_of(item))
        elif result.refused or result.warnings:
            job = job_of(item)
            for asset_id, why in result.refused.items():
                self.note("asset_refused", f"{asset_id} was not written: {why}", request, job)
            for warning in result.warnings:
                self.note("left_out", warning, request, job)

    def sum_up(self) -> None:
        """Ends the minute."""
        if self._unlogged:
            log.warning("http.more_refused", counts=dict(self._unlogged))
        if self._timer:
            self._timer.cancel()
        self._lines, self._unlogged, self._timer = Counter(), Counter(), None


def job_of(item: Any) -> str | None:
    """The OpenLineage job or the flow that an item names, however wrong it is otherwise."""
    namespace = dig(item, "job", "namespace") or dig(item, "namespace")
    name = dig(item, "job", "name") or dig(item, "flowId")
    return _fit(f"{namespace or ''}/{name}") if name else None


def _told(cause: object) -> str:
    """Without the values that were of the wrong kind, which may be anything that the sender holds."""
    if isinstance(cause, Invalid):
        cause = "; ".join(_GIVEN_VALUE.sub("", str(problem)) for problem in cause.problems[:3])
    return _fit(str(cause))


def _fit(text: str) -> str:
    """Masks first, since a secret that is cut is no longer recognised."""
    return without_passwords(config_secrets.mask_error(text[:4000]))[:500]
