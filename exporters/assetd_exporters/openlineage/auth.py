"""The exporter's `auth`."""

import base64
from collections.abc import Callable, Iterator
from typing import Self

from pydantic import field_validator, model_validator

from assetd.plugin import AssetdError, Invalid, Model, Problem, Text, remedy

_OWN = {"bearer": ["token"], "basic": ["username", "password"]}
_API_KEY = ("apiKey", "apikey", "api_key")
_TOKEN_ENDPOINT = ("tokenEndpoint", "token_endpoint")
_PROVIDERS: dict[str, list[tuple[str, ...]]] = {
    "api_key": [_API_KEY],
    "jwt": [_API_KEY, _TOKEN_ENDPOINT],
    "oauth2": [("clientId", "client_id"), ("clientSecret", "client_secret"), _TOKEN_ENDPOINT],
}
"""The keys that openlineage-python's own providers need, each in the spellings that they take."""


class Auth(Model):
    """Any type but `bearer` and `basic` names a token provider of openlineage-python, which gets the other keys."""

    model_config = {"extra": "allow"}

    type: str
    token: Text | None = None
    username: Text | None = None
    password: Text | None = None

    @field_validator("type")
    @classmethod
    def _is_known(cls, given: str) -> str:
        """Checks the type. A provider's class is imported only to ship, since only the daemon may have it."""
        if given.lower() in _OWN or given in _PROVIDERS or "." in given.strip("."):
            return given
        raise ValueError(
            f"{given!r:.80} is unknown, and no dotted name of a TokenProvider. {remedy(given, [*_OWN, *_PROVIDERS])}"
        )

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        needed = _OWN.get(self.type.lower())
        if needed and (self.model_extra or not all(getattr(self, name) for name in needed)):
            raise ValueError(f"{self.type} takes {' and '.join(needed)}, and nothing else")
        if missing := list(self._missing()):
            raise Invalid(Problem((key,), f"is required for the type {self.type}. Add it") for key in missing)
        return self

    def _missing(self) -> Iterator[str]:
        given = {key for key, value in (self.model_extra or {}).items() if value not in (None, "")}
        if not any("{" in key for key in given):  # An expression may yet give any key.
            yield from (spellings[0] for spellings in _PROVIDERS.get(self.type, ()) if given.isdisjoint(spellings))

    def header(self) -> Callable[[], str | None]:
        """A function that gives the Authorization header, and may block."""
        if self.type.lower() == "bearer":
            return lambda: f"Bearer {self.token}".strip()  # A secret's file tends to end in a line feed.
        if self.type.lower() == "basic":
            return lambda: "Basic " + base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        from openlineage.client.transport.http import create_token_provider

        try:
            return create_token_provider(self.model_dump(exclude_none=True)).get_bearer
        except Exception as error:
            raise AssetdError(
                f"auth: {error}. Use bearer, basic, api_key, jwt, oauth2, or a provider's class"
            ) from None
