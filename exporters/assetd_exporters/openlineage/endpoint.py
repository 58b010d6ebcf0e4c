"""Posts one OpenLineage event, and says what the answer means."""

import gzip
import random
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import anyio
import orjson

from assetd.plugin import AssetdError
from assetd_exporters.openlineage.connections import LONGEST_BODY, Connections, NoAnswer, NoConnection

_ADVICE = {401: "Check `auth`", 403: "Check `auth`", 404: "Check `uri` and `endpoint`"}
_TOKEN_SECONDS = 5
_MOST_WARNINGS = 20


class Failure(NamedTuple):
    reason: str
    refused: bool = False
    """The endpoint judged the event. Otherwise it failed, perhaps because of the event."""
    unreachable: bool = False
    """Nothing points at the event: no connection, too many requests, or a plea to come back later."""
    retry_after: float = 0


class Endpoint:
    def __init__(
        self,
        connections: Connections,
        headers: dict[str, str],
        authorization: Callable[[], str | None] | None,
        compress: bool,
        retry_for: timedelta,
        warn: Callable[[str], None],
    ) -> None:
        self._warn = warn
        self._connections = connections
        self._name = str(connections.url.with_user(None).with_query(None))
        self._authorization = authorization
        self._compress = compress
        self.retry_for = retry_for.total_seconds()
        self._headers = {"Content-Type": "application/json", "User-Agent": "assetd"} | headers
        self._headers |= {"Content-Encoding": "gzip"} if compress else {}
        self._head = b""
        self._token_lock = anyio.Lock()
        self._token_until = 0.0

    async def send(self, body: bytes, *, retry: bool = True) -> Failure | None:
        """Posts the body. Returns a failure that may be the event's fault, and raises any other.

        `retry` says whether to retry a failure of the first kind.
        """
        deadline, pause = time.monotonic() + self.retry_for, 0.1
        while failure := await self._post(gzip.compress(body, 1) if self._compress else body):
            wait = max(failure.retry_after, pause * random.uniform(1, 1.5))
            too_late = time.monotonic() + wait > deadline
            if failure.unreachable and too_late:
                raise AssetdError(failure.reason)
            if not failure.unreachable and (failure.refused or not retry or too_late):
                return failure
            await anyio.sleep(wait)
            pause = min(pause * 2, 10)
        return None

    async def _post(self, body: bytes) -> Failure | None:
        if self._authorization and time.monotonic() > self._token_until:
            await self._renew_token(self._authorization)
        try:
            self._head = self._head or self._connections.head(self._headers)
            status, headers, text = await self._connections.post(self._head, body)
        except ssl.SSLError as error:
            raise AssetdError(f"{self._name}: {error}. Check `tls`") from None
        except (NoConnection, NoAnswer) as error:
            return Failure(f"{self._name} did not answer: {error}", unreachable=isinstance(error, NoConnection))
        except ValueError as error:
            raise AssetdError(f"the request cannot be made: {error}. Check `uri`, `auth` and `headers`") from None
        if 200 <= status < 300:
            for warning in _warnings(text):
                self._warn(f"{self._name} {warning:.500}")
            return None
        reason = f"{self._name} answered {status} {' '.join(text[:2000].decode(errors='replace').split()):.300}".strip()
        if status in (400, 413, 422):
            return Failure(reason, refused=True)
        if status in (408, 429) or status >= 500:
            wait = _seconds(headers.get("retry-after", "0"))
            reason += f" (Retry-After: {wait:.0f} s)" if wait > 0 else ""
            return Failure(reason, unreachable=status == 429 or wait > 0, retry_after=wait)
        advice = (
            "Redirects are not followed: check `uri` and `auth`" if status < 400 else _ADVICE.get(status, "Check `uri`")
        )
        raise AssetdError(f"{reason}. {advice}")

    async def _renew_token(self, authorization: Callable[[], str | None]) -> None:
        async with self._token_lock:
            if time.monotonic() > self._token_until:
                try:
                    header = await anyio.to_thread.run_sync(authorization, abandon_on_cancel=True)
                except Exception as error:
                    raise AssetdError(f"auth: the token provider failed: {error}") from None
                self._headers |= {"Authorization": header} if header else {}
                self._head = b""
                self._token_until = time.monotonic() + _TOKEN_SECONDS


def _warnings(text: bytes) -> list[str]:
    """What a 2xx answer says was not taken."""
    try:
        answer = orjson.loads(text) if text else None
    except orjson.JSONDecodeError:
        return ["gave an answer too long to read for what it left out"] if len(text) >= LONGEST_BODY else []
    if not isinstance(answer, dict):
        return []
    warnings = list(_left_out(answer))
    if not warnings and str(answer.get("status")).lower() in ("partial_success", "failure"):
        return [f"answered {answer['status']}: {answer.get('message') or 'it did not say why'}"]
    more = [f"left out {len(warnings) - _MOST_WARNINGS:,} more of one event"] if len(warnings) > _MOST_WARNINGS else []
    return warnings[:_MOST_WARNINGS] + more


def _left_out(answer: dict[str, Any]) -> Iterator[str]:
    """OpenMetadata lists what it did not resolve, and another assetd what it refused or warns of."""
    for key, says in (
        ("unresolvedDatasets", "did not resolve the dataset"),
        ("unresolvedJobs", "did not resolve the job"),
        ("refused", "did not write"),
        ("warnings", "warns:"),
    ):
        for item in answer[key] if isinstance(answer.get(key), list) else ():
            if isinstance(item, dict):
                name = " ".join(str(item[part]) for part in ("namespace", "name", "id") if item.get(part))
                yield f"{says} {name}: {item.get('message') or item.get('reason') or 'it did not say why'}"
            else:
                yield f"{says} {item}"


def _seconds(retry_after: str) -> float:
    if retry_after.strip().isdecimal():
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
