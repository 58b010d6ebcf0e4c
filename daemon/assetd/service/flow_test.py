"""`flow test`: tries the flows of a file against their triggers, renders them, and stores nothing."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from typing_extensions import TypedDict

from assetd.config.secrets import config_secrets
from assetd.config.settings import Config
from assetd.flows.loading import Loaded
from assetd.model.errors import Unavailable
from assetd.model.problems import Problem
from assetd.model.values import Json, some_of
from assetd.runtime import Runtime
from assetd.service.opening import opened
from assetd.service.rehearsal import LineJson, RunJson, rehearse
from assetd.service.rendering import RenderedJson, Renderer
from assetd.storage import flows
from assetd.storage.database import NoDatabase, NoSchema, OlderSchema
from assetd.triggers import trial
from assetd.triggers.by_hand import Cue
from assetd.triggers.trial import TriggerJson


class TestJson(TypedDict):
    flow: str
    trigger: TriggerJson | None
    inputs: Json
    tasks: list[RenderedJson]
    outputs: Json
    errors: list[str]
    """What must fail if a run reaches it, each with its file and line."""
    notes: list[str]


@asynccontextmanager
async def for_reading(config: Config, on_note: Callable[[str], None]) -> AsyncIterator[Runtime]:
    """Opens the database as it is. If there is none that this assetd can read, it says so and goes on without."""
    async with AsyncExitStack() as stack:
        try:
            if any(": database: " in warning for warning in config.warnings):
                raise NoSchema("`database` needs a secret that is not set")
            runtime = await stack.enter_async_context(opened(config, as_it_is=True))
        except (NoSchema, OlderSchema, Unavailable) as error:
            on_note(f"Going on without the database, so any event is made up: {error}.")
            runtime = Runtime(config, NoDatabase(config.tenant))
        yield runtime


class FlowTest:
    """The test of one flow. `render` comes first."""

    def __init__(self, runtime: Runtime, loaded: Loaded) -> None:
        self._runtime = runtime
        self._flow = loaded.flow
        self._document = loaded.document

    async def render(self, cue: Cue, inputs: Json) -> TestJson:
        runtime, flow = self._runtime, self._flow
        stored = await flows.find(runtime.db, flow.key)
        revision = stored.revision + 1 if stored else 1
        runtime.flows.keep(flow, revision)
        cued = await trial.cued(runtime, flow, revision, cue)
        self._execution = replace(cued.execution, inputs=inputs or None)
        renderer, trigger = Renderer(runtime, flow, self._execution, trial.open_variables(cued)), None
        if cued.trigger:
            trigger, error = await trial.judged(flow, cued, renderer.scope())
            if error:
                renderer.errors.append(Problem(("triggers", flow.triggers.index(cued.trigger), "when"), error))
        known_inputs = await renderer.inputs(cued.trigger)
        await renderer.all_tasks()
        outputs = await renderer.outputs()
        unset = sorted(renderer.foresight.unset_secrets)
        result = TestJson(
            flow=flow.key,
            trigger=trigger,
            inputs=known_inputs,
            tasks=list(renderer.tasks.values()),
            outputs=outputs,
            errors=[*map(self._document.locate, renderer.errors)],
            notes=[f"These secrets are not set here: {some_of(unset)}."] if unset else [],
        )
        masked: TestJson = config_secrets.mask_data(result, [flow.key])
        return masked

    async def run(self, on_line: Callable[[LineJson], None]) -> RunJson:
        return await rehearse(self._runtime, self._flow, self._execution, on_line)
