"""URLs that reach the server as they were written. A signature covers their bytes, and to it %2F is not /.

Every command imports this module, so it loads yarl only when a request is made.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import quote

if TYPE_CHECKING:
    import aiohttp
    from yarl import URL

_NOT_ALLOWED = re.compile(r"[^A-Za-z0-9._~!$&'()*+,;=:@/?%-]+|%(?![0-9A-Fa-f]{2})")


def as_written(text: str) -> URL:
    """The URL to request. Only what no URL may hold, such as a space or an é, is percent-encoded."""
    return _cached(text) if len(text) < 2000 else _parse(text)


def _parse(text: str) -> URL:
    from yarl import URL

    written = URL(text, encoded=True)
    return _on_server(URL(text), written.raw_path, written.raw_query_string)


_cached = lru_cache(maxsize=128)(_parse)


class RedirectsAsWritten:
    """A middleware for one request. It undoes aiohttp's re-encoding of each Location that the request follows."""

    def __init__(self) -> None:
        self._redirect: tuple[URL, str] | None = None

    async def __call__(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if self._redirect:
            request.url = _on_server(request.url, *_resolved(*self._redirect))
        response = await send(request)
        self._redirect = (request.url, response.headers["Location"]) if "Location" in response.headers else None
        return response


def _resolved(source: URL, location: str) -> tuple[str, str]:
    """The path and the query that a Location means. `URL.join` would decode the source's path."""
    from yarl import URL

    target = URL(location, encoded=True)
    path, query = target.raw_path, target.raw_query_string
    if not path:
        return source.raw_path, query or source.raw_query_string
    return path if path.startswith("/") else f"{source.raw_path.rpartition('/')[0]}/{path}", query


def _on_server(server: URL, path: str, query: str) -> URL:
    """That path, with its . and .. resolved, and that query, behind the scheme and the host of `server`."""
    from yarl import URL

    return server.join(URL.build(path=_encoded(path), query_string=_encoded(query), encoded=True))


def _encoded(text: str) -> str:
    return _NOT_ALLOWED.sub(lambda found: quote(found[0], errors="surrogateescape"), text)
