"""Reads what a task's process prints: log lines, and `::{…}::` lines that carry outputs, assets, logs or metrics."""

from typing import Any

from assetd.model import values
from assetd.model.errors import BadInput, TooLarge
from assetd.model.values import Json
from assetd.runner.context import Context

_LEVELS = ("TRACE", "DEBUG", "INFO", "WARN", "ERROR")
_DEEPEST = 100


class Printed:
    def __init__(self, context: Context) -> None:
        self.vars: Json = {}
        self.last_error = ""
        self._context = context
        self._carried = 0

    def __call__(self, lines: list[bytes], from_stderr: bool) -> None:
        context = self._context
        for raw in lines if not context.log_is_full else [line for line in lines if line.startswith(b"::{")]:
            line = raw.rstrip(b"\r")
            if line.startswith(b"::{") and line.endswith(b"}::"):
                self._carry(line[2:-2])
                continue
            if line.startswith(b"::{") and len(line) > context.services.config.limits.report_size:
                self._carried += context.services.config.limits.task_output_size + 1
            text = line.decode(errors="replace")
            context.store_line("ERROR" if from_stderr else "INFO", text)
            if from_stderr and text.strip():
                self.last_error = text

    def check(self) -> None:
        limit = self._context.services.config.limits.task_output_size
        if self._carried > limit:
            raise TooLarge(
                f"the ::{{…}}:: lines passed limits.taskOutputSize ({limit} bytes), or one limits.reportSize"
            )

    def _carry(self, data: bytes) -> None:
        context = self._context
        try:
            message = values.loads(data)
            values.check(message | {"assets": None}, _DEEPEST)  # Bad assets fail the task instead.
        except BadInput as error:
            context.store_line("WARN", f"A ::{{…}}:: line was passed over: {error}: {data.decode(errors='replace')}")
            return
        for entry in _maps(message.get("logs")):
            level = str(entry.get("level")).upper()
            context.store_line(level if level in _LEVELS else "INFO", values.as_text(entry.get("message", "")))
        for metric in _maps(message.get("metrics")):
            context.store_line("DEBUG", f"metric {metric.get('name')} = {metric.get('value')}")
        if "assets" in message or "outputs" in message:
            self._carried += len(data)
        if self._carried <= context.services.config.limits.task_output_size:
            if "assets" in message:
                context.emitted.append(message["assets"])
            for outputs in _maps([message.get("outputs")]):
                self.vars |= outputs


def _maps(items: Any) -> list[Json]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
