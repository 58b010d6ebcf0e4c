"""The function `errorLogs()` of expressions."""

from assetd.config.secrets import Secrets
from assetd.flows.flow import Flow
from assetd.formats.terminal import message_in, plain
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.runner.journal import Journal

_MOST_LINES = 25
_LONGEST_LINE = 4000


async def error_logs(flow: Flow, journal: Journal, secrets: Secrets) -> list[Json]:
    """The last lines at ERROR since the execution was last retried, oldest first, without progress bars."""
    lines = await journal.last_errors(_MOST_LINES, _LONGEST_LINE)
    return [
        {
            "namespace": flow.namespace,
            "flowId": flow.id,
            "executionId": line.execution_id,
            "taskId": line.task_id,
            "timestamp": iso(line.time),
            "level": line.level,
            "message": secrets.mask_error(plain(line.message)),
        }
        for line in lines
        if line is lines[-1] or message_in(line.message)
    ]
