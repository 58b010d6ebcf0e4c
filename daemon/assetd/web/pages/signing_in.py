"""Signing in and out, and the page that stands in for one that cannot be shown."""

import re

from aiohttp import web

from assetd.web import sessions
from assetd.web.access import find_token
from assetd.web.pages.rendering import see_other, show_plain
from assetd.web.routes import Call, Route

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


async def form(call: Call) -> web.Response:
    assert call.runtime.config.http
    return _form(call.request, 200, _next(call.request), has_tokens=bool(call.runtime.config.http.tokens))


async def sign_in(call: Call) -> web.Response:
    assert call.runtime.config.http
    if not (token := find_token(call.runtime.config.http.tokens, call.form().get("token", "").strip().encode())):
        raise web.HTTPUnauthorized(text="That is none of `http.tokens`", headers={"WWW-Authenticate": "Bearer"})
    response = see_other(_next(call.request))
    sessions.begin(call.request, response, token)
    return response


async def sign_out(call: Call) -> web.Response:
    response = see_other("/sign-in")
    sessions.end(response)
    return response


async def after_password(call: Call) -> web.Response:
    """The one address at which a browser is asked for Basic auth. It then sends that to all the others too.

    Naming the host drops a password from the address. While it is there, Chromium sends it only when it is asked to.
    """
    return see_other(f"//{call.request.host}{_next(call.request)}")


def refusal(request: web.Request, status: int, message: str) -> web.Response:
    """The page for a request that was refused, or has failed."""
    if status != 401:
        is_wrong_address = request.match_info.http_exception is not None
        message = f"There is no page at {request.path:.200}" if is_wrong_address else message
        return show_plain(request, "error", status, status=status, message=message)
    if request.path in ("/sign-in", "/basic"):
        return _form(request, status, _next(request), is_wrong=request.method == "POST")
    return _form(
        request, status, request.raw_path, is_wrong=request.method == "GET" and "Authorization" in request.headers
    )


def _form(
    request: web.Request, status: int, next: str, *, has_tokens: bool = True, is_wrong: bool = False
) -> web.Response:
    was_acting = request.method == "POST" and request.path != "/sign-in"
    shown = {"next": next, "has_tokens": has_tokens, "is_wrong": is_wrong, "was_acting": was_acting}
    return show_plain(request, "sign_in", status, **shown)


def _next(request: web.Request) -> str:
    """The page to go on to. It is never another site's."""
    path = request.query.get("next", "")
    return path if _OWN_PATH.fullmatch(path) else "/"


ROUTES = [
    Route("GET", "/sign-in", form, public=True),
    Route("POST", "/sign-in", sign_in, public=True),
    Route("POST", "/sign-out", sign_out, public=True),
    Route("GET", "/basic", after_password),
]
