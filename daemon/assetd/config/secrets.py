"""Where secrets come from, and how they are kept out of what is logged and stored."""

import base64
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any
from urllib.parse import quote

from assetd.model.errors import BadInput
from assetd.model.values import dumps, is_storable, storable

MASK = "******"
_SHORTEST_QUOTATION = 32
_SHORTEST_IN_KEYS = 10


def read_secret(name: str) -> str:
    """A systemd credential of that name, else the base64 in SECRET_<name>."""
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
    """An error about the config may quote a URL before anything has learnt its password."""
    return re.sub(r'(://[^:/@\s"]*:)[^/\s"]+@', rf"\1{MASK}@", text) if "@" in text else text


class Secrets:
    """Remembers the secrets that it hands out, so that it can mask them."""

    def __init__(self, is_public: Callable[[str], bool] = lambda text: False) -> None:
        self._is_public = is_public
        self._spellings: list[str] = []

    async def reveal(self, key: str) -> str:
        return self.remember(read_secret(str(key)))

    def remember(self, secret: str) -> str:
        encoded = (dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, safe=""), secret.replace("'", "''"))
        # A process prints a secret of several lines one line at a time.
        lines = (line.strip() for line in secret.splitlines() if len(line.strip()) > 3)
        self._spellings = sorted({*self._spellings, secret, *encoded, *lines} - {""}, key=len, reverse=True)
        return secret

    def mask(self, value: Any) -> Any:
        """The value as it may be logged."""
        return self._each_text(value, self._masked) if self._spellings or not is_storable(value) else value

    def mask_data(self, value: Any, public: Collection[str] = ()) -> Any:
        """For values that are read again. A user name such as `postgres` must not spoil text that is public anyway."""

        def masked(text: str) -> str:
            return text if self._spellings and (text in public or self._is_public(text)) else self._masked(text)

        return self._each_text(value, masked) if self._spellings or not is_storable(value) else value

    def mask_error(self, message: str) -> str:
        """An error may quote only the start of a long value."""
        message = self._masked(message)
        for spelling in self._spellings:
            if (start := message.find(spelling[:_SHORTEST_QUOTATION])) >= 0:
                message = message.replace(os.path.commonprefix([message[start:], spelling]), MASK)  # noqa: RUF071
        return message

    def _masked(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return storable(text)

    def _masked_key(self, key: str) -> str:
        """Outputs and log fields are found by their keys, which a short secret must not spoil."""
        for spelling in self._spellings:
            key = key.replace(spelling, MASK) if len(spelling) >= _SHORTEST_IN_KEYS else key
        return storable(key)

    def _each_text(self, value: Any, change: Callable[[str], str]) -> Any:
        if isinstance(value, str):
            return change(value)
        if isinstance(value, dict):
            return {self._masked_key(key): self._each_text(item, change) for key, item in value.items()}
        return [self._each_text(item, change) for item in value] if isinstance(value, list | tuple) else value


config_secrets = Secrets()
"""Those of the config file, masked in every line that the process logs."""
