"""The style sheet and the script that the pages share."""

from importlib.resources import files

from aiohttp import web

from assetd.web.routes import Call, Route

_STATIC = files("assetd.web") / "static"


async def style(call: Call) -> web.Response:
    """All the sheets as one. The base comes first, so that a page's own rules win."""
    names = sorted((one.name for one in _STATIC.iterdir()), key=lambda name: (name != "base.css", name))
    sheets = ((_STATIC / name).read_bytes() for name in names if name.endswith(".css"))
    return web.Response(body=b"\n".join(sheets), content_type="text/css", charset="utf-8")


async def script(call: Call) -> web.Response:
    return web.Response(body=(_STATIC / "live.js").read_bytes(), content_type="text/javascript", charset="utf-8")


ROUTES = [Route("GET", "/style.css", style, public=True), Route("GET", "/live.js", script, public=True)]
