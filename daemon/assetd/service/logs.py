"""The process's own log: one JSON object a line on standard error, or readable lines on a terminal."""

import logging
import re
import sys
import threading
from contextlib import suppress
from typing import Any

import orjson
import structlog
from structlog.typing import EventDict

from assetd.config.secrets import MASK, config_secrets, without_passwords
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
        line = {key: value for key, value in event.items() if value is not None}
        # A password such as `daemon` must not change the events' names.
        line = config_secrets.mask(line) | {key: line[key] for key in ("event", "level", "timestamp")}
        if on_terminal:
            return console(logger, level, {key: printable(v) if isinstance(v, str) else v for key, v in line.items()})
        return orjson.dumps(line, default=lambda other: config_secrets.mask(str(other))).decode()

    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda: _Stderr(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_FromLibraries()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    sys.unraisablehook = threading.excepthook = _uncaught


def _uncaught(hook: Any) -> None:
    """Python would print these as plain text."""
    logging.getLogger("python").error("uncaught exception", exc_info=hook.exc_value)


class _Stderr:
    def msg(self, line: str) -> None:
        # A journal that is gone or full must not take the daemon with it.
        with suppress(OSError):
            sys.stderr.write(_WEBHOOK_KEY.sub(rf"\1{MASK}", without_passwords(line)) + "\n")

    info = warning = error = msg


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log = structlog.get_logger()
        write = log.error if record.levelno >= logging.ERROR else log.warning
        write("library.log", logger=record.name, message=record.getMessage(), exc_info=record.exc_info)
