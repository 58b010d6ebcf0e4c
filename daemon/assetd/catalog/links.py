"""What one transaction adds to the graph."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from assetd.model.links import EarlierReads, Job, JobNews, Link
from assetd.model.reports import hex_digest

_MOST_EARLIER_READS = 1000

Created = Mapping[str, str | None]
"""When each of some assets was created, by id."""


@dataclass
class Links:
    earlier_reads: dict[str, EarlierReads] = field(default_factory=dict)
    """By execution."""
    changed_reads: dict[str, EarlierReads] = field(default_factory=dict)
    jobs: dict[Job, JobNews] = field(default_factory=dict)
    last_outputs: dict[Job, Sequence[str]] = field(default_factory=dict)
    """What each job last wrote. Of what is stored, only that of a job that has failed is loaded."""
    rewrites: dict[tuple[str, Job], datetime] = field(default_factory=dict)
    """For an asset and an OpenLineage job: the end of the last successful run that wrote it from some inputs."""
    _by_asset: dict[str, dict[tuple[bool, str, str], Link]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Link]:
        return (link for of_asset in self._by_asset.values() for link in of_asset.values())

    def note_run(self, job: Job, succeeded_in: int = 0) -> JobNews:
        """`succeeded_in` is the run's revision, if it has one and has succeeded."""
        news = self.jobs.get(job) or self.jobs.setdefault(job, JobNews())
        news.revision = succeeded_in or news.revision
        return news

    def note_outputs(self, job: Job, written: Iterable[str]) -> None:
        self.note_run(job).outputs = self.last_outputs[job] = sorted(written)

    def join(
        self, job: Job, read: Iterable[str], written: Created, revision: int = 0, ran: datetime | None = None
    ) -> None:
        """Joins what a run read to what it wrote."""
        outputs = sorted(written)
        # Runs with the same outputs share a bundle. An output that was deleted and made again starts a new one.
        bundle = hex_digest(job.namespace, job.flow_id, outputs, [*map(written.get, outputs)])
        for output, asset_ids in ((False, read), (True, outputs)):
            key = (output, bundle, job.task_id)
            for asset_id in asset_ids:
                of_asset = self._by_asset.setdefault(asset_id, {})
                old = of_asset.get(key)
                if not old or old.revision < revision or (ran and not (old.ran and old.ran > ran)):
                    of_asset[key] = Link(asset_id, output, bundle, job, revision, ran)

    def note_rewrite(self, job: Job, asset_id: str, ran: datetime) -> None:
        self.rewrites[asset_id, job] = max(ran, self.rewrites.get((asset_id, job), ran))

    def remove(self, asset_id: str) -> None:
        self._by_asset.pop(asset_id, None)

    def keep_reads(self, execution: str, task_id: str, read: Sequence[str]) -> None:
        """Keeps the inputs of a task that wrote nothing, for the later tasks of its execution."""
        by_task, passed_on = self.earlier_reads.get(execution) or ({}, [])
        kept = () if task_id in passed_on else by_task.get(task_id, ())
        room = _MOST_EARLIER_READS - sum(len(ids) for task, ids in by_task.items() if task != task_id)
        if ids := list(dict.fromkeys((*kept, *read)))[:room]:
            self._set_reads(execution, EarlierReads(by_task | {task_id: ids}, sorted({*passed_on} - {task_id})))

    def pass_reads_on(self, execution: str) -> Collection[str]:
        """What earlier tasks of the execution have only read, for a task that writes."""
        if not (earlier := self.earlier_reads.get(execution)):
            return ()
        self._set_reads(execution, earlier._replace(passed_on=sorted(earlier.by_task)))
        return [asset_id for ids in earlier.by_task.values() for asset_id in ids]

    def _set_reads(self, execution: str, reads: EarlierReads) -> None:
        if reads != self.earlier_reads.get(execution):
            self.earlier_reads[execution] = self.changed_reads[execution] = reads
