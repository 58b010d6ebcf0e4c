"""Ends a task that has an `assets` block: renders the block, and records it with the task's state."""

from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import anyio

from assetd.catalog.ledger import Ledger
from assetd.catalog.reports import record
from assetd.catalog.writer import Change
from assetd.expressions import ExpressionError
from assetd.expressions.templated import Templated
from assetd.flows.steps import AssetOptions, Step
from assetd.model.assets import BUILT_IN_TYPES, Declaration
from assetd.model.checks import DataCheck, read_checks
from assetd.model.errors import BadInput, Refused, TooLarge
from assetd.model.executions import TaskRun
from assetd.model.fields import from_json_text
from assetd.model.problems import Invalid, M, Warnings
from assetd.model.reports import Bundle, Findings, GuardedReport, Report, check_size
from assetd.model.schemas import Schema, read_schemas
from assetd.model.states import SUCCEEDED, State, worst
from assetd.model.values import Json, dumps
from assetd.plugin import Outcome
from assetd.runner.attempt import RunnerContext
from assetd.runner.emitted import EmittedAssets, overwrites
from assetd.runner.journal import Journal

_MANY_ASSETS = 500
_STATE_FOR_BEHAVIOR = {"WARN": State.WARNING, "FAIL": State.FAILED, "IGNORE": State.SUCCESS}


class AssetRecorder:
    def __init__(self, step: Step, context: RunnerContext) -> None:
        self._step = step
        self._context = context
        self._limits = context.limits
        self._options = AssetOptions()
        self._declared = Bundle()
        self._emitted: list[Bundle] = []
        self._invalid: list[str] = []
        """The problems that fail the task, so that nothing is written."""
        self._unwritten: list[str] = []
        """The problems that end the task as `assetFailureBehavior` says. The other assets are written."""
        self._problems: list[str] = []
        self._overwrites = Warnings()
        self._warnings: tuple[str, ...] = ()

    async def record(self, outcome: Outcome, journal: Journal) -> TaskRun:
        """Stores the assets and the ended task run in one transaction, and returns that task run."""
        context, block = self._context, self._step.assets
        assert block
        self._options = await self._render(block.options) or AssetOptions()
        inputs, outputs = await self._render(block.inputs), await self._render(block.outputs)
        if not outputs and not self._invalid and (bare := block.outputs_without_partitions):
            with suppress(ExpressionError, BadInput):
                outputs = await bare.resolve(context.scope, self._limits)
                self._unwritten[-1] += ". They are written without their partitions"
        declared = Bundle(
            inputs=inputs.inputs if inputs else [],
            outputs=outputs.outputs if outputs else [],
            schemas=await self._render_list(block.schemas, partial(read_schemas, limits=self._limits)),
            checks=await self._render_list(block.checks, read_checks),
        )
        if context.emitted or len(declared.inputs) + len(declared.outputs) > _MANY_ASSETS:
            await anyio.to_thread.run_sync(self._gather, declared)
        else:
            self._gather(declared)

        bundles, apply = (*self._emitted, self._declared), partial(self._apply, outcome)
        report = self._report(outcome.state, outcome)
        change = Change(
            [*context.flow.triggered_by, *(asset_id for bundle in bundles for asset_id in bundle.asset_ids())],
            apply,
            described=[schema.asset for bundle in bundles for schema in bundle.schemas],
            executions=[str(report.execution)],
            checked=[check.asset for bundle in bundles for check in bundle.checks],
            outputless={report.job: True} if outcome.state is State.FAILED or self._invalid else {},
        )
        try:
            run = await journal.change(change, context.subflows)
        except TooLarge as error:
            self._invalid.append(f"assets: {error}")
            self._declared, self._emitted = Bundle(), []
            run = await journal.change(Change([], apply), context.subflows)
        for message in (*self._overwrites, *self._warnings):
            context.log("WARN", message)
        for problem in self._problems:
            context.log("ERROR" if run.state is State.FAILED else "WARN", problem)
        return run

    def _apply(self, outcome: Outcome, ledger: Ledger) -> TaskRun:
        """Records the assets, and gives the task run as it ends."""
        context, state = self._context, self._step.common.end_state(outcome.state)
        if self._invalid and state in SUCCEEDED:
            state = State.FAILED  # Even with allowFailure, so that nothing is written.
        untyped = self._untyped(ledger) if state in SUCCEEDED else {}
        emitted = [_without_outputs(bundle, untyped) for bundle in self._emitted] if untyped else self._emitted

        def final_state(refused: dict[str, Refused]) -> State:
            unwritten = Warnings(f"{id} was not written: {why}" for id, why in (untyped | refused).items())
            problems = (*self._invalid, *self._unwritten, *unwritten)
            self._problems = [context.secrets.mask_error(problem)[:2000] for problem in problems]
            unwritten_state = _STATE_FOR_BEHAVIOR[self._options.asset_failure_behavior] if problems else State.SUCCESS
            invalid = State.FAILED if self._invalid else State.SUCCESS
            return self._step.common.end_state(worst(outcome.state, unwritten_state, invalid))

        try:
            execution = context.execution
            findings = Findings(
                emitted,
                context.flow.triggered_by,
                within=[execution.id],
                is_ours=True,
                partition_in=lambda asset: execution.partition,
            )
            receipt = record(ledger, self._report(state, outcome), context.actor, findings, final_state)
        except BadInput as error:
            self._invalid.append(f"assets.outputs: {error}")
            return self._apply(outcome, ledger)
        state, self._warnings = final_state(receipt.refused), receipt.warnings
        error_text = outcome.error or ("; ".join(self._problems)[:2000] if state != State.SUCCESS else None)
        return context.task_run(state=state, ended=ledger.now, outputs=outcome.outputs, error=error_text)

    def _untyped(self, ledger: Ledger) -> dict[str, Refused]:
        """The emitted outputs that cannot be created. The ledger would refuse the whole run for one of them."""
        outputs = [one for bundle in self._emitted for one in bundle.outputs]
        others = {one.id for one in outputs if one.type} | {one.id for one in self._declared.outputs}
        refusal = Refused(f"it is new and has no type. Add one, such as {BUILT_IN_TYPES['Table']}")
        return {one.id: refusal for one in outputs if one.id not in others and not ledger.has(one.id)}

    async def _render(self, part: Templated[M]) -> M | None:
        try:
            return await part.resolve(self._context.scope, self._limits)
        except Invalid as invalid:
            self._invalid += (str(problem.under("assets")) for problem in invalid.problems)
        except (ExpressionError, BadInput) as error:
            self._unwritten.append(f"assets.{'/'.join(part.source)} could not be rendered: {error}")
        return None

    async def _render_list(self, part: Templated[Any], read: Callable[[Any], Iterator[M | str]]) -> list[M]:
        """The valid ones of the block's schemas or checks. A wrong one costs no write."""
        found: list[M | str] = []
        for name in part.source:
            try:
                given = from_json_text(await part.render_one(name, self._context.scope))
                found += read([given] if isinstance(given, dict) else given)
            except (ExpressionError, BadInput) as error:
                found.append(f"{name} could not be rendered: {error}")
        self._unwritten += (f"assets.{one}" for one in found if isinstance(one, str))
        return [one for one in found if not isinstance(one, str)]

    def _gather(self, declared: Bundle) -> None:
        """Checks and masks what the block declares and what the task emitted."""
        context = self._context
        try:
            check_size(len(dumps(declared.model_dump(exclude_defaults=True))), self._limits)
            self._declared = self._masked(declared)
        except TooLarge as error:
            self._invalid.append(f"assets: {error}")
        if self._options.enable_auto:
            try:
                emitted = EmittedAssets(context.emitted, self._limits)
                self._emitted = [self._masked(bundle) for bundle in emitted.bundles]
                self._unwritten += emitted.left_out
            except TooLarge as error:
                self._invalid.append(f"assets: {error}")
            if count := context.unreadable_emissions:
                self._unwritten.append(f"{count} of the task's ::{{…}}:: lines with assets could not be read")
        context.emitted.clear()
        self._overwrites = Warnings(chain(overwrites(self._emitted), overwrites([self._declared])))

    def _masked(self, bundle: Bundle) -> Bundle:
        def masked(one: Declaration) -> Declaration:
            texts: Json = {"metadata": one.metadata, "description": one.description, "display_name": one.display_name}
            texts["partition"] = one.partition
            public = f"{one.id}.{self._step.common.type}".split(".")  # A SQL task's metadata is made of these.
            hidden = self._context.secrets.mask_data(texts, public)
            return one if hidden == texts else one.model_copy(update=hidden)

        def masked_columns(schema: Schema) -> Schema:
            texts = [[one.name, one.type, *(source.column for source in one.sources)] for one in schema.columns]
            if (hidden := self._context.secrets.mask_data(texts)) == texts:
                return schema
            columns = []
            for column, (name, type, *names) in zip(schema.columns, hidden, strict=True):
                sources = [one.model_copy(update={"column": to}) for one, to in zip(column.sources, names, strict=True)]
                columns.append(column.model_copy(update={"name": name, "type": type, "sources": sources}))
            return schema.model_copy(update={"columns": columns})

        def masked_check(check: DataCheck) -> DataCheck:
            texts = {"name": check.name, "partition": check.partition, "message": check.message}
            return check.model_copy(update=self._context.secrets.mask_data(texts))

        return Bundle(
            inputs=[*map(masked, bundle.inputs)],
            outputs=[*map(masked, bundle.outputs)],
            schemas=[*map(masked_columns, bundle.schemas)],
            checks=[*map(masked_check, bundle.checks)],
        )

    def _report(self, state: State, outcome: Outcome) -> Report:
        context = self._context
        return GuardedReport.model_construct(
            inputs=self._declared.inputs,
            outputs=self._declared.outputs,
            schemas=self._declared.schemas,
            checks=self._declared.checks,
            namespace=context.flow.namespace,
            flow_id=context.flow.id,
            flow_revision=context.execution.revision,
            execution_id=context.execution.id,
            task_id=context.task_id,
            task_run_id=context.id,
            state=state,  # type: ignore[arg-type]
            start_date=context.task_run().started,
            error_message=outcome.error,
        )


def _without_outputs(bundle: Bundle, asset_ids: Container[str]) -> Bundle:
    return bundle.model_copy(update={"outputs": [one for one in bundle.outputs if one.id not in asset_ids]})
