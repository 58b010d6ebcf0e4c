"""The route of the Webhook trigger, at Kestra's path. It takes no token."""

import anyio
from aiohttp import web
from typing_extensions import TypedDict

from assetd.app import executions, webhooks
from assetd.app.actions import Key
from assetd.model.states import SUCCEEDED, UNFINISHED
from assetd.model.values import Json
from assetd.triggers.webhook import Request
from assetd.web.problems import problem
from assetd.web.routes import Call, Route, answer


class WebhookAnswerJson(TypedDict):
    tenantId: str
    id: str
    namespace: str
    flowId: str
    flowRevision: int
    trigger: Json
    outputs: Json
    state: Json


async def call_webhook(call: Call, namespace: Key, flow_id: Key, key: Key) -> web.Response:
    """Start a flow through its Webhook trigger. The answer is 204 if its `when` is false."""
    request = call.request
    headers = [(name.decode(errors="replace"), text.decode(errors="replace")) for name, text in request.raw_headers]
    given = Request(call.body, request.charset, headers, list(request.query.items()))
    if not (started := await call.uninterrupted(lambda: webhooks.start(call.runtime, namespace, flow_id, key, given))):
        return web.Response(status=204)
    trigger, execution = started
    shown = WebhookAnswerJson(
        tenantId=call.runtime.config.tenant,
        id=execution.id,
        namespace=namespace,
        flowId=flow_id,
        flowRevision=execution.revision,
        trigger={"id": trigger.id, "type": trigger.type},
        outputs={},
        state={"current": execution.state},
    )
    # The key gives no right to read errors, which may quote the flow's source and data.
    if execution.error:
        return problem(422, f"The trigger's `when` has failed. The execution {execution.id} has the cause", **shown)
    if trigger.wait:
        while (now := await call.runtime.db.with_retries(lambda: call(executions.get, execution.id)))[
            "state"
        ] in UNFINISHED:
            await anyio.sleep(0.2)
        shown["state"], shown["outputs"] = {"current": now["state"]}, now["outputs"]
        if now["state"] not in SUCCEEDED:
            return problem(500, f"The execution {execution.id} ended {now['state']}", **shown)
    return answer(shown)


_PATH = "/api/v1/{tenant}/executions/webhook/{namespace}/{flowId}/{key}"
ROUTES = [Route(method, _PATH, call_webhook, gives=WebhookAnswerJson, public=True) for method in ("GET", "POST", "PUT")]
