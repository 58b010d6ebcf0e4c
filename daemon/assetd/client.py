"""Reports a Python job's runs to assetd. It imports only the standard library."""

import json
import logging
import math
import random
import re
import ssl
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, date, datetime
from datetime import time as time_of_day
from decimal import Decimal
from enum import Enum
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any, Literal
from urllib.parse import urlsplit
from uuid import UUID, uuid4

__all__ = ["Client", "ReportError", "Run"]

_Partition = str | int | date | Sequence[str | int | date]

_TYPES = {name: f"io.kestra.plugin.ee.assets.{name}" for name in ("Table", "Dataset", "File", "VM")}
_RETRIED = (408, 429, 502, 503, 504)
_TIMEOUT_IF_KILLED = 5
_LONGEST_MESSAGE = 2000
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

# The daemon's rules, repeated here so that a mistake fails at its own line and does not cost the whole report.
_ID = r"[a-zA-Z0-9][a-zA-Z0-9._:-]{0,149}", "1 to 150 letters, digits and . _ : -, first a letter or digit"
_NAMESPACE = r"[a-z0-9][a-z0-9._-]{0,149}", "1 to 150 lower-case letters, digits and . _ -, first a letter or digit"
_NAME = r"(?=\s*\S).{1,500}", "1 to 500 characters, not all blank"
_KEY = r"(?=\s*\S).{1,250}", "a date, a whole number or 1 to 250 characters, not all blank"
_SEVERITY = "ERROR|WARN", "ERROR or WARN"
_DEEPEST = 32


class ReportError(Exception):
    """A run's report was not delivered, or part of it was not recorded."""


class Run:
    """What one run of a job reads, writes and checks. All of it is sent when the `with` block ends."""

    def __init__(self) -> None:
        self.id = str(uuid4())
        self._entries: dict[str, list[dict[str, Any]]] = {"inputs": [], "outputs": [], "checks": []}
        self._has_ended = False

    def reads(self, asset: str, *, type: str | None = None, namespace: str | None = None) -> None:
        """Notes that the run reads an asset."""
        self._add("inputs", **_asset(asset, type, namespace))

    def writes(
        self,
        asset: str,
        *,
        type: str | None = None,
        namespace: str | None = None,
        partition: _Partition | None = None,
        metadata: Mapping[str, object] | None = None,
    ) -> None:
        """Notes that the run writes an asset. That counts only if the run succeeds."""
        if not isinstance(metadata, Mapping | None):
            raise TypeError(f"metadata must be a dict, not {metadata!r:.60}")
        plain = _plain(metadata, "metadata")
        self._add("outputs", **_asset(asset, type, namespace), partition=_partition(partition), metadata=plain)

    def check(
        self,
        asset: str,
        name: str,
        *,
        passed: bool,
        severity: Literal["ERROR", "WARN"] = "ERROR",
        partition: _Partition | None = None,
        message: str | None = None,
    ) -> None:
        """Notes the result of a check. It counts even if the run fails, and a failed one does not fail the run."""
        if not isinstance(result := _plain(passed, "passed"), bool):
            raise TypeError(f"passed must be True or False, not {passed!r:.60}")
        self._add(
            "checks",
            asset=_valid(asset, "asset", _ID),
            name=_valid(name, "name", _NAME),
            passed=result,
            severity=_valid(severity, "severity", _SEVERITY),
            partition=_partition(partition),
            message=None if message is None else _message(str(message)),
        )

    def _add(self, kind: str, **entry: Any) -> None:
        if self._has_ended:
            raise RuntimeError("this run has ended. Call reads, writes and check inside its `with` block")
        self._entries[kind].append({key: value for key, value in entry.items() if value is not None})

    def _end(self) -> dict[str, Any]:
        self._has_ended = True
        return {"taskRunId": self.id, "endDate": datetime.now(UTC).isoformat(), **self._entries}


class Client:
    """The assetd at `url`. `timeout` is for how many seconds the client tries to deliver each report."""

    def __init__(self, url: str, token: str | None = None, *, tenant: str = "main", timeout: float = 60) -> None:
        self._token = (token or "").strip()
        if not self._token.isprintable() or self._token.startswith(("http://", "https://")):
            raise ValueError("the token is a URL, or holds a control character. Call Client(url, token)")
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout}")
        if not _is_url(url := str(url).strip().rstrip("/")):
            shown = self._one_line(re.sub(r"^.*(?=@)|(?<=[?#]).*", "***", url, flags=re.DOTALL))
            raise ValueError(f"the URL {shown!r} is not of the form http[s]://HOST[:PORT][/PATH]")
        self._url = urlsplit(f"{url}/api/v1/{_valid(tenant, 'tenant', _NAMESPACE)}/reports")
        self._tls = ssl.create_default_context() if self._url.scheme == "https" else None
        self._timeout = timeout

    @contextmanager
    def run(self, namespace: str, flow_id: str, task_id: str) -> Iterator[Run]:
        """Reports the `with` block as one run of this job, when it ends. An exception of the block always goes on."""
        run = Run()
        job = {
            "namespace": _valid(namespace, "namespace", _NAMESPACE),
            "flowId": _valid(flow_id, "flow_id", _NAME),
            "taskId": _valid(task_id, "task_id", _NAME),
            "startDate": datetime.now(UTC).isoformat(),
            "defaults": {"type": _TYPES["Table"], "namespace": namespace},
            "recallRefusals": True,
        }
        try:
            yield run
        except BaseException as error:
            if isinstance(error, SystemExit) and error.code in (None, 0):
                self._deliver(job | run._end(), self._timeout)
            else:
                self._deliver_failure(job | run._end(), error)
            raise
        self._deliver(job | run._end(), self._timeout)

    def _deliver_failure(self, report: dict[str, Any], error: BaseException) -> None:
        text = _message(self._without_token("".join(traceback.format_exception_only(error)).strip()))
        state = "FAILED" if isinstance(error, Exception | SystemExit) else "KILLED"
        timeout = self._timeout if state == "FAILED" else min(self._timeout, _TIMEOUT_IF_KILLED)
        try:
            self._deliver(report | {"state": state, "errorMessage": text}, timeout)
        except ReportError as problem:
            error.add_note(f"assetd: {problem}")
            logging.getLogger(__name__).error("assetd: %s", problem)  # Nobody sees the note of a caught exception.

    def _deliver(self, report: dict[str, Any], timeout: float) -> None:
        """Sends the same bytes until they are answered. The daemon applies one `taskRunId` once."""
        body = json.dumps(report, ensure_ascii=False, separators=(",", ":")).encode()
        deadline, backoff = time.monotonic() + timeout, 0.25
        while True:
            try:
                problem = self._attempt(body, max(0.1, min(timeout / 4, deadline - time.monotonic())))
                break
            except _TryAgain as failure:
                pause, backoff = max(failure.after, backoff * random.uniform(0.5, 1)), min(2 * backoff, 5)
                if time.monotonic() + pause >= deadline:
                    problem = f"did not confirm the report within {timeout:g} s: {failure}"
                    break
            time.sleep(pause)
        if problem:
            raise ReportError(self._one_line(f"{self._url.geturl()} {problem}"))

    def _attempt(self, body: bytes, timeout: float) -> str | None:
        """Posts a report, and says what is wrong, if anything. Unlike urllib, http.client follows no redirect."""
        headers = {"Content-Type": b"application/json"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}".encode()
        connection = (
            HTTPSConnection(self._url.netloc, timeout=timeout, context=self._tls)
            if self._tls
            else HTTPConnection(self._url.netloc, timeout=timeout)
        )
        try:
            with closing(connection):
                connection.request("POST", self._url.path, body, headers)
                with connection.getresponse() as response:
                    content = response.read()
        except ssl.SSLCertVerificationError as error:
            return f"has a certificate that is not trusted: {error.verify_message}. Check the URL, or set SSL_CERT_FILE"
        except (OSError, HTTPException) as error:
            if isinstance(error, ssl.SSLError) and error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
                return "does not speak TLS. Check the URL's scheme and port"
            raise _TryAgain(f"{error}. Check the URL, and that assetd is running") from None
        if response.status == 200 and not content and not response.getheader("Content-Length"):
            raise _TryAgain("the answer was cut off")  # http.client takes half of the headers for all of them.
        answer = _json_object(content)
        status = f"{response.status} {response.reason}" + (f": {answer['detail']}" if "detail" in answer else "")
        if response.status in _RETRIED:
            after = response.getheader("Retry-After", "")
            raise _TryAgain(status, float(after) if after.isdecimal() else 0)
        if response.status == 401:
            return "does not know this token" if self._token else "needs a token"
        if 300 <= response.status < 400:
            return f"redirects to {response.getheader('Location', '').partition('?')[0]}. Give assetd's own URL"
        if response.status >= 400:
            return f"answered {status}"
        return _not_recorded(answer)

    def _without_token(self, text: str) -> str:
        return text.replace(self._token, "***") if self._token else text

    def _one_line(self, text: str) -> str:
        return "".join(one if one.isprintable() else " " for one in self._without_token(text)[:_LONGEST_MESSAGE])


class _TryAgain(Exception):
    def __init__(self, cause: str, after: float = 0) -> None:
        super().__init__(cause)
        self.after = after


def _is_url(text: str) -> bool:
    with suppress(ValueError):
        url = urlsplit(text)
        is_plain = text.isascii() and not re.search(r"[^!-~]|[@?#]", text)
        return bool(
            is_plain and url.scheme in ("http", "https") and (url.hostname or "").encode("idna") and url.port != 0
        )
    return False


def _json_object(content: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(content), dict):
            return value
    return {}


def _not_recorded(receipt: dict[str, Any]) -> str | None:
    """What a receipt says was refused or left out."""
    try:
        problems = [f"{one['id']} was refused: {one['reason']}" for one in receipt["refused"]]
    except (KeyError, TypeError):
        return "answered with something other than a receipt. Check the URL"
    problems += receipt.get("warnings", [])
    return f"recorded only part of the run: {'; '.join(problems)}" if problems else None


def _valid(text: object, place: str, rule: tuple[str, str]) -> str:
    pattern, in_words = rule
    if not isinstance(text, str) or not re.fullmatch(pattern, text, re.DOTALL) or _UNSTORABLE.search(text):
        raise ValueError(f"{place} cannot be {text!r:.160}. Use {in_words}")
    return text


def _message(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text[:_LONGEST_MESSAGE])


def _asset(asset: str, kind: str | None, namespace: str | None) -> dict[str, str | None]:
    return {
        "id": _valid(asset, "asset", _ID),
        "type": None if kind is None else _TYPES.get(_valid(kind, "type", _NAME), kind),
        "namespace": None if namespace is None else _valid(namespace, "namespace", _NAMESPACE),
    }


def _partition(given: _Partition | None) -> Any:
    if (plain := _plain(given, "partition")) == []:
        raise ValueError("partition lists no key. For the whole table, leave it out")
    for key in [] if plain is None else plain if isinstance(plain, list) else [plain]:
        _valid(str(key) if type(key) is int else key, "partition", _KEY)
    return plain


def _plain(value: Any, place: str, depth: int = _DEEPEST) -> Any:
    """A copy of the value as JSON that the daemon can store. An error names the `place` of what is wrong."""
    # numpy would turn both of these into a bare count of nanoseconds.
    numpy_kind = getattr(getattr(value, "dtype", None), "kind", None)
    if numpy_kind == "M":
        value = value.astype(str)
    elif numpy_kind == "m":
        raise TypeError(f"{place} is a duration, which JSON cannot hold. Give a number of seconds, or text")
    match value:
        case None | bool():
            return value
        case Enum():
            return _plain(value.value, place, depth)
        case str() | UUID() | PurePath():
            if _UNSTORABLE.search(str(value)):
                raise ValueError(f"{place} holds a NUL or half a surrogate pair, which cannot be stored")
            return str(value)
        case date() | time_of_day():
            return value.isoformat()
        case Real() | Decimal():
            return _number(value, place)
        case Mapping() | list() | tuple() | range() if depth == 0:
            raise ValueError(f"{place:.60}... is nested more than {_DEEPEST} deep, or holds itself")
        case Mapping():
            keys = [_plain(key, f"a key of {place}", depth - 1) for key in value]
            items = zip(keys, value.values(), strict=True)
            return {str(key): _plain(item, f"{place}[{key!r:.60}]", depth - 1) for key, item in items}
        case list() | tuple() | range():
            return [_plain(item, f"{place}[{index}]", depth - 1) for index, item in enumerate(value)]
        case _ if hasattr(value, "tolist") and type(listed := value.tolist()) is not type(value):
            return _plain(listed, place, depth)
    raise TypeError(
        f"{place} is a {type(value).__name__}, which JSON cannot hold. Give text, a number, a list or a dict"
    )


def _number(value: Real | Decimal, place: str) -> int | float:
    if isinstance(value, Integral) or (isinstance(value, Decimal) and value.as_tuple().exponent == 0):
        if not -(2**63) <= int(value) < 2**64:
            raise ValueError(f"{place} is an integer past 64 bits. Give it as text")
        return int(value)
    if not math.isfinite(value):
        raise ValueError(f"{place} is {value}, which JSON cannot hold. Give None or text")
    return float(value)
