"""Renders each task of a flow without running any, for `flow test`."""

import re
from collections.abc import Iterable
from typing import Any, NoReturn

from typing_extensions import TypedDict

from assetd.config.secrets import MASK, Secrets, read_secret, without_passwords
from assetd.expressions import ExpressionError, Scope
from assetd.expressions.previews import Hidden, NotKnown, PartlyKnown, Preview, not_known_in
from assetd.expressions.templated import Templated
from assetd.flows.dotted import Dotted
from assetd.flows.flow import Flow
from assetd.flows.steps import Step, is_true
from assetd.flows.triggers import Trigger, TriggerWithInputs
from assetd.model.errors import BadInput
from assetd.model.executions import NewExecution, derived_id
from assetd.model.problems import Invalid, Path, Problem, remedy, validate
from assetd.model.states import State
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.runner.variables import flow_scope
from assetd.runtime import Runtime
from assetd.storage.database import NoDatabase
from assetd.tasks import branches, kv
from assetd.tasks import flow as loops

MOST_ITEMS = 20
"""For how many of its values a loop's tasks are rendered."""
_CREDENTIAL = re.compile(r"(password|token|authorization|api[-_]?key|secretKeyId|secretAccessKey)$", re.I)


class RenderedJson(TypedDict):
    id: str
    type: str
    parent: str
    """The list in which it stands: `tasks`, `errors`, `finally`, or one of a task such as `check.then`."""
    skipped: str | None
    """Why it would not run."""
    properties: Json
    atRunTime: list[str]
    """The paths of the properties that are known only then."""


class Foresight:
    """What expressions can know, given the tasks that have not really run."""

    def __init__(self) -> None:
        self.unset_secrets: set[str] = set()
        self._tasks: dict[str, None] = {}
        self._keys: set[str | None] = set()

    def pass_over(self, step: Step, properties: Preview) -> None:
        """Notes that a task would have run here, so that nothing is known of what it gives."""
        self._tasks[step.id] = None
        if issubclass(step.task.model, kv.Set):
            self._keys.add(None if "key" in properties.incomplete else str(properties.values["key"]))

    def pass_over_all(self, steps: Iterable[tuple[Path, Step]]) -> None:
        self._tasks.update((step.id, None) for _, step in steps)

    def may_have_set(self, key: object) -> bool:
        return None in self._keys or str(key) in self._keys

    def scope(self, scope: Scope) -> Scope:
        """The scope with those outputs and KV values unknown, and with no secret in it."""

        async def read_kv(key: str, **options: Any) -> Any:
            if self.may_have_set(key):
                raise NotKnown(key)
            return await scope.functions["kv"](key=key, **options)

        outputs = PartlyKnown(scope.variables["outputs"], self._tasks)
        return Scope(
            {**scope.variables, "outputs": outputs}, {**scope.functions, "secret": self._secret, "kv": read_kv}
        )

    async def _secret(self, key: str) -> NoReturn:
        try:
            read_secret(str(key))
        except BadInput:
            self.unset_secrets.add(str(key))
        raise Hidden(MASK)


async def properties_of(step: Step, scope: Scope) -> Preview:
    """The properties of the task's type. If the type cannot make its own variables yet, they are not known."""
    try:
        scope = await step.task.model.scope_for(step.task, scope)
    except (NotKnown, ExpressionError, BadInput):
        scope = Scope(PartlyKnown(scope.variables), scope.functions)
    return await Preview.of(step.task, scope)


def is_turned_off(guards: Preview) -> bool:
    """Whether `runIf` is known to be false."""
    return "runIf" not in guards.incomplete and not is_true(str(guards.values.get("runIf", "true")))


async def _not_known(**arguments: Any) -> NoReturn:
    raise NotKnown


class Renderer:
    """Walks a flow as a run would, but through every branch. `errors` gathers what must fail if it is reached."""

    def __init__(self, runtime: Runtime, flow: Flow, execution: NewExecution, trigger: Json) -> None:
        self.tasks: dict[str, RenderedJson] = {}
        self.errors: list[Problem] = []
        self.foresight = Foresight()
        self._wrong: set[Path] = set()
        self._runtime = runtime
        self._flow = flow
        self._execution = execution
        self._started = iso(runtime.db.now())
        own = flow_scope(runtime.db, flow, execution.revision, Secrets())
        stored = ("kv", "assets") if isinstance(runtime.db, NoDatabase) else ()
        self._functions = {**own.functions, **dict.fromkeys(("errorLogs", *stored), _not_known)}
        self._variables: Json = {
            **own.variables,
            "execution": {"id": execution.id, "startDate": self._started, "state": State.RUNNING.value},
            "trigger": trigger,
            "outputs": {},
        }

    def scope(self, **more: Any) -> Scope:
        return self.foresight.scope(Scope(self._variables | more, self._functions))

    async def inputs(self, trigger: Trigger | None) -> Json:
        """Works out the inputs for the tasks, and gives those that are known."""
        flow, given, unknown = self._flow, self._execution.inputs or {}, set[str]()
        if isinstance(trigger, TriggerWithInputs):
            own = await Preview.of(trigger.templated_inputs, self.scope())
            self.errors += (one.under("triggers", flow.triggers.index(trigger)) for one in own.problems)
            gaps = (*own.unknown, *own.hidden, *(one.path for one in own.problems))
            given, unknown = own.values["inputs"] | given, {str(path[1]) for path in gaps} - given.keys()
        names = [declared.id for declared in flow.inputs]
        for name in (name for name in given if name not in names):
            advice = remedy(name, names) if names else "It has no inputs"
            self.errors.append(Problem(("inputs",), f"the flow has no input {name!r:.80}. {advice}"))
        resolved, missing = Dotted(), set[str]()
        self._variables["inputs"] = PartlyKnown(resolved, missing)
        for index, declared in enumerate(flow.inputs):
            try:
                if declared.id not in unknown:
                    resolved[declared.id] = await declared.resolve(given.get(declared.id), self.scope())
                    continue
            except (NotKnown, ValueError) as error:
                if not not_known_in(error):
                    self.errors.append(Problem(("inputs", index), f"{declared.id}: {error}"))
            missing |= {declared.id, declared.id.partition(".")[0]}
        return dict(resolved)

    async def all_tasks(self) -> None:
        flow, execution = self._flow, self._variables["execution"]
        await self._list(flow.tasks, ("tasks",), "tasks", {}, None)
        self._variables["execution"] = execution | {"state": State.FAILED.value}
        await self._list(flow.errors, ("errors",), "errors", {}, None)
        self._variables["execution"] = PartlyKnown(execution, ["state"])
        await self._list(flow.finally_, ("finally",), "finally", {}, None)

    async def outputs(self) -> Json:
        values = {}
        for index, declared in enumerate(self._flow.outputs):
            preview = await Preview.of(declared.rendered, self.scope())
            values[declared.id], problems = preview.values["value"], preview.problems if declared.required else []
            try:
                values[declared.id] = (
                    values[declared.id] if preview.incomplete else declared.convert(values[declared.id])
                )
            except BadInput as error:
                problems = [Problem(("value",), str(error))]
            self.errors += (one.under("outputs", index) for one in problems)
        return values

    async def _list(self, steps: list[Step], path: Path, parent: str, more: Json, skipped: str | None) -> None:
        for index, step in enumerate(steps):
            await self._task(step, (*path, index), parent, more, "it is disabled" if step.common.disabled else skipped)

    async def _task(self, step: Step, path: Path, parent: str, more: Json, skipped: str | None) -> None:
        run_id = derived_id(self._execution.id, step.id)
        run = {"id": run_id, "startDate": self._started, "attemptsCount": 0}
        own = {
            "task": {"id": step.id, "type": step.common.type},
            "taskrun": _with(more.get("taskrun", {}), run),
            "workingDir": f"{self._runtime.config.state_dir}/work/{run_id}",
        }
        scope = self.scope(**more | own)
        guards = await Preview.of(step.guards, scope)
        self._check(step.guards, guards, path, skipped)
        if is_turned_off(guards) and not skipped:
            skipped = "runIf is false"
            self._variables["outputs"][step.id] = {}
        properties = await properties_of(step, scope)
        task = self._check(step.task, properties, path, skipped)
        if not skipped:
            self.foresight.pass_over(step, properties)

        values = guards.values | {name: _shown(name, value) for name, value in properties.values.items()}
        unknown = [*guards.unknown, *properties.unknown]
        for part in step.assets.parts if step.assets else ():
            preview = await Preview.of(part, self.scope(**more | own))
            self._check(part, preview, (*path, "assets"), skipped)
            values["assets"] = values.get("assets", {}) | preview.values
            unknown += (("assets", *inner) for inner in preview.unknown)
        rendered = RenderedJson(
            id=step.id,
            type=step.common.type,
            parent=parent,
            skipped=skipped,
            properties=values,
            atRunTime=list(dict.fromkeys(".".join(map(str, inner)) for inner in unknown)),
        )
        # A task in a loop is shown for the first value for which it runs.
        if step.id not in self.tasks or (self.tasks[step.id]["skipped"] and not skipped):
            self.tasks[step.id] = rendered
        await self._nested(step, task, path, more, skipped)

    async def _nested(self, step: Step, task: Any, path: Path, more: Json, skipped: str | None) -> None:
        """`task` is None if its properties are not all known."""
        chosen = task.choose(step.lists)[0] if isinstance(task, branches.If | branches.Switch) else None
        for inner, steps in step.lists.items():
            why = skipped or (f"{step.id} takes another branch" if chosen not in (None, inner) else None)
            items = [{}] if step.is_branching else _items(step, task, more)
            name = ".".join(map(str, (step.id, *inner)))
            for item in items or _items(step, None, more):
                await self._list(
                    steps, (*path, *inner), name, more | item, why if items else f"{step.id} has no values"
                )

    def _check(self, properties: Templated[Any], preview: Preview, path: Path, skipped: str | None) -> Any:
        """Notes what is wrong with the rendered properties. Gives their model, if they are all known and valid."""
        problems, model = list(preview.problems), None
        try:
            model = validate(properties.model, preview.values, self._runtime.config.limits)
        except Invalid as invalid:
            incomplete = preview.incomplete
            problems += (
                one for one in invalid.problems if not incomplete or (one.path and one.path[0] not in incomplete)
            )
        for problem in () if skipped else (one.under(*path) for one in problems):
            if problem.path not in self._wrong:  # In a loop it may be wrong for each value.
                self._wrong.add(problem.path)
                self.errors.append(problem)
        return None if preview.incomplete else model


def _shown(name: str, value: Any) -> Any:
    """Masks a password that is written out, as one from the config's plugin defaults may be."""
    if isinstance(value, dict):
        return {key: _shown(str(key), item) for key, item in value.items()}
    if isinstance(value, list):
        return [_shown(name, item) for item in value]
    if not isinstance(value, str):
        return value
    return MASK if _CREDENTIAL.search(name) and MASK not in value and "{{" not in value else without_passwords(value)


def _with(taskrun: Any, own: Json) -> Any:
    return taskrun | own if isinstance(taskrun, dict) else PartlyKnown(own, ["value", "iteration"])


def _items(step: Step, task: Any, more: Json) -> list[Json]:
    """The variables that a loop adds for each of its first values."""
    values = list(enumerate(task.values[:MOST_ITEMS])) if isinstance(task, loops.Loop | loops.ForEach) else None
    if issubclass(step.task.model, loops.ForEach):
        if values is None:
            return [{"taskrun": PartlyKnown({})}]
        return [{"taskrun": {"value": value, "iteration": index}} for index, value in values]
    parent = {"parent": more.get("item")}
    if values is None:
        return [{"item": PartlyKnown(parent, ["value", "index"])}]
    return [{"item": {"value": value, "index": index} | parent} for index, value in values]
