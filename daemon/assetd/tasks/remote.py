"""Tasks that start a run on a real engine, and take on its state. While they wait they hold no slot or connection."""

from abc import abstractmethod
from datetime import timedelta
from typing import Any, ClassVar
from urllib.parse import quote

import aiohttp
import orjson

from assetd.expressions import Place
from assetd.model.errors import AssetdError
from assetd.model.fields import Duration, Id, Map, Text, Url
from assetd.model.states import SUCCEEDED, State
from assetd.model.values import Json, as_text
from assetd.runner.context import Context, Outcome, Task, Wait
from assetd.tasks.http import Auth, Unanswered, explained, read_text

_MOST_TRIES = 4
_SETTLE = timedelta(seconds=3)
_CORRELATION = "system.correlationId"


class _Rejected(AssetdError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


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
    async def start(self, context: Context, name: str) -> str:
        """Starts the run of that name, or finds it, and gives its remote id."""

    @abstractmethod
    async def state(self, context: Context, remote_id: str) -> str: ...

    async def run(self, context: Context) -> Json | Outcome:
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
            raise Wait(context.services.db.now() + self.poll_interval)
        if self.ends[state] not in SUCCEEDED:  # Only now may a retry of this task start another run.
            context.memo = {"failed": context.memo.get("failed", 0) + 1}
        error_text = None if self.ends[state] is State.SUCCESS else f"the {self.engine} run {remote_id} ended {state}"
        return Outcome(self.ends[state], outputs | {"state": state}, error_text)

    async def _start(self, context: Context) -> str:
        try:
            remote_id = await self.start(context, f"assetd-{context.id}-{context.memo.get('failed', 0)}")
        except Unanswered as error:
            tries = context.memo["tries"] = context.memo.get("tries", 0) + 1
            if tries % _MOST_TRIES == 0:
                raise
            context.log("WARN", f"Trying again: {error}")
            raise Wait(context.services.db.now() + timedelta(seconds=tries % _MOST_TRIES)) from None
        await context.remember(remote=remote_id)
        context.log("INFO", f"Started the {self.engine} run {remote_id}")
        return remote_id

    async def call(self, context: Context, method: str, path: str, authorization: str | None, **request: Any) -> Any:
        headers = {"Connection": "close", "Accept": "application/json"} | (
            {"Authorization": authorization} if authorization else {}
        )
        timeout = aiohttp.ClientTimeout(total=self.request_timeout.total_seconds())
        with explained(self.url):
            async with context.services.http.request(
                method, self.url.rstrip("/") + path, headers=headers, timeout=timeout, allow_redirects=False, **request
            ) as response:
                text = await read_text(response, context.services.config.limits.task_output_size)
        message = f"{self.engine} answered {response.status} {' '.join(text.split()):.500}"
        if response.status >= 500 or response.status in (408, 429):
            raise Unanswered(message)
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
        **dict.fromkeys(("FAILED", "CANCELLED", "RETRIED", "SKIPPED"), State.FAILED),
    }

    tenant: Id = "main"
    namespace: Id
    flow_id: Id
    inputs: Map[Any] = {}
    labels: Map[Text] = {}

    async def start(self, context: Context, name: str) -> str:
        """Kestra has no idempotency key. So after a request whose fate is unknown: wait, look, and only then resend."""
        if context.memo.get("request") == "sent":
            context.memo["request"] = "settled"
            raise Wait(context.services.db.now() + _SETTLE)
        if context.memo.get("request") == "settled" and (found := await self._find(context, name)):
            return found
        form = aiohttp.MultipartWriter("form-data")
        inputs = {key: value for key, value in self.inputs.items() if value is not None}
        for key, value in inputs.items():
            form.append(as_text(value)).set_content_disposition("form-data", name=key)
        labels = [("labels", f"{key}:{value}") for key, value in (self.labels | {_CORRELATION: name}).items()]
        await context.remember(request="sent")
        created = await self._call(
            context, "POST", f"{self.namespace}/{self.flow_id}", params=labels, data=form if inputs else None
        )
        return str(created["id"])

    async def state(self, context: Context, remote_id: str) -> str:
        return str((await self._call(context, "GET", quote(remote_id, safe="")))["state"]["current"])

    async def _find(self, context: Context, name: str) -> str | None:
        filters = {
            f"filters[labels][EQUALS][{_CORRELATION}]": name,
            "filters[namespace][EQUALS]": self.namespace,
            "filters[flowId][EQUALS]": self.flow_id,
        }
        seen = 0
        for page in range(1, 101):
            found = await self._call(context, "GET", "search", params=filters | {"page": page, "size": 100})
            results = found.get("results") or []
            for execution in results:  # An older server ignores the filters.
                ours = (execution.get("namespace"), execution.get("flowId")) in (
                    (self.namespace, self.flow_id),
                    (None, None),
                )
                if ours and {"key": _CORRELATION, "value": name} in (execution.get("labels") or []):
                    return str(execution["id"])
            seen += len(results)
            if not results or seen >= found["total"]:
                return None
        raise AssetdError(
            f"cannot tell whether Kestra started the flow. Look there for the label {_CORRELATION}:{name}"
        )

    async def _call(self, context: Context, method: str, path: str, **request: Any) -> Any:
        auth = Auth(
            type="BEARER" if self.token else "BASIC",
            username=self.username or "",
            password=self.password or "",
            token=self.token or "",
        )
        header = auth.header(context) if self.token or self.username else None
        return await self.call(context, method, f"/api/v1/{self.tenant}/executions/{path}", header, **request)


_airflow_tokens: dict[tuple[str, str, str | None], str] = {}


class StartDag(_Remote):
    engine = "Airflow"
    id_name = "dagRunId"
    ends = {"success": State.SUCCESS, "failed": State.FAILED}

    dag_id: Text
    conf: Map[Any] = {}

    async def start(self, context: Context, name: str) -> str:
        try:
            await self._call(context, "POST", "", json={"dag_run_id": name, "logical_date": None, "conf": self.conf})
        except _Rejected as rejected:
            if rejected.status != 409:  # An earlier request of ours got through.
                raise
        return name

    async def state(self, context: Context, remote_id: str) -> str:
        return str((await self._call(context, "GET", f"/{remote_id}"))["state"])

    async def _call(self, context: Context, method: str, path: str, **request: Any) -> Any:
        path = f"/api/v2/dags/{quote(self.dag_id, safe='')}/dagRuns{path}"
        if self.token or not self.username:
            return await self.call(context, method, path, self.token and f"Bearer {self.token}", **request)
        account = (self.url, self.username, self.password)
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
