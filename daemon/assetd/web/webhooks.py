"""The route of the Webhook trigger, at Kestra's path. It takes no token."""

from contextlib import nullcontext

from aiohttp import web
from typing_extensions import TypedDict

from assetd.app import executions, webhooks
from assetd.app.actions import Key
from assetd.model.errors import DisabledFlow
from assetd.model.states import SUCCEEDED
from assetd.model.values import Json
from assetd.triggers.webhook import Request
from assetd.web import following
from assetd.web.executions import KestraStateJson, LabelJson, describe
from assetd.web.problems import problem
from assetd.web.routes import Call, Route, answer


class WebhookAnswerJson(TypedDict):
    """All that the key lets a caller see. Errors and variables may quote the flow's source, or a proxy's headers."""

    tenantId: str
    id: str
    namespace: str
    flowId: str
    flowRevision: int
    trigger: Json
    outputs: Json
    labels: list[LabelJson]
    state: KestraStateJson


async def call_webhook(call: Call, namespace: Key, flow_id: Key, key: Key) -> web.Response:
    """Start a flow through its Webhook trigger. The answer is 204 if its `when` is false."""
    try:
        hook = await webhooks.find(call.runtime, namespace, flow_id, key)
    except DisabledFlow as error:
        raise web.HTTPConflict(text=str(error)) from None
    request, trigger = call.request, hook.trigger
    headers = [(name.decode(errors="replace"), text.decode(errors="replace")) for name, text in request.raw_headers]
    variables = Request(call.body, request.charset, headers, list(request.query.items())).variables(flow_id, key)
    with call.bodies.waiting() if trigger.wait else nullcontext():
        if not (new := await call.uninterrupted(lambda: webhooks.start(call.runtime, hook, variables))):
            return web.Response(status=204)
        if trigger.wait:
            execution = await following.ended(call, new.id)
        else:  # An outage must not give a 503 now, or the sender would start a second execution.
            execution = await call.runtime.db.with_retries(lambda: call(executions.get, new.id))
    whole = describe(call, execution) | {"trigger": {"id": trigger.id, "type": trigger.type}}
    shown = {name: value for name, value in whole.items() if name in WebhookAnswerJson.__annotations__}
    if new.error:
        return problem(422, f"The trigger's `when` has failed. The execution {new.id} has the cause", **shown)
    if trigger.wait and execution["state"] not in SUCCEEDED:
        return problem(500, f"The execution {new.id} ended {execution['state']}", **shown)
    return answer(shown)


_PATH = "/api/v1/{tenant}/executions/webhook/{namespace}/{flowId}/{key}"
ROUTES = [Route(method, _PATH, call_webhook, gives=WebhookAnswerJson, public=True) for method in ("GET", "POST", "PUT")]
