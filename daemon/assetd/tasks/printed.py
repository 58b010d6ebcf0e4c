"""Reads what a task's process prints: log lines, and `::{…}::` messages that carry outputs, assets, logs or metrics."""

import json
import re
import signal
from collections.abc import Iterator, Mapping
from typing import Any

from assetd.formats.terminal import message_in
from assetd.model import values
from assetd.model.errors import BadInput, TooLarge
from assetd.model.values import Json
from assetd.runner.attempt import RunnerContext
from assetd.tasks import messages

_LEVELS = ("TRACE", "DEBUG", "INFO", "WARN", "ERROR")
_KEYS = ("outputs", "assets", "logs", "metrics")
_DEEPEST = 99
_SHELL_TRACE = re.compile(rb"\++ ")


class OutputReader:
    def __init__(self, context: RunnerContext, copies: Mapping[str, str] | None = None) -> None:
        """`copies` has the URI of each local copy. A message that names a copy gets the URI, which lasts."""
        self.vars: Json = {}
        self._last_lines = {True: "", False: ""}
        """The last real line of standard error, and of standard output."""
        self._context = context
        self._limits = context.limits
        self._copies = copies or {}
        self._message_bytes = 0
        trigger = context.execution.trigger or {}
        self._sent = [text for text in _texts(trigger) if "::{" in text] if "headers" in trigger else []
        """What a webhook's caller has written that looks like a message. A script that echoes it does not mean it."""

    @property
    def last_error(self) -> str:
        """The last real line of standard error, or else of standard output, where a program such as dbt reports."""
        return self._last_lines[True] or self._last_lines[False]

    def __call__(self, lines: list[bytes], from_stderr: bool) -> None:
        self._last_lines[from_stderr] = next(filter(None, map(_said, reversed(lines))), self._last_lines[from_stderr])
        for raw in lines if not self._context.log_is_full else [line for line in lines if b"::{" in line]:
            line = raw.rstrip(b"\r")
            if b"::{" not in line or (from_stderr and _SHELL_TRACE.match(line)):
                self._log(line.decode(errors="replace"), from_stderr)
                continue
            for part in messages.parts(line.decode(errors="surrogateescape")):
                if part.is_message and not any(part.text in text for text in self._sent):
                    self._read_message(part.text)
                elif part.text.strip():
                    self._log(values.storable(part.text.strip("\r")), from_stderr)

    def check(self) -> None:
        limit = self._limits.task_output_size
        if self._message_bytes > limit:
            raise TooLarge(
                f"the ::{{…}}:: lines passed limits.taskOutputSize ({limit} bytes), or one limits.reportSize"
            )

    def _log(self, text: str, from_stderr: bool) -> None:
        self._context.store_line("ERROR" if from_stderr else "INFO", text)

    def _read_message(self, text: str) -> None:
        context, size = self._context, len(text.encode(errors="replace"))
        for copy, uri in self._copies.items():
            text = text.replace(copy, uri)
        try:
            message = messages.read(text)
        except BadInput as error:
            context.store_line("WARN", f"A ::{{…}}:: line was passed over: {error}: {text}")
            if "asset" in text or text.strip() == "::{":  # The second begins JSON that is printed over many lines.
                context.unreadable_emissions += 1
            if size > self._limits.report_size:
                self._message_bytes += self._limits.task_output_size + 1
            return
        for key in message.keys() - _KEYS:
            self._skip(key, f"use one of {', '.join(_KEYS)}")
            context.unreadable_emissions += key.lower() in ("asset", "assets")
        for entry in self._maps(message, "logs"):
            level = str(entry.get("level")).upper()
            context.store_line(level if level in _LEVELS else "INFO", _as_text(entry.get("message", "")))
        for metric in self._maps(message, "metrics"):
            context.store_line("DEBUG", f"metric {metric.get('name')} = {metric.get('value')}")
        if "assets" in message or "outputs" in message:
            self._message_bytes += size - len("::::")
        if self._message_bytes <= self._limits.task_output_size:
            if "assets" in message:
                context.emitted.append(message["assets"])
            self._take_outputs(message.get("outputs"))

    def _take_outputs(self, outputs: Any) -> None:
        if isinstance(outputs, dict):
            kept, reasons = values.without_bad_values(outputs, _DEEPEST)
            for key, reason in reasons.items():
                self.vars.pop(key, None)  # An earlier value must not pass for this one.
                self._skip(f"outputs.{key}", f"it {reason}")
            self.vars |= kept
        elif outputs is not None:
            self._skip("outputs", "it must be a map")

    def _maps(self, message: Json, key: str) -> list[Json]:
        items = message.get(key) or []
        maps = [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
        if maps != items:
            self._skip(key, "it must be a list of maps")
        return maps

    def _skip(self, name: str, reason: str) -> None:
        self._context.store_line("WARN", f"In a ::{{…}}:: line, {name} was passed over: {reason}")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts(item)


def _said(line: bytes) -> str:
    """What a line says, apart from its `::{…}::` messages."""
    parts = messages.parts(line.decode(errors="replace"))
    return message_in("".join(part.text for part in parts if not part.is_message))


def _as_text(value: Any) -> str:
    """Like `values.as_text`, also for a value that could not be stored."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
    return f"was killed by signal {-code}{hint}"
