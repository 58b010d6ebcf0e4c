"""Ends a task that has an `assets` block: renders the block, and records it with the task's state."""

from typing import Any

import anyio

from assetd.catalog.ledger import Ledger
from assetd.expressions import ExpressionError
from assetd.flows.steps import AssetOptions, Step
from assetd.flows.templated import Templated
from assetd.model.assets import Declaration
from assetd.model.errors import BadInput, Refused, TooLarge
from assetd.model.executions import TaskRun
from assetd.model.problems import Invalid, M, validate
from assetd.model.reports import Bundle, GuardedReport, Report, check_size
from assetd.model.states import SUCCEEDED, State, worst
from assetd.model.values import dumps
from assetd.runner.context import Context, Outcome
from assetd.runner.journal import Journal

_ESCALATION = {"WARN": State.WARNING, "FAIL": State.FAILED, "IGNORE": State.SUCCESS}


def softened(state: State, step: Step) -> State:
    if state is State.FAILED and step.common.allow_failure:
        state = State.WARNING
    return State.SUCCESS if state is State.WARNING and step.common.allow_warning else state


class Declared:
    def __init__(self, step: Step, context: Context) -> None:
        self._step = step
        self._context = context
        self._limits = context.services.config.limits
        self._invalid: list[str] = []
        self._unwritten: list[str] = []

    async def record(self, outcome: Outcome, journal: Journal) -> TaskRun:
        context, block = self._context, self._step.assets
        assert block
        options = await self._render(block.options) or AssetOptions()
        inputs, outputs = await self._render(block.inputs), await self._render(block.outputs)
        declared = self._checked(
            Bundle(inputs=inputs.inputs if inputs else [], outputs=outputs.outputs if outputs else [])
        )
        emitted = await anyio.to_thread.run_sync(self._emitted) if options.enable_auto and context.emitted else []
        problems: list[str] = []

        def final_state(refused: dict[str, Refused]) -> State:
            problems[:] = [
                *self._invalid,
                *self._unwritten,
                *(f"{id} was not written: {why}" for id, why in refused.items()),
            ]
            problems[:] = map(context.secrets.mask_error, problems)
            stopped = _ESCALATION[options.asset_failure_behavior] if problems else State.SUCCESS
            return softened(worst(outcome.state, stopped, State.FAILED if self._invalid else State.SUCCESS), self._step)

        def apply(ledger: Ledger) -> TaskRun:
            state = softened(outcome.state, self._step)
            if self._invalid and state in SUCCEEDED:
                state = State.FAILED  # Even with allowFailure, so that nothing is written.
            try:
                receipt = ledger.record(self._report(declared, state, outcome), context.actor, emitted, final_state)
            except BadInput as error:
                self._invalid.append(f"assets.outputs: {error}")
                return apply(ledger)
            state = final_state(receipt.refused)
            error_text = outcome.error or ("; ".join(problems)[:2000] if state != State.SUCCESS else None)
            return context.progress(state=state, ended=ledger.now, outputs=outcome.outputs, error=error_text)

        bundles = (*emitted, declared)
        asset_ids = [one.id for bundle in bundles for one in (*bundle.inputs, *bundle.outputs)]
        try:
            run = await journal.change(asset_ids, apply, context.subflows)
        except TooLarge as error:
            self._invalid.append(f"assets: {error}")
            declared, emitted = Bundle(), []
            run = await journal.change([], apply, context.subflows)
        for problem in problems:
            context.log("ERROR" if run.state is State.FAILED else "WARN", problem)
        return run

    async def _render(self, part: Templated[M]) -> M | None:
        try:
            return await part.resolve(self._context.scope, self._limits)
        except Invalid as invalid:
            self._invalid += (str(problem.under("assets")) for problem in invalid.problems)
        except (ExpressionError, BadInput) as error:
            self._unwritten.append(f"assets.{'/'.join(part.source)} could not be rendered: {error}")
        return None

    def _emitted(self) -> list[Bundle]:
        sources = self._context.emitted
        return [self._checked(self._parse(source)) for source in sources] if self._fits(sources) else []

    def _fits(self, value: Any) -> bool:
        try:
            check_size(len(dumps(value)), self._limits)
        except (BadInput, TypeError) as error:  # orjson refuses deep nesting and huge integers.
            self._invalid.append(f"assets: {error}")
            return False
        return True

    def _parse(self, source: Any) -> Bundle:
        try:
            return validate(Bundle, source, self._limits)
        except Invalid as invalid:
            self._invalid.append(f"the task emitted assets that are not valid: {invalid}")
            return Bundle()

    def _checked(self, bundle: Bundle) -> Bundle:
        def masked(one: Declaration) -> Declaration:
            texts = {"metadata": one.metadata, "description": one.description, "display_name": one.display_name}
            public = f"{one.id}.{self._step.common.type}".split(".")  # A SQL task's metadata is made of these.
            return one.model_copy(update=self._context.secrets.mask_data(texts, public))

        if not self._fits(bundle.model_dump(exclude_defaults=True)):
            return Bundle()
        return Bundle(inputs=[*map(masked, bundle.inputs)], outputs=[*map(masked, bundle.outputs)])

    def _report(self, declared: Bundle, state: State, outcome: Outcome) -> Report:
        context = self._context
        return GuardedReport.model_construct(
            inputs=declared.inputs,
            outputs=declared.outputs,
            namespace=context.flow.namespace,
            flow_id=context.flow.id,
            flow_revision=context.execution["revision"],
            execution_id=context.execution["id"],
            task_id=context.task_id,
            task_run_id=context.id,
            state=state,  # type: ignore[arg-type]
            start_date=context.progress().started,
            error_message=outcome.error,
        )
