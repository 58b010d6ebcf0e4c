"""The base class of the models that users write, and the field types that config, flows and reports share."""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_camel

from assetd.model import values
from assetd.model.errors import BadInput
from assetd.model.times import parse_duration, parse_time

T = TypeVar("T")


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )


def matching(pattern: str, rule: str) -> BeforeValidator:
    """A validator that requires text to match `pattern`. `rule` says the same in words, for the error message."""
    matches = re.compile(pattern, re.DOTALL).fullmatch

    def check(given: Any) -> Any:
        if type(given) is str and matches(given):
            return given
        if isinstance(given, float):  # 1.10 and 1.1 would be one name.
            raise BadInput(f"reads as the number {given}. Put quotes around it")
        if isinstance(given, str | int) and not matches(str(given)):
            raise BadInput(f"{given!r:.160} is not valid. Use {rule}")
        return given

    return BeforeValidator(check)


def _positive(duration: timedelta) -> timedelta:
    if not duration:
        raise BadInput("must be longer than zero")
    return duration


def check_url(text: str) -> str:
    return (_check_short_url if len(text) < 2000 else _check_url)(text)


def _check_url(text: str) -> str:
    try:
        parts = urlsplit(text.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return text.strip()
        cause = "it must begin with http:// or https:// and a host"
    except ValueError:
        cause = "its host or port is mistyped; a port is a number up to 65535"
    raise BadInput(f"{re.sub(r'//[^/]*@', '//', text)!r:.160} is not a URL: {cause}")


_check_short_url = lru_cache(maxsize=128)(_check_url)


def _time_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise BadInput(f"unknown time zone {name!r:.80}; use an IANA name such as Europe/Berlin") from None


def from_json_text(value: Any) -> Any:
    """Reads text that holds a JSON list or map, as an expression prints one. Any other value is left as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return values.loads(value.encode())
        except BadInput:
            pass
    return value


ANY_CASE = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)
FROM_JSON_TEXT = BeforeValidator(from_json_text)
NO_NAN = BeforeValidator(lambda value: values.check(value, 0) if isinstance(value, float) else value)
ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list) else [value])

Many = Annotated[list[T], ONE_OR_MORE, FROM_JSON_TEXT]
"""A list, which may also be written as a single item or as JSON text."""
Map = Annotated[dict[str, T], FROM_JSON_TEXT]
Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else values.as_text(value))]
"""Any value, converted to text."""
Prose = Annotated[str, AfterValidator(lambda text: values.check(text, 0)), NO_NAN]
"""Free text, which is refused only if it cannot be stored."""
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Duration = Annotated[
    timedelta, BeforeValidator(parse_duration), AfterValidator(_positive), WithJsonSchema({"type": "string"})
]
Time = Annotated[datetime, BeforeValidator(parse_time), WithJsonSchema({"type": "string"})]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
Url = Annotated[str, AfterValidator(check_url)]

ASSET_ID = r"[a-zA-Z0-9][a-zA-Z0-9._:-]{0,149}"
AssetId = Annotated[str, matching(ASSET_ID, "1 to 150 letters, digits and . _ : -, first a letter or digit")]
Namespace = Annotated[
    str,
    matching(r"[a-z0-9][a-z0-9._-]{0,149}", "1 to 150 lower-case letters, digits and . _ -, first a letter or digit"),
]
Id = Annotated[
    str, matching(r"[a-zA-Z0-9][a-zA-Z0-9._-]{0,149}", "1 to 150 letters, digits and . _ -, first a letter or digit")
]
Name = Annotated[str, matching(r"(?=\s*\S)[^\0\ud800-\udfff]{1,500}", "1 to 500 characters, not all blank")]
