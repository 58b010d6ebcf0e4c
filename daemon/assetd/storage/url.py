"""Reads a PostgreSQL URL with libpq's parameters. asyncpg knows only some, and sends the rest to the server."""

import os
import re
import socket
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

import asyncpg

from assetd.model.errors import BadInput

NOT_A_URL = "not a valid URL. Write postgresql://USER:PASSWORD@HOST:PORT/NAME, percent-encoded"

# Hints to other clients, which change neither what is safe nor what a statement does.
_HINTS = ("fallback_application_name", "sslcompression", "load_balance_hosts", "pgbouncer", "supa")
# What asyncpg cannot do, with the values that ask for nothing.
_UNSUPPORTED = {
    "gssencmode": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
    "sslcrldir": (),
    "require_auth": (),
    "requirepeer": (),
    "hostaddr": (),
}
_SOCKET_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
_KINDS_OF_SERVER = ("any", "read-write", "read-only", "primary", "standby", "prefer-standby")
_NO_BINDING = (
    "channel_binding=require is not supported, so the server is verified by its certificate instead. "
    "To say so yourself, replace it with sslmode=verify-full"
)


class Address(NamedTuple):
    """A URL that has been read, in the form that asyncpg needs."""

    arguments: dict[str, Any]
    """For `asyncpg.connect`."""
    warning: str | None
    """Names a security option that is met in another way."""

    def untrusted(self, error: ssl.SSLCertVerificationError) -> str:
        """Explains a certificate that did not pass."""
        advice = "Give the file of its authority as sslrootcert, and use the host name that it was made for"
        return ". ".join(
            filter(None, (f"the server's certificate is not trusted: {error.verify_message}", advice, self.warning))
        )


def read_url(url: str) -> Address:
    """Reads a URL. Raises BadInput, which names the parameter that is wrong or cannot be honoured."""
    place, _, query = url.partition("?")
    try:
        options = dict(parse_qsl(query, strict_parsing=True))
    except ValueError:
        raise BadInput(NOT_A_URL) from None
    for name in _HINTS:
        options.pop(name, None)
    for name, harmless in _UNSUPPORTED.items():
        if name in options and (value := options.pop(name)) not in harmless:
            raise BadInput(f"{name}={value} is not supported. Remove it if the connection may do without")
    arguments: dict[str, Any] = {}
    if "target_session_attrs" in options:
        options["target_session_attrs"] = _take_choice(options, "target_session_attrs", *_KINDS_OF_SERVER)
    if "connect_timeout" in options:
        arguments["timeout"] = whole_number("connect_timeout", options.pop("connect_timeout")) or None
    if socket_options := _take_socket_options(options):
        arguments["connection_class"] = _connection_with(socket_options)
    warning = _translate_tls(options)
    return Address(arguments | {"dsn": f"{place}?{urlencode(options)}" if options else place}, warning)


def for_each_host(url: str) -> list[str]:
    """For a URL such as `postgresql://one,two/name`, a URL for each of its hosts. Any other comes back as it is."""
    found = re.fullmatch(r"(\w+://(?:[^/?#@]*@)?)([^/?#@]+)([/?].*)?", url)
    return [f"{found[1]}{host}{found[3] or ''}" for host in found[2].split(",")] if found else [url]


def whole_number(name: str, value: str) -> int:
    if not (value.isdecimal() and len(value) < 10):
        raise BadInput(f"{name}={value:.80} is not valid. Give a whole number")
    return int(value)


def _translate_tls(options: dict[str, str]) -> str | None:
    """Puts the TLS options in asyncpg's terms, never weaker ones. Gives the warning, if there is one."""
    for name, values in {"ssl": ("false", "true"), "requiressl": ("0", "1")}.items():
        if _take_choice(options, name, *values) == values[1]:
            options.setdefault("sslmode", "require")
    # Channel binding shuts out a server in the middle. asyncpg has none, and a verified certificate does the same.
    binds = _take_choice(options, "channel_binding", "prefer", "disable", "require") == "require"
    root = options.get("sslrootcert", os.environ.get("PGSSLROOTCERT"))
    mode = options.get("sslmode", os.environ.get("PGSSLMODE"))
    if mode == "disable":
        if binds or root == "system":
            raise BadInput(
                f"{'channel_binding=require' if binds else 'sslrootcert=system'} contradicts sslmode=disable"
            )
        return None
    if binds or root == "system":  # libpq, too, takes the system's authorities only with the host name checked.
        mode = options["sslmode"] = "verify-full"
    has_root = root or "service" in options or os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))
    if root == "system" or (mode == "verify-full" and not has_root):
        options["sslrootcert"] = ssl.get_default_verify_paths().cafile or ""
        if not options["sslrootcert"]:
            raise BadInput("the system has no file of certificate authorities. Give one as sslrootcert")
    for name in ("sslrootcert", "sslcrl", "sslcert", "sslkey") if mode not in (None, "allow", "prefer") else ():
        if name in options and not Path(options[name]).exists():
            raise BadInput(f"{name}: there is no file {options[name]}")
    return _NO_BINDING if binds else None


def _take_choice(options: dict[str, str], name: str, *choices: str) -> str:
    """Removes an option, and gives its value or else the first choice."""
    value = options.pop(name, choices[0])
    if value not in choices:
        raise BadInput(f"{name}={value:.80} is not valid. Use {' or '.join(choices)}")
    return value


def _take_socket_options(options: dict[str, str]) -> dict[tuple[int, int], int]:
    """Removes the options for TCP, and gives them by their level and number. Zero means the system's default."""
    names = [name for name in ("keepalives", *_SOCKET_OPTIONS) if name in options]
    if options.get("tcp_user_timeout", "").endswith(("s", "min")):  # With a unit, it is the server's setting.
        names.remove("tcp_user_timeout")
    numbers = {name: whole_number(name, options.pop(name)) for name in names}
    if not numbers:
        return {}
    for name, most in {"keepalives_idle": 32767, "keepalives_interval": 32767, "keepalives_count": 127}.items():
        if numbers.get(name, 0) > most:
            raise BadInput(f"{name}={numbers[name]} is more than Linux allows. Give at most {most}")
    return {(socket.SOL_SOCKET, socket.SO_KEEPALIVE): numbers.pop("keepalives", 1)} | {
        (socket.IPPROTO_TCP, getattr(socket, _SOCKET_OPTIONS[name])): value for name, value in numbers.items() if value
    }


def _connection_with(socket_options: Mapping[tuple[int, int], int]) -> type:
    """A class of connection that sets these options on its TCP socket."""

    class Connection(asyncpg.Connection):
        def __init__(self, protocol: Any, transport: Any, *rest: Any) -> None:
            super().__init__(protocol, transport, *rest)
            connected = transport.get_extra_info("socket")
            if connected.family != socket.AF_UNIX:
                for (level, number), value in socket_options.items():
                    connected.setsockopt(level, number, value)

    return Connection
