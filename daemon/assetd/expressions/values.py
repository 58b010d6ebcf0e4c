"""JSON values: how they print, and how large they may grow."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, quote_plus

import orjson

from .errors import TagError

MAX_SIZE = 16 * 1024 * 1024
MAX_DEPTH = 100


class Json(str):
    """The result of `toJson`: text that is already a JSON literal, and so is not encoded again."""


class UrlEncoded(str):
    """Text that comes from `urlencode`, in whole or in part. A URL does not encode those parts again."""

    in_url: str

    @classmethod
    def of(cls, text: str, in_url: str) -> "UrlEncoded":
        marked = cls(text)
        marked.in_url = in_url
        return marked

    @classmethod
    def keeping_escapes(cls, text: str) -> "UrlEncoded":
        """Marks text whose % and + are escapes already. Any other sign in it is still encoded for a URL."""
        return cls.of(text, quote(text, safe="%+*", errors="replace"))

    @property
    def is_whole(self) -> bool:
        """Whether every % and + in it is an escape, and none comes from a part that is not encoded."""
        return self.in_url == self.keeping_escapes(self).in_url


def url_encode(text: str) -> UrlEncoded:
    """Encodes text as Java's URLEncoder does."""
    return UrlEncoded.keeping_escapes(quote_plus(text, safe="*", errors="replace").replace("~", "%7E"))


def in_url(text: str) -> str:
    """The text as it stands in a URL or a form."""
    return text.in_url if isinstance(text, UrlEncoded) else quote(text, safe="", errors="replace")


def joined(values: Sequence[Any], separator: str = "") -> str:
    """The values as one text, which still knows which of its parts come from `urlencode`."""
    texts = [text_of(value) for value in values]
    check_size(sum(map(len, texts)) + len(separator) * (len(texts) - 1))
    whole = str(separator.join(texts))
    if any(isinstance(text, UrlEncoded) for text in texts):
        return UrlEncoded.of(whole, in_url(separator).join(map(in_url, texts)))
    return whole


def text_of(value: Any) -> str:
    """How a value prints: null as nothing, booleans as `true` and `false`, maps and lists as compact JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else to_json(value)


def to_json(value: Any, *, sort_keys: bool = False) -> str:
    try:
        return orjson.dumps(value, default=_as_dict, option=orjson.OPT_SORT_KEYS if sort_keys else None).decode()
    except TypeError as error:
        raise TagError(f"the value cannot be written as JSON ({error}); print a part of it") from None


def _as_dict(value: Any) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError


def from_json(text: Any) -> Any:
    if text is None:
        return None
    if not isinstance(text, str):
        raise TagError(f"fromJson needs text, not {kind_of(text)}; use the value as it is")
    try:
        return orjson.loads(str(text))
    except orjson.JSONDecodeError as error:
        raise TagError(f"the text is not JSON ({error}); test it first with `is json`") from None


def kind_of(value: Any) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return "a boolean"
        case int() | float():
            return "a number"
        case str():
            return "text"
        case list():
            return "a list"
    return "a map"


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def whole_number(value: Any, role: str) -> int:
    if not is_number(value) or value % 1:
        raise TagError(f"{role} is {kind_of(value)}; give a whole number")
    return int(value)


def required_text(value: Any, role: str) -> str:
    if not isinstance(value, str):
        raise TagError(f"{role} is {kind_of(value)}; give text")
    return value


def check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise TagError(f"the result is larger than {MAX_SIZE >> 20} MiB; pass large data in a file")


def check_characters(text: str) -> None:
    if "\0" in text:
        raise TagError("the text holds a NUL character; remove it from the data")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise TagError("the text holds half of a surrogate pair; give valid Unicode") from None


def estimate_size(value: Any) -> int:
    """Roughly the printed size of a value. A part that it holds twice counts twice, so doubling a list shows."""
    size, level = 0, [value]
    for _ in range(MAX_DEPTH):
        below: list[Any] = []
        for part in level:
            if isinstance(part, str):
                size += len(part)
            elif isinstance(part, list):
                size += 4 * len(part)
                below += part
            elif isinstance(part, dict):
                size += 8 * len(part)
                below += (*part, *part.values())
            check_size(size)
        if not below:
            return size
        level = below
    raise _too_deep()


def plain_copy(value: Any, depth: int = 0) -> Any:
    """A copy made of built-in types alone, fit to leave the template."""
    if depth > MAX_DEPTH:
        raise _too_deep()
    if isinstance(value, str):
        check_characters(value)
        return str(value)
    if isinstance(value, list):
        return [plain_copy(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {plain_copy(key): plain_copy(item, depth + 1) for key, item in value.items()}
    return value


def _too_deep() -> TagError:
    return TagError(f"the value is nested more than {MAX_DEPTH} deep; use a part of it")
