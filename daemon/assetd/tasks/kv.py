"""Tasks that read and write the KV store."""

import re
from typing import Annotated, Any, Literal

from assetd.catalog.rights import check_namespace
from assetd.expressions import ExpressionError, skeleton
from assetd.flows.inputs import typed
from assetd.flows.steps import refused
from assetd.model.errors import BadInput, Exists, NotFound, TooLarge
from assetd.model.fields import Namespace
from assetd.model.problems import Path
from assetd.model.times import parse_duration
from assetd.model.values import Json, check, loads
from assetd.plugin import ANY_CASE, AssetdError, Context, Name, Place, Task, Text
from assetd.runner.attempt import RunnerContext
from assetd.runner.variables import with_parents
from assetd.storage import kv


class Get(Task):
    key: Name
    namespace: Namespace | None = None
    error_on_missing: bool = False

    async def run(self, context: Context) -> Json:
        assert isinstance(context, RunnerContext)
        own = context.flow.namespace
        places = [self.namespace] if self.namespace and self.namespace != own else with_parents(own)
        entry = await kv.nearest(context.runtime.db, places, self.key)
        if not entry and self.error_on_missing:
            raise NotFound(f"{places[-1]} has no key {self.key!r:.80}")
        return {"value": entry.value if entry else None}


class Set(Task):
    key: Name
    value: Text
    namespace: Namespace | None = None
    overwrite: bool = True
    kv_type: Annotated[
        Literal["STRING", "NUMBER", "BOOLEAN", "DATETIME", "DATE", "DURATION", "JSON"] | None, ANY_CASE
    ] = None
    ttl: Annotated[None, refused("assetd keeps a key until it is deleted. Remove it")] = None
    kv_description: Annotated[None, refused("assetd stores no description with a key. Remove it")] = None

    @classmethod
    def place(cls, path: Path, source: Json) -> Place:
        is_json = path == ("value",) and _is_written_as_json(source["value"], str(source.get("kvType")).upper())
        return Place.JSON if is_json else Place.TEXT

    async def run(self, context: Context) -> None:
        assert isinstance(context, RunnerContext)
        runtime, namespace = context.runtime, self.namespace or context.flow.namespace
        check_namespace(context.flow.namespace, namespace, runtime.catalog.allowed_namespaces)
        if len(self.value.encode()) > (limit := context.limits.task_output_size):
            raise TooLarge(f"the value is larger than limits.taskOutputSize ({limit} bytes)")
        if any(context.secrets.mask_data(text) != text for text in (self.key, self.value)):
            raise AssetdError("the key or the value holds a secret. Call secret() where it is needed instead")
        value = self._converted() if self.kv_type else await self._as_evaluated(context)
        if self.overwrite:
            await kv.put(runtime.db, namespace, self.key, value)
        elif not await kv.add(runtime.db, namespace, self.key, value):
            raise Exists(f"{namespace} has the key {self.key!r:.80} already, and overwrite is false")

    def _converted(self) -> Any:
        if self.kv_type == "DURATION":
            parse_duration(self.value)
        if self.kv_type != "NUMBER":
            return typed(str(self.kv_type), self.value)
        try:
            return typed("INT" if re.fullmatch(r"\s*[+-]?\d+\s*", self.value) else "FLOAT", self.value)
        except BadInput:
            raise BadInput(f"{self.value!r:.80} is not a valid NUMBER") from None

    async def _as_evaluated(self, context: RunnerContext) -> Any:
        """The value, with its own type if one expression gives all of it: a counter must stay a number."""
        template = context.step.task.templates.get(("value",))
        value = await template.evaluate(context.scope) if template else self.value
        if isinstance(written := context.step.task.source["value"], int | float):
            value = written
        if value is None:
            raise AssetdError("the value is null, which cannot be told from a missing key")
        return check(value, 100)


def _is_written_as_json(template: str, kv_type: str) -> bool:
    """Whether the author wrote a JSON map or list, and not text such as `[{{ level }}] {{ message }}`."""
    try:
        text = skeleton(template, "0").lstrip()
        if re.match(r'\{\s*"', text) or (text.startswith("[") and kv_type == "JSON"):
            return True
        # Without the tags of a loop, the comma between its items is left at the end.
        return isinstance(loads(re.sub(r",\s*(?=[\]}])", "", text).encode()), list)
    except (BadInput, ExpressionError):
        return False
