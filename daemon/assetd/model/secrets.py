"""Where secrets come from, and how they are kept out of what is logged and stored."""

import base64
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from assetd.model.errors import BadInput
from assetd.model.values import dumps, storable

MASK = "******"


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


class Secrets:
    """Remembers the secrets that it hands out, so that it can mask them."""

    def __init__(self) -> None:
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
        """The value as it may be logged or stored."""
        if isinstance(value, str):
            for spelling in self._spellings:
                value = value.replace(spelling, MASK)
            return storable(value)
        if isinstance(value, dict):
            return {storable(key): self.mask(item) for key, item in value.items()}
        return [self.mask(item) for item in value] if isinstance(value, list | tuple) else value


config_secrets = Secrets()
"""Those of the config file, masked in every line that the process logs."""
