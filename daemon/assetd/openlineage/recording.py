"""Records in the ledger what an event has done. Datasets are given by the ids that their spellings give."""

from collections.abc import Collection, Iterable, Mapping, Set
from contextlib import suppress
from datetime import datetime, timedelta

from assetd.catalog.ledger import Ledger
from assetd.catalog.reports import record
from assetd.model.actors import Actor
from assetd.model.assets import EXTERNAL, Asset
from assetd.model.errors import Forbidden, NotFound, Refused
from assetd.model.links import Job
from assetd.model.names import Dataset
from assetd.model.problems import Warnings
from assetd.model.reports import Findings, GuardedReport, Receipt
from assetd.model.schemas import Layout
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.openlineage.events import Event
from assetd.openlineage.identities import Identities
from assetd.openlineage.readiness import partitions_of, period_rule
from assetd.openlineage.state import AttemptDatasets

_MOST_SKEW = timedelta(days=1)


class Recorder:
    """`too_large` are the datasets that the ledger has not loaded, so that it must not be given them."""

    def __init__(
        self,
        ledger: Ledger,
        event: Event,
        actor: Actor,
        inputs: Mapping[str, Json],
        outputs: Mapping[str, Json],
        too_large: Set[str],
    ) -> None:
        self._ledger = ledger
        self._event = event
        self._actor = actor._replace(namespace=event.namespace)
        self._job = Job(event.namespace, event.flow_id, event.task_id)
        self._too_large = too_large
        self.ids = Identities(ledger, self._actor, inputs, outputs)

    def _loaded(self, spelled: Iterable[str]) -> list[str]:
        return [one for one in spelled if one not in self._too_large]

    def record(
        self, run: Json, read: Mapping[str, Json], written: list[str], datasets: AttemptDatasets, findings: Findings
    ) -> Receipt:
        """Records a task run of the event's job, with the event's checks. `run` holds its other fields."""
        event, ids = self._event, self.ids

        partitions = datasets.partitions

        def partitions_in(asset: Asset) -> list[str]:
            dataset = Dataset(str(asset["metadata"].get("openlineage_namespace")), "any")
            return partitions_of(
                {"period": period_rule(dataset, event.rules)}, datasets.run.partition, datasets.run.nominal
            )

        checked = event.checks if run["end_date"] == event.time else {}  # The event may also end an earlier attempt.
        report = GuardedReport.model_construct(
            namespace=event.namespace,
            flow_id=event.flow_id,
            task_id=event.task_id,
            execution_id=event.parent_run_id,
            inputs=[ids.as_input(one, read[one]) for one in self._loaded(read)],
            outputs=[ids.as_output(one, partitions(one) or None) for one in written],
            checks=[
                check.model_copy(update={"asset": ids[one], "partition": partitions(one)})
                for one in self._loaded(checked)
                if one not in datasets.ephemeral
                for check in checked[one]
            ],
            **run,
        )
        layouts = {ids[one]: datasets.layouts[one] for one in written if one in datasets.layouts}
        receipt = record(
            self._ledger, report, self._actor, findings._replace(layouts=layouts, partition_in=partitions_in)
        )
        return receipt._replace(refused=ids.as_spelled(receipt.refused, (*read, *written, *checked)))

    def state_facts(self) -> Receipt:
        """Applies a DatasetEvent or a JobEvent, which says how things are and not that anything was written."""
        event, ids, ledger = self._event, self.ids, self._ledger
        outputs, inputs = (
            self._loaded(one for one in event.outputs if one not in event.dropped),
            self._loaded(event.inputs),
        )
        declarations = [(one, ids.as_output(one)) for one in outputs]
        declarations += ((one, ids.as_input(one, event.inputs[one])) for one in inputs)
        refused: dict[str, Refused] = {}
        for spelled, declared in declarations:
            if declared.id not in ledger.entries or not event.flow_id:
                try:
                    typed = declared.model_copy(update={"type": declared.type or EXTERNAL})
                    ledger.put(typed, self._actor._replace(quiet=True))
                except Refused as refusal:
                    refused[spelled] = refusal
        receipt = self.learn([*outputs, *inputs], Receipt(None, refused))
        self.view(event.views | event.layouts)
        if event.flow_id:
            self.link(inputs, outputs, event.time, rewrites=False)
        receipt = self.with_size_warnings([*event.outputs, *event.dropped, *event.inputs], receipt)
        return self.delete(event.dropped, set(outputs), receipt)

    def learn(self, spelled: Iterable[str], receipt: Receipt) -> Receipt:
        """Keeps the names of these datasets, unless the receipt refuses the dataset itself."""
        warnings = Warnings()
        refused = self.ids.learn(sorted(set(self._loaded(spelled)) - receipt.refused.keys()), warnings)
        return receipt._replace(refused=receipt.refused | refused).with_warnings(warnings)

    def view(self, layouts: Mapping[str, Layout]) -> None:
        """Keeps the columns that no write gives, for the assets that the actor could write."""
        for spelled in self._loaded(layouts):
            with suppress(Forbidden):
                if self.ids[spelled] in self._ledger.entries:
                    self._ledger.view(self.ids[spelled], layouts[spelled], self._job, self._actor)

    def link(
        self,
        inputs: Collection[str],
        outputs: Collection[str],
        ran: datetime,
        *,
        rewrites: bool,
        began: datetime | None = None,
    ) -> None:
        """Joins the inputs to the outputs in the graph. With `rewrites`, they replace the job's earlier inputs.

        A task that gives when it `began`, and names no input, is fed by what its siblings had only read by then.
        """
        job, ledger, entries = self._job, self._ledger, self._ledger.entries
        ran = ran if ran < ledger.now + _MOST_SKEW else ledger.now  # A wrong clock must not outrank all later runs.
        found = (entries.get(self.ids[one]) for one in self._loaded(outputs))
        seen = (entry.asset for entry in found if entry and self._actor.sees(entry.asset["namespace"]))
        written = {asset["id"]: asset["created"] for asset in seen}
        read = {self.ids[one] for one in self._loaded(inputs)} & entries.keys()
        if began and (execution := self._event.execution):
            if read and not outputs:  # Tasks may run side by side, so their reads are kept by when they ended.
                ledger.links.keep_reads(execution, iso(ran), sorted(read))
            elif written and not inputs and (earlier := ledger.links.earlier_reads.get(execution)):
                read = {
                    id for ended, ids in earlier.by_task.items() if ended <= iso(began) for id in ids
                } - written.keys()
        ledger.links.note_run(job)
        ledger.links.join(job, read, written, ran=ran)
        if rewrites and written:
            ledger.links.note_outputs(job, written)
        for asset_id in written if rewrites and read else ():
            ledger.links.note_rewrite(job, asset_id, ran)

    def delete(self, spelled: Set[str], written: Set[str], receipt: Receipt) -> Receipt:
        """Deletes these datasets' assets. A table that was renamed may be the very asset that is `written`."""
        kept = {self.ids[one] for one in written} if spelled else set()
        has_symlinks = any(map(self.ids.has_symlinks, written if spelled else ()))
        warnings = Warnings()
        for one in sorted(self._loaded(spelled)):
            try:
                if self.ids[one] in kept:
                    if has_symlinks:
                        self.ids.release(one)
                elif self.ids.is_another_table(one):
                    self._ledger.find(self.ids[one], self._actor)
                    warnings.add(f"{one} is dropped, and its asset stays, since that is known as another table")
                else:
                    self._ledger.delete(self.ids[one], self._actor)
            except NotFound:
                pass
            except Refused as refusal:
                receipt.refused[one] = refusal
        return receipt.with_warnings(warnings)

    def with_size_warnings(self, spelled: Iterable[str], receipt: Receipt) -> Receipt:
        warnings = Warnings(
            f"{one} is left out: with it, the assets as stored are larger than limits.changeSize"
            for one in sorted(self._too_large & set(spelled))
        )
        return receipt.with_warnings(warnings)
