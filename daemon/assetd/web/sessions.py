"""The cookie of a browser that has signed in.

It holds its end, signed with the token, and not the token. So every daemon with that token accepts it, nothing is
stored, and it ends when the token is changed or removed.
"""

import hmac
import time

from aiohttp import web

from assetd.config.settings import Token

_COOKIE = "assetd_session"
_SECONDS = 12 * 3600


def begin(request: web.Request, response: web.Response, token: Token) -> None:
    is_secure = request.secure or request.headers.get("Origin", "").startswith("https://")  # A proxy may end the TLS.
    value = _signed(token, str(int(time.time()) + _SECONDS))
    # Lax, so that a link in an alert opens the page.
    response.set_cookie(_COOKIE, value, max_age=_SECONDS, httponly=True, samesite="Lax", secure=is_secure or None)


def end(response: web.Response) -> None:
    response.del_cookie(_COOKIE)


def token_of(request: web.Request, tokens: list[Token]) -> Token | None:
    value = request.cookies.get(_COOKIE, "")
    until = value.partition(".")[0]
    if not (value.isascii() and until.isdigit() and len(until) < 20 and int(until) > time.time()):
        return None
    return next((token for token in tokens if hmac.compare_digest(_signed(token, until), value)), None)


def _signed(token: Token, until: str) -> str:
    return f"{until}.{hmac.digest(token.token.encode(), f'assetd session until {until}'.encode(), 'sha256').hex()}"
