"""Tasks that make an HTTP call."""

import base64
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self
from urllib.parse import quote, urlencode, urlsplit

import aiohttp
import anyio
from multidict import CIMultiDict
from pydantic import Field, WithJsonSchema, model_validator

from assetd.config.secrets import without_passwords
from assetd.formats.urls import RedirectsAsWritten
from assetd.model.errors import BadInput, TooLarge
from assetd.model.problems import Path
from assetd.model.values import Json, dumps
from assetd.plugin import (
    ANY_CASE,
    AssetdError,
    Context,
    Map,
    Model,
    Outcome,
    Place,
    State,
    Task,
    Text,
    Url,
    as_written,
    matching,
)
from assetd.runner.attempt import RunnerContext

Body = Annotated[Text, WithJsonSchema({"type": ["string", "object", "array"]})]
Parameter = Annotated[list[Text] | Text, Field(union_mode="left_to_right")]


class Unanswered(AssetdError):
    """A request got no answer. The server may or may not have acted on it."""


class NotTaken(Unanswered):
    """The server has not acted on the request, and may if it is sent again."""


class TimedOut(Unanswered):
    """The server may still be at work on the request."""


@contextmanager
def request_errors(url: str) -> Iterator[None]:
    """Turns aiohttp's errors into AssetdError. They name the host alone, since a webhook's path is its secret."""
    try:
        yield
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = error.strerror if isinstance(error, aiohttp.ClientOSError) else type(error).__name__
        unconnected = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        kind = NotTaken if unconnected else TimedOut if isinstance(error, TimeoutError) else Unanswered
        raise kind(f"the request to {_host(url)} failed: {cause or error}") from None
    except BadInput:
        raise
    except ValueError as error:
        raise AssetdError(f"the request to {_host(url)} cannot be sent: {error}") from None


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


async def read_text(response: aiohttp.ClientResponse, limit: int) -> str:
    body = bytearray()
    while chunk := await response.content.readany():
        body += chunk
        if len(body) > limit:
            raise TooLarge(f"the answer is larger than limits.taskOutputSize ({limit} bytes). Use http.Download")
    return body.decode(response.get_encoding() if response.charset else "utf-8", errors="replace")


class Auth(Model):
    type: Annotated[Literal["BASIC", "BEARER"], ANY_CASE]
    username: Text = ""
    password: Text = ""
    token: Text = ""

    def header(self, context: RunnerContext) -> str:
        if self.type == "BEARER":
            return f"Bearer {self.token}"
        return "Basic " + context.secrets.remember(
            base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        )


class Options(Model):
    allow_failed: bool = False
    follow_redirects: bool = True
    auth: Auth | None = None


class _Call(Task):
    uri: Url
    method: Annotated[str, matching("[A-Z]+", "an HTTP method such as GET or POST"), ANY_CASE] = "GET"
    headers: Map[Text] = Field(default_factory=dict, json_schema_extra={"default": {}})
    params: Map[Parameter] = Field(default_factory=dict, json_schema_extra={"default": {}})
    body: Body | None = None
    content_type: Text = "application/json"
    options: Options = Options()

    @classmethod
    def place(cls, path: Path, source: Json) -> Place:
        if path != ("body",):
            return Place.URL if path == ("uri",) else Place.TEXT
        headers = source.get("headers")
        stated = (
            [value for key, value in headers.items() if key.lower() == "content-type"]
            if isinstance(headers, dict)
            else []
        )
        content_type = str(stated[0] if stated else source.get("contentType", "json")).lower()
        if "x-www-form-urlencoded" in content_type:
            return Place.FORM
        if "json" in content_type or "{" in content_type:
            return Place.JSON
        return Place.XML if "xml" in content_type else Place.TEXT

    def _request(self, context: RunnerContext) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        headers = CIMultiDict(self.headers)
        headers.setdefault("Idempotency-Key", context.id)
        if self.body is not None or "content_type" in self.model_fields_set:
            headers.setdefault("Content-Type", self.content_type)
        if self.options.auth:
            headers["Authorization"] = self.options.auth.header(context)
        return context.http.request(
            self.method,
            as_written(self.uri),
            params=self.params,
            data=None if self.body is None else self.body.encode(),
            headers=headers,
            skip_auto_headers=["Content-Type"],
            allow_redirects=self.options.follow_redirects,
            middlewares=[RedirectsAsWritten()],
        )

    def _outcome(self, response: aiohttp.ClientResponse, outputs: Json) -> Outcome:
        headers = {name.lower(): response.headers.getall(name) for name in response.headers}
        outputs = {"code": response.status, "headers": headers, **outputs}
        if response.status < 400 or self.options.allow_failed:
            return Outcome(State.SUCCESS, outputs)
        message = f"{response.url.host} answered {response.status} {response.reason}: {outputs.get('body', '')}"
        return Outcome(State.FAILED, outputs, message.rstrip(": "))


class Request(_Call):
    async def run(self, context: Context) -> Outcome:
        assert isinstance(context, RunnerContext)
        with request_errors(self.uri):
            async with self._request(context) as response:
                body = await read_text(response, context.limits.task_output_size)
        return self._outcome(response, {"uri": self._shown_uri(context), "body": body})

    def _shown_uri(self, context: RunnerContext) -> str:
        """The `uri` with the `params`. Secrets are masked first, while they are still spelled as they were given."""
        uri, params = context.secrets.mask_data([self.uri, self.params])
        uri = without_passwords(uri).partition("#")[0]
        query = params and urlencode(params, doseq=True, safe="*", quote_via=quote)
        return f"{uri}{'&' if '?' in uri else '?'}{query}" if query else uri


class Download(_Call):
    fail_on_empty_response: bool = True

    async def run(self, context: Context) -> Outcome:
        assert isinstance(context, RunnerContext)
        suffix = PurePosixPath(urlsplit(self.uri).path).suffix
        file = context.files_dir / f"download{suffix if suffix[1:].isalnum() and len(suffix) < 16 else ''}"
        with request_errors(self.uri):
            async with self._request(context) as response, await anyio.open_file(file, "wb") as stream:
                async for chunk in response.content.iter_any():
                    await stream.write(chunk)
        length = file.stat().st_size
        if response.ok and not length and self.fail_on_empty_response:
            raise AssetdError(f"{response.url.host} sent an empty file. To accept that, set failOnEmptyResponse: false")
        return self._outcome(response, {"uri": file.as_uri(), "length": length})


class SlackIncomingWebhook(Task):
    places = {"url": Place.URL, "payload": Place.JSON}

    url: Url
    message_text: Text | None = None
    payload: Body | None = None

    @model_validator(mode="after")
    def _has_a_message(self) -> Self:
        if self.message_text is None and self.payload is None:
            raise BadInput("needs `messageText` or `payload`")
        return self

    async def run(self, context: Context) -> Outcome:
        body = self.payload or dumps({"text": self.message_text})
        outcome = await Request(uri=self.url, method="POST", body=body).run(context)
        return outcome._replace(outputs=None)
