"""Where secrets come from, and how they are kept out of what is logged and stored."""

import base64
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any
from urllib.parse import quote

from assetd.expressions.values import url_encode
from assetd.model.errors import BadInput
from assetd.model.values import dumps, is_storable, storable

MASK = "******"
_SHORTEST_QUOTATION = 32
_SHORTEST_IN_KEYS = 10
_SHORTEST_IN_BASE64 = 8


def read_secret(name: str) -> str:
    """The secret's value: the systemd credential of that name, or else the base64 in SECRET_<name>, decoded."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise BadInput(f"{name!r:.80} cannot be the name of a secret. Use letters, digits and . _ -")
    credential = Path(os.environ.get("CREDENTIALS_DIRECTORY", ""), name)
    encoded = os.environ.get(f"SECRET_{name}", os.environ.get(f"SECRET_{name.upper()}"))
    try:
        if credential.is_absolute() and credential.exists():
            return credential.read_text().rstrip("\r\n")
        if encoded is not None:
            return base64.b64decode("".join(encoded.split()), validate=True).decode().rstrip("\r\n")
    except OSError as error:
        raise BadInput(f"the secret {name} cannot be read: {error.strerror}") from None
    except ValueError:
        raise BadInput(f"the secret {name} is not UTF-8 text, or SECRET_{name} is not its base64") from None
    raise BadInput(f"the secret {name} is not set. Give it as a systemd credential, or in base64 as SECRET_{name}")


def without_passwords(text: str) -> str:
    """Masks the passwords of URLs. An error about the config may quote one before it is known as a secret."""
    return re.sub(r'(://[^:/@\s"]*:)[^/\s"]+@', rf"\1{MASK}@", text) if "@" in text else text


def _in_base64(secret: str) -> list[str]:
    """What the base64 of any text holds if the text holds this secret: one piece for each of three alignments."""
    data = secret.encode(errors="replace")
    tails = (data[start:] for start in range(3))
    pieces = (base64.b64encode(tail[: len(tail) // 3 * 3]).decode() for tail in tails)
    return [piece for piece in pieces if len(piece) >= _SHORTEST_IN_BASE64]


class Secrets:
    """Remembers the secrets that it hands out, so that it can mask them."""

    def __init__(self, is_public: Callable[[str], bool] = lambda text: False) -> None:
        self._is_public = is_public
        self._forms: list[str] = []
        self._in_base64: set[str] = set()

    @property
    def has_any(self) -> bool:
        return bool(self._forms)

    async def reveal(self, key: str) -> str:
        """Reads a secret and remembers it. This is `secret()` in expressions."""
        return self.remember(read_secret(str(key)))

    def remember(self, secret: str) -> str:
        """Notes a secret for masking, with the forms that it takes when quoted or encoded, and returns it."""
        encoded = (dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, safe=""), secret.replace("'", "''"))
        # A process prints a secret of several lines one line at a time.
        lines = (line.strip() for line in secret.splitlines() if len(line.strip()) > 3)
        self._forms = sorted(
            {*self._forms, secret, *encoded, str(url_encode(secret)), *lines} - {""}, key=len, reverse=True
        )
        self._in_base64.update(_in_base64(secret))
        return secret

    def mask(self, value: Any) -> Any:
        """The value as it may be logged."""
        return self._each_text(value, self._masked_for_log) if self._forms or not is_storable(value) else value

    def mask_data(self, value: Any, public: Collection[str] = ()) -> Any:
        """Masks a value that will be read again, but leaves any text that is public anyway.

        Otherwise a secret such as the user name `postgres` would spoil ordinary data.
        """

        def masked(text: str) -> str:
            return text if self._forms and (text in public or self._is_public(text)) else self._masked(text)

        return self._each_text(value, masked) if self._forms or not is_storable(value) else value

    def mask_error(self, message: str) -> str:
        """Masks an error message, also where it quotes only the start of a long secret."""
        message = self._masked_for_log(message)
        for form in self._forms:
            if (start := message.find(form[:_SHORTEST_QUOTATION])) >= 0:
                message = message.replace(os.path.commonprefix([message[start:], form]), MASK)  # noqa: RUF071
        return message

    def _masked(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        return storable(text)

    def _masked_for_log(self, text: str) -> str:
        """Also masks base64, which stays in data because one task may encode a secret for the next."""
        text = self._masked(text)
        for form in self._in_base64:
            text = text.replace(form, MASK)
        return text

    def _masked_key(self, key: str) -> str:
        """Masks only long secrets in a key, because outputs and log fields are found by their keys."""
        for form in self._forms:
            key = key.replace(form, MASK) if len(form) >= _SHORTEST_IN_KEYS else key
        return storable(key)

    def _each_text(self, value: Any, change: Callable[[str], str]) -> Any:
        if isinstance(value, str):
            return change(value)
        if isinstance(value, dict):
            return {self._masked_key(key): self._each_text(item, change) for key, item in value.items()}
        return [self._each_text(item, change) for item in value] if isinstance(value, list | tuple) else value


config_secrets = Secrets()
"""The secrets of the config file, which are masked in every line that the process logs."""
