"""Reads a multipart form, which is how Kestra's clients send inputs."""

import email
from email.utils import collapse_rfc2231_value

from assetd.model.errors import BadInput


def fields(content_type: str, body: bytes) -> dict[str, str]:
    """The text of each part, by its name."""
    form = email.message_from_bytes(b"Content-Type: %s\r\n\r\n%s" % (content_type.encode(errors="replace"), body))
    if form.defects or not form.is_multipart():
        raise BadInput("the body is not a whole multipart form with the boundary that its Content-Type names")
    found: dict[str, str] = {}
    for part in list(form.walk())[1:]:
        name = collapse_rfc2231_value(part.get_param("name", "", header="Content-Disposition"))
        data = part.get_payload(decode=True)
        if not name or name in found or not isinstance(data, bytes):
            raise BadInput(f"each part of the form needs a name of its own and a value, and {name!r:.80} has not")
        try:
            found[name] = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise BadInput(f"the part {name!r:.80} is not UTF-8 text") from None
    return found
