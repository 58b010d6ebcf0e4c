"""Kestra's search parameters: `page`, `size` and `filters[field][OP]=value`."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, get_args

import orjson
from aiohttp import web

from assetd.app.assets import resolve
from assetd.model.batches import each
from assetd.model.errors import BadInput
from assetd.model.filters import Comparison, Condition
from assetd.model.problems import remedy, validate
from assetd.model.times import iso, parse_time
from assetd.model.values import storable, within
from assetd.web.routes import Call
from assetd.web.streams import PART, send_json

_FILTER = re.compile(r"filters\[(\w+)\]\[(\w+)\](?:\[(.+)\])?")
_OPERATORS = {name: name for name in get_args(Comparison)} | {"EQUALS": "EQUAL_TO", "NOT_EQUALS": "NOT_EQUAL_TO"}
_IDS = ("id", "assetId")
_MAPS = ("metadata", "labels")
_TIMES = ("created", "updated", "startDate", "endDate")
_SEARCHED = ("id", "assetId", "key", "displayName", "description")
_COUNTED = 10_000

QUERY = {
    "page": "From 1.",
    "size": "Up to 1,000. By default 10.",
    "filters[field][OP]": "For example filters[namespace][PREFIX]=company or filters[metadata][EQUALS][owner]=data.",
}


def _mentions(asset: Mapping[str, Any], words: str) -> bool:
    return any(words.lower() in (asset.get(name) or "").lower() for name in _SEARCHED)


class Search:
    def __init__(self, call: Call, fields: Sequence[str]) -> None:
        self.equal: dict[str, str] = {}
        """The fields that must have one value, by which the database can narrow the search."""
        self.equal_by_key: dict[str, str] = {}
        """The same for the keys of metadata or labels."""
        self.conditions: list[Condition] = []
        self.conditions_by_key: list[Condition] = []
        """Conditions that an item which passes the filters meets: on its fields, and on its metadata or labels."""
        self.within: str | None = None
        """A namespace in or under which such an item lies."""
        self.words = ""
        """What the `q` filters hold. An item that passes them has all of these words."""
        self._call, self._request = call, call.request
        self._page, self._size = call.number("page", 1, 10**6), call.number("size", 10, 1000)
        self._tests: list[Callable[[Any], bool]] = []
        for name, value in call.request.query.items():
            if found := _FILTER.fullmatch(name):
                self._tests.append(self._test(found[1], found[2].upper(), found[3], storable(value), fields))
            elif name not in ("page", "size"):
                raise BadInput(
                    f"unknown parameter {name!r:.80}. Use page, size and filters[field][OP]; the order is fixed"
                )

    def _test(
        self, field: str, operator: str, key: str | None, value: str, fields: Sequence[str]
    ) -> Callable[[Any], bool]:
        if field == "q":
            self.words += f" {value}"
            return lambda item: _mentions(item, value)
        if field not in fields:
            raise BadInput(f"filters: unknown field {field!r:.80}. {remedy(field, ['q', *fields])}")
        if operator == "PREFIX":
            if field != "namespace":
                raise BadInput("filters: PREFIX is for a namespace with its children. For text, use STARTS_WITH")
            self.within = value
            self.conditions.append(Condition(field=field, type="STARTS_WITH", value=value))
            return lambda item: within(item["namespace"], value)
        if operator not in _OPERATORS:
            raise BadInput(f"filters: unknown operator {operator!r:.80}. {remedy(operator, ['PREFIX', *_OPERATORS])}")
        if (field in _MAPS) != bool(key):
            raise BadInput(
                "filters: only metadata and labels take a key, and must: filters[metadata][EQUALS][owner]=data"
            )
        comparison = _OPERATORS[operator]
        wanted: Any = iso(parse_time(value)) if field in _TIMES and "NULL" not in operator else value
        wanted = None if "NULL" in operator else value.split(",") if operator in ("IN", "NOT_IN") else wanted
        condition = validate(Condition, {"field": key or field, "type": comparison, "value": wanted})
        if comparison == "EQUAL_TO" and key:
            self.equal_by_key[key] = value
        if comparison == "EQUAL_TO" and not key and self.equal.setdefault(field, value) == value and field in _IDS:
            return lambda item: item[field] == self.equal[field]
        (self.conditions_by_key if key else self.conditions).append(condition)
        return lambda item: condition.check(item[field] if key else item).holds

    async def follow_alias(self, field: str) -> None:
        """Puts an asset's id in the place of an alias that the field must equal."""
        if field in self.equal:
            self.equal[field] = await self._call(resolve, self.equal[field])

    async def answer(
        self, items: AsyncIterable[Any] | Iterable[Any] | None, shape: Callable[[Any], Any] = lambda item: item
    ) -> web.StreamResponse:
        """The page of the items that pass the filters, each in that shape. A large one is sent as it is found."""
        return await send_json(self._request, self._parts(items or (), shape))

    async def _parts(
        self, items: AsyncIterable[Any] | Iterable[Any], shape: Callable[[Any], Any]
    ) -> AsyncIterator[bytes]:
        """The JSON of the page. `total` stops counting 10,000 past it."""
        text, total, end = bytearray(b'{"results":['), 0, self._page * self._size
        async for item in each(items):
            if all(test(item) for test in self._tests):
                total += 1
                if end - self._size < total <= end:
                    text += b"," * (total > end - self._size + 1) + orjson.dumps(shape(item))
                if len(text) >= PART:
                    yield bytes(text)
                    text.clear()
                if total == end + _COUNTED:
                    break
        yield bytes(text) + b'],"total":%d}' % total
