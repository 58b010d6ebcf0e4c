"""Webhook: starts a flow for an HTTP request whose path ends in its key."""

import base64
import hmac
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple, Self
from urllib.parse import quote

from pydantic import Field, model_validator

from assetd.config.secrets import Secrets
from assetd.expressions import Scope, Template, is_template
from assetd.expressions.templated import Templated
from assetd.flows.flow import Flow
from assetd.flows.triggers import TriggerWithInputs
from assetd.model import values
from assetd.model.errors import BadInput
from assetd.model.fields import Model
from assetd.model.problems import Path, Problem
from assetd.model.values import Json

_SHORTEST_SAFE_KEY = 16
"""A shorter key can be guessed, and may be an ordinary word of the data."""
_DEEPEST_BODY = 64
_CREDENTIAL_HEADER = re.compile(r"authorization|cookie|token|secret|password|api[-_]?key|jwt|^x-auth$", re.I)
_CHARSET = re.compile(r"iso-8859-\d+|windows-125\d|utf-16(le|be)?", re.I)


class Request(NamedTuple):
    body: bytes
    charset: str | None
    headers: Sequence[tuple[str, str]]
    parameters: Sequence[tuple[str, str]]

    def variables(self, flow_id: str, key: str) -> Json:
        """The request as the flow sees it, in `trigger`. Proxies and senders repeat the URL, so the key is masked."""
        secrets = Secrets()
        for spelling in (key, quote(key)):
            secrets.remember(spelling if len(key) >= _SHORTEST_SAFE_KEY else f"/{flow_id}/{spelling}")
        spellings = {name.lower(): name for name, _ in reversed(self.headers)}
        headers = (
            (spellings[name.lower()], text) for name, text in self.headers if not _CREDENTIAL_HEADER.search(name)
        )
        parameters = ((name, text) for name, text in self.parameters if name != "access_token")
        masked: Json = secrets.mask(
            {"body": self._body(), "headers": _lists(headers), "parameters": _lists(parameters)}
        )
        return masked

    def _body(self) -> Any:
        """A JSON map or list, or else text, or else base64. What cannot be stored exactly as one falls to the next."""
        try:
            text = self.body.decode(self.charset if self.charset and _CHARSET.fullmatch(self.charset) else "utf-8")
            values.check(text, 0)
        except (ValueError, LookupError):
            return base64.b64encode(self.body).decode()
        with suppress(BadInput):
            if isinstance(parsed := values.loads(text.encode()), dict | list):
                return values.check(parsed, _DEEPEST_BODY)
        return text or None


def _lists(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    lists: dict[str, list[str]] = {}
    for name, text in pairs:
        lists.setdefault(name, []).append(text)
    return lists


class _Key(Model):
    key: str = Field(repr=False)

    @model_validator(mode="after")
    def _fits_in_a_path(self) -> Self:
        if not is_template(self.key) and not re.fullmatch(r"[^/{}\s]{1,256}", self.key):
            raise BadInput("its `key` must have 1 to 256 characters, and no slash, brace or blank")
        return self


class Webhook(TriggerWithInputs, _Key):
    wait: bool = False

    @model_validator(mode="after")
    def _key_compiles(self) -> Self:
        _ = self._key
        return self

    @cached_property
    def _key(self) -> Templated[_Key]:
        return Templated(_Key, {"key": self.key})

    @property
    def templates(self) -> dict[Path, Template]:
        return super().templates | self._key.templates

    def notes(self, flow: Flow) -> Iterator[Problem]:
        if not is_template(self.key) and len(self.key) < _SHORTEST_SAFE_KEY:
            message = f"is all that guards the flow. Use {_SHORTEST_SAFE_KEY} or more random characters, from secret()"
            yield Problem(("triggers", flow.triggers.index(self), "key"), message)

    async def has_key(self, given: str, scope: Scope) -> bool:
        """It compares digests, so that its time tells not even the key's length. Raises what the expression does."""
        own = (await self._key.resolve(scope)).key
        return hmac.compare_digest(sha256(own.encode()).digest(), sha256(given.encode()).digest())
