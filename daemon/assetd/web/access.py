"""Who may ask: tokens, or with none, anyone on this machine but a foreign web page."""

import base64
import hmac
from contextlib import suppress

from aiohttp import web

from assetd.config.settings import Http, Token, is_loopback
from assetd.model.actors import Access, Actor
from assetd.model.errors import Forbidden

TOKEN_NAME = web.RequestKey("token_name", str)

_SENT_BY_FORMS = ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data")


def authenticate(request: web.Request, settings: Http, needs: Access, *, takes_forms: bool) -> Actor:
    """The actor who sent the request. Its action checks the access too, but only after the body has been read."""
    reads = request.method in ("GET", "HEAD")
    if settings.tokens:
        actor = _holder(request, settings.tokens, reads)
    else:
        _refuse_foreign_pages(request, reads)
        if not (reads or takes_forms) and request.content_type in _SENT_BY_FORMS:
            raise web.HTTPUnsupportedMediaType(text="Send `Content-Type: application/json`")
        actor = Actor(access=settings.anonymous)
    actor.require(needs)
    return actor


def _holder(request: web.Request, tokens: list[Token], reads: bool) -> Actor:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    secret = given.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""
    # A browser can only offer a token as a password, and then sends it whoever asks. So that may only read.
    if scheme.lower() == "basic" and reads:
        with suppress(ValueError):
            secret = base64.b64decode(given).partition(b":")[2]
    token = next((token for token in tokens if hmac.compare_digest(token.token.encode(), secret)), None)
    if not token:
        challenge = "Bearer" if request.path.startswith("/api/") else 'Basic realm="assetd: the password is a token"'
        message = "Send a token from `http.tokens` as `Authorization: Bearer TOKEN`, or in a browser as the password"
        raise web.HTTPUnauthorized(text=message, headers={"WWW-Authenticate": challenge})
    request[TOKEN_NAME] = token.name
    scope = None if token.namespaces is None else tuple(token.namespaces)
    return Actor(
        owner=f"token:{token.name}", scope=scope, access=token.access if scheme.lower() == "bearer" else "read"
    )


def _refuse_foreign_pages(request: web.Request, reads: bool) -> None:
    host = request.headers.get("Host", "localhost")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name):  # A page's own name, pointed at 127.0.0.1.
        raise Forbidden("with no `http.tokens`, the Host must be localhost or a loopback address")
    origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site", "none")
    followed_link = reads and request.headers.get("Sec-Fetch-Dest") == "document"
    if origin not in (None, f"{request.scheme}://{host}") or (
        site not in ("none", "same-origin") and not followed_link
    ):
        raise Forbidden("with no `http.tokens`, requests from other web pages are refused")
