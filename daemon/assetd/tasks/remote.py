"""Tasks that start a run on a real engine, and take on its state. While they wait they hold no slot or connection."""

from abc import abstractmethod
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote

import aiohttp
import orjson

from assetd.model.fields import Id, Time
from assetd.model.states import SUCCEEDED
from assetd.model.times import parse_time
from assetd.model.values import Json
from assetd.plugin import (
    AssetdError,
    Context,
    Duration,
    Map,
    Outcome,
    Place,
    State,
    Task,
    Text,
    Url,
    Wait,
    as_text,
    iso,
)
from assetd.runner.attempt import RunnerContext
from assetd.tasks.http import Auth, NotTaken, TimedOut, Unanswered, read_text, request_errors

_MOST_TRIES = 4
_SETTLE = timedelta(seconds=15)
_CORRELATION = "system.correlationId"


class _Rejected(AssetdError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _run_name(context: Context) -> str:
    """The remote run's name. It stays the same through crashes and retries, until a run of that name has failed."""
    return f"assetd-{context.id}-{context.memo.get('failed', 0)}"


class _Remote(Task):
    places = {"url": Place.URL}
    engine: ClassVar[str]
    id_name: ClassVar[str]
    ends: ClassVar[dict[str, State]]

    url: Url
    username: Text | None = None
    password: Text | None = None
    token: Text | None = None
    wait: bool = True
    poll_interval: Duration = timedelta(seconds=5)
    request_timeout: Duration = timedelta(seconds=30)

    @abstractmethod
    async def start(self, context: RunnerContext, name: str) -> str:
        """Starts the run of that name, or finds it, and gives its remote id."""

    @abstractmethod
    async def state(self, context: RunnerContext, remote_id: str) -> str:
        """The run's state, in the engine's words."""

    async def run(self, context: Context) -> Json | Outcome:
        assert isinstance(context, RunnerContext)
        remote_id = context.memo.get("remote") or await self._start(context)
        outputs = {self.id_name: remote_id}
        if not self.wait:
            return outputs
        try:
            state = await self.state(context, remote_id)
        except Unanswered as error:
            if not context.memo.get("unanswered"):
                context.log("WARN", f"Still waiting, though {error}")
            context.memo["unanswered"], state = True, ""
        if state not in self.ends:
            raise self.next_poll(context)
        if self.ends[state] not in SUCCEEDED:  # Only now may a retry of this task start another run.
            context.memo = {"failed": context.memo.get("failed", 0) + 1}
        error_text = None if self.ends[state] is State.SUCCESS else f"the {self.engine} run {remote_id} ended {state}"
        return Outcome(self.ends[state], outputs | {"state": state}, error_text)

    async def _start(self, context: RunnerContext) -> str:
        try:
            remote_id = await self.start(context, _run_name(context))
        except Unanswered as error:
            tries = context.memo["tries"] = context.memo.get("tries", 0) + 1
            if tries % _MOST_TRIES == 0:
                raise
            context.log("WARN", f"Trying again: {error}")
            raise Wait(context.runtime.db.now() + timedelta(seconds=tries % _MOST_TRIES)) from None
        await context.remember(remote=remote_id)
        context.log("INFO", f"Started the {self.engine} run {remote_id}")
        return remote_id

    def next_poll(self, context: RunnerContext) -> Wait:
        return Wait(context.runtime.db.now() + self.poll_interval)

    async def call(
        self, context: RunnerContext, method: str, path: str, authorization: str | None, **request: Any
    ) -> Any:
        headers = {"Connection": "close", "Accept": "application/json"} | (
            {"Authorization": authorization} if authorization else {}
        )
        seconds = self.request_timeout.total_seconds()
        # Only a time-out while connecting says that nothing was sent.
        timeout = aiohttp.ClientTimeout(total=seconds, connect=seconds / 2)
        with request_errors(self.url):
            async with context.http.request(
                method, self.url.rstrip("/") + path, headers=headers, timeout=timeout, allow_redirects=False, **request
            ) as response:
                text = await read_text(response, context.limits.task_output_size)
        message = f"{self.engine} answered {response.status} {' '.join(text.split()):.500}"
        if response.status in (408, 429):
            raise NotTaken(message)
        if response.status >= 500:
            raise (TimedOut if response.status == 504 else Unanswered)(message)
        if response.status >= 300:
            raise _Rejected(response.status, message)
        try:
            return dict(orjson.loads(text))
        except (ValueError, TypeError):
            raise AssetdError(f"{message}, which is not its API's JSON. Check `url`") from None


class StartFlow(_Remote):
    engine = "Kestra"
    id_name = "executionId"
    ends = {
        "SUCCESS": State.SUCCESS,
        "WARNING": State.WARNING,
        "KILLED": State.KILLED,
        **dict.fromkeys(("FAILED", "CANCELLED", "SKIPPED"), State.FAILED),
    }

    tenant: Id = "main"
    namespace: Id
    flow_id: Id
    inputs: Map[Any] = {}
    labels: Map[Text] = {}
    start_timeout: Duration = timedelta(minutes=10)

    async def start(self, context: RunnerContext, name: str) -> str:
        """Starts the execution. Kestra has no idempotency key, so after an unanswered request it looks for it first.

        The memo's `request` is there while a request may have been taken. It is `queued` after a time-out, when Kestra
        may take long to create the execution, and `given up` once the task has looked for long enough.
        """
        if context.memo.get("request") == "given up":
            if found := await self._find(context, name):
                return found
        elif "request" in context.memo:
            return await self._await_creation(context, name)
        context.memo.pop("answeringSince", None)
        await context.remember(request="sent")
        try:
            return await self._create(context, name)
        except (NotTaken, _Rejected):
            del context.memo["request"]
            raise
        except Unanswered as error:
            context.log("WARN", f"Looking for the execution, which may start though {error}")
            context.memo["cause"] = context.secrets.mask_error(str(error))
            context.memo["request"] = "queued" if isinstance(error, TimedOut) else "sent"
            raise self.next_poll(context) from None

    async def state(self, context: RunnerContext, remote_id: str) -> str:
        try:
            execution = await self._call(context, "GET", quote(remote_id, safe=""))
        except _Rejected as rejected:
            is_new = context.memo.get("seen") != remote_id  # Kestra answers a start before it has stored the execution.
            if rejected.status == 404 and is_new and self._still_looking(context):
                raise self.next_poll(context) from None
            raise
        context.memo.pop("lookingSince", None)
        context.memo["seen"] = remote_id
        state = str(execution["state"]["current"])
        if state == "RETRIED":
            await self._follow_retry(context, remote_id)
        return state

    async def _follow_retry(self, context: RunnerContext, remote_id: str) -> None:
        """Looks for the execution that retries this one, which appears only after Kestra's `retry` interval."""
        if successor := await self._find(context, _run_name(context), parent=remote_id):
            context.log("INFO", f"Kestra retries the run {remote_id} as {successor}")
            context.memo["remote"] = successor
        elif context.memo.get("retried") != remote_id:
            context.log("INFO", f"The run {remote_id} is RETRIED. Waiting for the execution that retries it")
            context.memo["retried"] = remote_id

    async def _create(self, context: RunnerContext, name: str) -> str:
        form = aiohttp.MultipartWriter("form-data")
        for key, value in self.inputs.items():
            if value is not None:
                form.append(as_text(value)).set_content_disposition("form-data", name=key)
        body = {"data": form} if len(form) else {"skip_auto_headers": ["Content-Type"]}
        labels = [("labels", f"{key}:{value}") for key, value in (self.labels | {_CORRELATION: name}).items()]
        return str((await self._call(context, "POST", f"{self.namespace}/{self.flow_id}", params=labels, **body))["id"])

    async def _await_creation(self, context: RunnerContext, name: str) -> str:
        """The id of the execution that an unanswered request made. Raises Wait while it may yet appear."""
        try:
            found, failure = await self._find(context, name), None
        except Unanswered as error:
            found, failure = None, error
        if found:
            context.memo.pop("lookingSince", None)
            return found
        if failure:
            context.memo.pop("answeringSince", None)
        elif context.memo["request"] != "queued" and self._has_settled(context):
            context.memo["request"] = "given up"
            context.memo.pop("lookingSince", None)
            raise NotTaken(f"{context.memo.get('cause', 'the start got no answer')}, and no execution appeared")
        if self._still_looking(context):
            raise self.next_poll(context)
        if not failure:
            context.memo["request"] = "given up"
        raise AssetdError(
            f"cannot tell whether Kestra will start the flow: {failure or context.memo.get('cause', 'no answer')}. "
            f"No execution with the label {_CORRELATION}:{name} was found within startTimeout "
            f"({self.start_timeout.total_seconds():g} s). Look there before you start it again"
        )

    def _has_settled(self, context: RunnerContext) -> bool:
        """Whether Kestra has answered searches for long enough to have created an execution that it took in time."""
        now = context.runtime.db.now()
        since = parse_time(context.memo.setdefault("answeringSince", iso(now)))
        return now >= since + min(_SETTLE, self.start_timeout)

    def _still_looking(self, context: RunnerContext) -> bool:
        """Whether `startTimeout` lasts, from the first look in vain. After a no, a retry gets that time anew."""
        now = context.runtime.db.now()
        if now < parse_time(context.memo.setdefault("lookingSince", iso(now))) + self.start_timeout:
            return True
        del context.memo["lookingSince"]
        return False

    async def _find(self, context: RunnerContext, name: str, parent: str | None = None) -> str | None:
        """The id of the execution that the task started, or of the one that retries `parent`."""
        ours = (self.namespace, self.flow_id)
        async for execution in self._search(context, name):
            if (
                # An older server ignores the filters.
                (execution.get("namespace", self.namespace), execution.get("flowId", self.flow_id)) == ours
                and {"key": _CORRELATION, "value": name} in (execution.get("labels") or [])
                and execution.get("parentId") == parent
                # Subflows and the iterations of a loop inherit the label.
                and not execution.get("trigger")
                and execution.get("kind") != "LOOP"
            ):
                return str(execution["id"])
        return None

    async def _search(self, context: RunnerContext, name: str) -> AsyncIterator[Json]:
        filters = {
            f"filters[labels][EQUALS][{_CORRELATION}]": name,
            "filters[namespace][EQUALS]": self.namespace,
            "filters[flowId][EQUALS]": self.flow_id,
        }
        seen = 0
        for page in range(1, 101):
            found = await self._call(context, "GET", "search", params=filters | {"page": page, "size": 100})
            results = found.get("results") or []
            for execution in results:
                yield execution
            seen += len(results)
            if not results or seen >= found["total"]:
                return
        raise AssetdError(
            f"cannot tell whether Kestra started the flow. Look there for the label {_CORRELATION}:{name}"
        )

    async def _call(self, context: RunnerContext, method: str, path: str, **request: Any) -> Any:
        auth = Auth(
            type="BEARER" if self.token else "BASIC",
            username=self.username or "",
            password=self.password or "",
            token=self.token or "",
        )
        header = auth.header(context) if self.token or self.username else None
        return await self.call(context, method, f"/api/v1/{self.tenant}/executions/{path}", header, **request)


class _Account(NamedTuple):
    url: str
    username: str
    password: str | None


_airflow_tokens: dict[_Account, str] = {}


class StartDag(_Remote):
    engine = "Airflow"
    id_name = "dagRunId"
    ends = {"success": State.SUCCESS, "failed": State.FAILED}

    dag_id: Text
    conf: Map[Any] = {}
    logical_date: Time | None = None

    async def start(self, context: RunnerContext, name: str) -> str:
        date = self.logical_date and iso(self.logical_date)
        try:
            await self._call(context, "POST", "", json={"dag_run_id": name, "logical_date": date, "conf": self.conf})
        except _Rejected as rejected:
            # Either an earlier request of ours got through, or another run has the logical date.
            if rejected.status == 409 and await self._exists(context, name):
                return name
            if rejected.status == 409 and date:
                raise AssetdError(
                    f"the DAG {self.dag_id} already has another run for the logicalDate {date}, "
                    "and Airflow allows one. Clear or delete that run there, or give another date"
                ) from None
            raise
        return name

    async def _exists(self, context: RunnerContext, name: str) -> bool:
        try:
            await self.state(context, name)
        except _Rejected as rejected:
            if rejected.status != 404:
                raise
            return False
        return True

    async def state(self, context: RunnerContext, remote_id: str) -> str:
        return str((await self._call(context, "GET", f"/{remote_id}"))["state"])

    async def _call(self, context: RunnerContext, method: str, path: str, **request: Any) -> Any:
        path = f"/api/v2/dags/{quote(self.dag_id, safe='')}/dagRuns{path}"
        if self.token or not self.username:
            return await self.call(context, method, path, self.token and f"Bearer {self.token}", **request)
        account = _Account(self.url, self.username, self.password)
        if token := _airflow_tokens.get(account):
            try:
                return await self.call(context, method, path, f"Bearer {context.secrets.remember(token)}", **request)
            except _Rejected as rejected:
                if rejected.status not in (401, 403):  # It has expired.
                    raise
        login = {"username": self.username, "password": self.password}
        token = _airflow_tokens[account] = (await self.call(context, "POST", "/auth/token", None, json=login))[
            "access_token"
        ]
        return await self.call(context, method, path, f"Bearer {context.secrets.remember(token)}", **request)
