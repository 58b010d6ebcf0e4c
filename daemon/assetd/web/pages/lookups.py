"""Looks up what a page's address names, which may not exist."""

from collections.abc import Awaitable
from typing import TypeVar

from assetd.app import flows
from assetd.model.errors import NotFound, UnknownFlow
from assetd.model.values import Json
from assetd.web.routes import Call

T = TypeVar("T")


async def if_found(work: Awaitable[T]) -> T | None:
    try:
        return await work
    except (NotFound, UnknownFlow):
        return None


async def chosen_flow(call: Call) -> Json:
    """What the filter `flow` means: a key, or the id of only one flow. If it is neither, `near` has the candidates."""
    text, known = call.text("flow").strip(), await call(flows.names)
    fitting = [one["key"] for one in known if one["key"] == text] or [one["key"] for one in known if one["id"] == text]
    key = fitting[0] if len(fitting) == 1 else None
    near = fitting or [one["key"] for one in known if text.lower() in one["key"].lower()]
    return {"text": key or text, "key": key, "is_valid": bool(key or not text), "near": near, "known": known}
