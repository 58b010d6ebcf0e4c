"""Starting a flow through its Webhook. This is no action, since the key stands in for an actor."""

from functools import lru_cache
from typing import NamedTuple

import structlog

from assetd.config.secrets import Secrets
from assetd.expressions import ExpressionError
from assetd.model.errors import BadInput, DisabledFlow, NotFound
from assetd.model.executions import NewExecution
from assetd.model.values import Json
from assetd.runner.variables import flow_scope
from assetd.runtime import Runtime
from assetd.storage import executions, flows
from assetd.storage.flows import StoredFlow
from assetd.triggers.stored import log_ended
from assetd.triggers.webhook import Webhook
from assetd.triggers.when import Conditions

log = structlog.get_logger()


class Hook(NamedTuple):
    """A Webhook whose key the caller has given."""

    flow: StoredFlow
    trigger: Webhook


async def find(runtime: Runtime, namespace: str, flow_id: str, key: str) -> Hook:
    """Without the right key, no error tells whether the flow exists."""
    flow = await flows.find(runtime.db, f"{namespace}.{flow_id}")
    if not (flow and flow.id == flow_id and not flow.removed and (trigger := await _with_key(runtime, flow, key))):
        raise NotFound("there is no webhook with this namespace, flow and key")
    if flow.disabled or trigger.disabled:
        raise DisabledFlow(f"the flow {flow.key} or its trigger {trigger.id} is disabled. Remove `disabled: true`")
    return Hook(flow, trigger)


async def start(runtime: Runtime, hook: Hook, variables: Json) -> NewExecution | None:
    """Queues an execution, unless `when` is false. If that cannot be evaluated, the execution is FAILED."""
    db, (flow, trigger) = runtime.db, hook
    verdict = await Conditions(db, runtime.flows).verdict(flow.key, flow.revision, trigger, variables)
    queued = NewExecution(flow.key, flow.revision, db.now(), (f"{flow.key}/{trigger.id}",), trigger.id, variables)
    if not (execution := verdict.applied_to(queued)):
        return None
    await executions.enqueue(db, [execution])
    log_ended([execution])
    await db.wakeups.notify("queue")
    return execution


async def _with_key(runtime: Runtime, stored: StoredFlow, key: str) -> Webhook | None:
    """The first of the flow's Webhooks that has this key. One that is enabled goes before any that is not."""
    try:
        flow = await runtime.flows.revision(stored.key, stored.revision)
    except BadInput:
        return _log_once(stored.key, stored.revision, None, "the stored flow cannot be read")
    secrets, found = Secrets(), []
    for trigger in (one for one in flow.triggers if isinstance(one, Webhook)):
        try:
            if await trigger.has_key(key, flow_scope(runtime.db, flow, stored.revision, secrets)):
                found.append(trigger)
        except (BadInput, ExpressionError) as error:
            _log_once(stored.key, stored.revision, trigger.id, secrets.mask_error(str(error)))
    return min(found, key=lambda one: one.disabled, default=None)


@lru_cache(maxsize=1000)
def _log_once(flow: str, revision: int, trigger_id: str | None, error: str) -> None:
    """Anyone can make a request, so a line for each would let anyone fill the log."""
    log.error("trigger.key_unreadable", flow=flow, trigger=trigger_id, error=error)
