"""The process's own log: one JSON object a line on standard error, or readable lines on a terminal."""

import logging
import re
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson
import structlog
from structlog.typing import EventDict

from assetd.config.secrets import MASK, config_secrets, without_passwords
from assetd.model.times import iso
from assetd.model.values import printable

_WEBHOOK_KEY = re.compile(r'(/executions/webhook/[^/\s"]+/[^/\s"]+/)[^\s"\\]+')
"""aiohttp quotes the first line of a malformed request."""


def configure(*, quiet: bool = False) -> None:
    """`quiet` is for a command that shows the work in its own way."""
    on_terminal = sys.stderr.isatty()
    console = structlog.dev.ConsoleRenderer(sort_keys=False)

    def render(logger: Any, level: str, event: EventDict) -> str:
        if quiet and (level == "info" or event["event"].startswith(("task.log", "execution.", "shipper."))):
            raise structlog.DropEvent
        if "exc_info" in event:
            event = structlog.processors.format_exc_info(logger, level, event)
        line = config_secrets.mask({key: value for key, value in event.items() if value is not None})
        # A password such as `daemon` must not change the events' names.
        line.update(event=event["event"], level=level, timestamp=datetime.now(UTC))
        if on_terminal:
            line["timestamp"] = iso(line["timestamp"])
            return console(logger, level, {key: printable(v) if isinstance(v, str) else v for key, v in line.items()})
        return orjson.dumps(line, default=_as_masked_text, option=orjson.OPT_UTC_Z).decode()

    structlog.configure(
        processors=[render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda: _Stderr(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_FromLibraries()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    sys.unraisablehook = threading.excepthook = _uncaught


def _as_masked_text(value: object) -> Any:
    return config_secrets.mask(str(value))


def _uncaught(hook: Any) -> None:
    """Python would print these as plain text."""
    logging.getLogger("python").error("uncaught exception", exc_info=hook.exc_value)


class _Stderr:
    def msg(self, line: str) -> None:
        line = without_passwords(line)
        if "/webhook/" in line:
            line = _WEBHOOK_KEY.sub(rf"\1{MASK}", line)
        # A journal that is gone or full must not take the daemon with it.
        with suppress(OSError):
            sys.stderr.write(line + "\n")

    info = warning = error = msg


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log = structlog.get_logger()
        write = log.error if record.levelno >= logging.ERROR else log.warning
        write("library.log", logger=record.name, message=record.getMessage(), exc_info=record.exc_info)
