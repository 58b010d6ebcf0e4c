"""Who may ask: tokens, or with none, anyone on this machine but a foreign web page."""

import base64
import hmac
from contextlib import suppress

from aiohttp import web

from assetd.config.settings import Http, Token, is_loopback
from assetd.model.actors import Access, Actor
from assetd.model.errors import Forbidden
from assetd.web import sessions

ACTOR = web.RequestKey("actor", Actor)
TOKEN_NAME = web.RequestKey("token_name", str)
IS_SIGNED_IN = web.RequestKey("is_signed_in", bool)
_ASK_FOR_PASSWORD = {"WWW-Authenticate": 'Basic realm="assetd: the password is a token"'}

_SENT_BY_FORMS = ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data")


def authenticate(request: web.Request, settings: Http, needs: Access, *, takes_forms: bool, is_page: bool) -> Actor:
    """The actor who sent the request. Its action checks the access too, but only after the body has been read."""
    reads = request.method in ("GET", "HEAD")
    if settings.tokens:
        actor = _holder(request, settings.tokens, reads, is_page)
    else:
        _refuse_foreign_pages(request, reads)
        if not (reads or takes_forms or is_page) and request.content_type in _SENT_BY_FORMS:
            raise web.HTTPUnsupportedMediaType(text="Send `Content-Type: application/json`")
        actor = Actor(access=settings.anonymous)
    request[ACTOR] = actor
    actor.require(needs)
    return actor


def find_token(tokens: list[Token], secret: bytes) -> Token | None:
    return next((token for token in tokens if hmac.compare_digest(token.token.encode(), secret)), None)


def wants_page(request: web.Request) -> bool:
    return "text/html" in request.headers.get("Accept", "") and not request.path.startswith("/api/")


def refuse_foreign_forms(request: web.Request) -> None:
    """A browser says where a form was, and no page can make it lie. A program that says nothing has no cookie."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site:
        is_ours = site == "same-origin"
    else:  # Browsers send no Sec-Fetch-Site over plain HTTP.
        is_ours = origin is None or origin.partition("://")[2] == request.headers.get("Host")
    if not is_ours:
        raise Forbidden("this form was sent from another site, or through a proxy that does not pass on the Host")


def _holder(request: web.Request, tokens: list[Token], reads: bool, is_page: bool) -> Actor:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    is_bearer, is_basic = scheme.lower() == "bearer", scheme.lower() == "basic"
    secret = given.strip().encode(errors="replace") if is_bearer else b""
    # A browser that was given a token as a password sends it whoever asks. So that may only read.
    if is_basic and reads:
        with suppress(ValueError):
            secret = base64.b64decode(given).partition(b":")[2]
    signed_in = sessions.token_of(request, tokens) if is_page and not is_bearer else None
    if not (token := signed_in or find_token(tokens, secret)):
        # Asked for a password, a browser would cover the page for signing in with a prompt of its own.
        is_browser = wants_page(request) and request.headers.get("User-Agent", "").startswith("Mozilla/")
        takes_password = not request.path.startswith("/api/") and (request.path == "/basic" or not is_browser)
        message = "Send a token from `http.tokens` as `Authorization: Bearer TOKEN`, or sign in with it in a browser"
        headers = _ASK_FOR_PASSWORD if takes_password else {"WWW-Authenticate": "Bearer"}
        raise web.HTTPUnauthorized(text=message, headers=headers)
    request[TOKEN_NAME], request[IS_SIGNED_IN] = token.name, bool(signed_in)
    scope = None if token.namespaces is None else tuple(token.namespaces)
    return Actor(owner=f"token:{token.name}", scope=scope, access=token.access if signed_in or is_bearer else "read")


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
