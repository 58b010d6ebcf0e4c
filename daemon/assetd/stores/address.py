"""A store's URL and its `options`, as users write them. This module does not need obstore."""

import re
from typing import Annotated, NamedTuple
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator
from pydantic.alias_generators import to_snake

from assetd.model.errors import BadInput
from assetd.model.fields import FROM_JSON_TEXT, Text, check_url
from assetd.model.problems import Invalid, Problem

BUCKET_SCHEME = r"(?:s3a?|gs|az|abfss?)"
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_OF_MANY_LINES = ("service_account_key", "root_certificate", "proxy_ca_certificate")


class Address(NamedTuple):
    bucket: str
    """The URL of the bucket, such as s3://drop. For a directory it is file://."""
    prefix: str
    """The path in it, with no slash at either end."""


def is_url(text: str) -> bool:
    """Whether the text is meant as a URL, and not as a path."""
    return bool(re.match(r"\s*[A-Za-z][A-Za-z0-9+]*://", text))


def parse_url(url: str) -> Address:
    """The path of a bucket's URL is taken as it is written, as the providers' own tools take it."""
    scheme, _, rest = url.strip().partition("://")
    scheme, (host, _, path) = scheme.lower(), rest.partition("/")
    if re.match(r"[^/]*:.*@", rest):
        raise BadInput("a store's URL takes no credentials. Put them in `options`")
    if re.search(r"(?i)[?&](sig|x-amz-signature|x-goog-signature)=", rest):
        raise BadInput("a store's URL takes no signature. Put credentials in `options`")
    if not re.fullmatch(f"{BUCKET_SCHEME}|file", scheme):
        raise BadInput(f"{url!r:.160} is no store's URL. Use s3://, gs://, az:// or file://, and `options.endpoint`")
    if scheme == "file" and host:
        raise BadInput(f"{url!r:.160} names a host. A directory's URL has three slashes, as in file:///srv/drop")
    if scheme != "file" and not re.fullmatch(r"[\w.@-]+", host, re.ASCII):
        raise BadInput(f"{url!r:.160} names no bucket. Write it as {scheme}://BUCKET/PATH")
    prefix = (unquote(path) if scheme == "file" else path).strip("/")
    return Address(f"{scheme}://{host}", prefix and check_name(prefix))


def check_name(name: str) -> str:
    """Returns the name of an object, and raises BadInput for one that obstore cannot ask for."""
    if _CONTROL.search(name) or {"", ".", ".."} & {*name.split("/")}:
        raise BadInput(
            f"{name!r:.200} cannot be an object's name: it has a control character, or a part that is empty, . or .."
        )
    return name


def _a_map(given: object) -> object:
    if not isinstance(given, dict):  # The usual message would quote it.
        raise BadInput("must be a map of keys and values")
    if any(re.search(r"[:=\s]", str(key)) for key in given):  # Such a key holds its value.
        raise BadInput("has a key that is not one word. Write each as `key: value`, with a space after the colon")
    return given


def _options(options: dict[str, str]) -> dict[str, str]:
    """Refuses what obstore would not survive. A value may be a secret, so no message quotes one."""
    checked, problems = {key: value.strip() for key, value in options.items()}, []
    for key, value in checked.items():
        name = to_snake(key)
        try:
            if name.endswith(("endpoint", "endpoint_url")):
                checked[key] = check_endpoint(value)
            elif name not in _OF_MANY_LINES and _CONTROL.search(value):
                raise BadInput("holds a line break or another control character")
        except BadInput as error:
            problems.append(Problem((key,), str(error)))
    if problems:
        raise Invalid(problems)
    return checked


def check_endpoint(url: str) -> str:
    if not re.fullmatch(r"[\w.~%:/\[\]-]*", url.strip(), re.ASCII):
        raise BadInput("must be a plain URL such as http://127.0.0.1:8333, with no user, password, query or space")
    return check_url(url).rstrip("/")


StoreOptions = Annotated[dict[str, Text], BeforeValidator(_a_map), FROM_JSON_TEXT, AfterValidator(_options)]
"""obstore's settings for the provider and for its HTTP client, in camelCase."""
