"""The flows, outside jobs and checks that stand failed, and which of those only follow from another."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import timedelta

from assetd.model.actors import Actor
from assetd.model.runs import TaskRunRef, run_id_of
from assetd.model.states import UNFINISHED
from assetd.model.values import some_of
from assetd.model.withheld import told
from assetd.storage import assets, executions, flows, troubles
from assetd.storage.database import Database
from assetd.storage.troubles import MOST_ASSETS, MOST_COUNTED, MOST_JOBS, AssetFailure, FlowFailure, JobFailure
from assetd.triggers.plan import USE_REPLAY
from assetd.troubles.findings import Finding, Kind, capped

FAILED_JOBS_KEPT = timedelta(days=7)
_RECOVERED_KEPT = timedelta(days=1)
_SUBFLOW = re.compile(r"the subflow (\S+) \(\w+\) ended")


class Failures:
    """`load` fills the three lists, with what the actor may see."""

    def __init__(self, db: Database, actor: Actor) -> None:
        self.standing: list[Finding] = []
        self.recovered: list[Finding] = []
        self.left_out: list[str] = []
        self._db = db
        self._actor = actor
        self._of_flow: dict[str, list[Finding]] = defaultdict(list)
        self._of_run: dict[str | None, Finding] = {}

    async def load(self) -> None:
        db, scope = self._db, self._actor.scope
        failed = await troubles.of_flows(db, scope)
        self._add_flows(failed)
        self._add_jobs(await troubles.of_jobs(db, scope, db.now() - FAILED_JOBS_KEPT))
        ids, is_whole = await troubles.failing_assets(db, scope)
        if ids:
            await self._add_assets(ids)
        if not is_whole:
            self.left_out.append(f"So many assets have failures or failed checks that only {MOST_ASSETS} were read")
        await self._follow_ids()
        await self._mark_retired()
        for finding in self.standing:
            finding.error = told(self._actor, finding.error)
        still_failing = {one.flow for one in self.standing if one.kind == "FLOW"}
        for one in failed:
            if one.flow not in still_failing and db.now() - one.ended < _RECOVERED_KEPT:
                summary = f"{one.flow} failed{_for(one.partition)}, and has succeeded since"
                self.recovered.append(Finding("FLOW", one.flow, summary, one.ended, flow=one.flow, execution_id=one.id))

    def _add_flows(self, failed: list[FlowFailure]) -> None:
        cut = {one.flow for one in failed if one.is_last_read}
        self.left_out += (f"{flow} has failed for so many partitions that not all were read" for flow in sorted(cut))
        for one in (one for one in failed if one.failures):
            is_capped = one.failures > MOST_COUNTED
            times = f" {capped(one.failures, has_more=is_capped)} times" if one.failures > 1 else ""
            finding = Finding(
                "FLOW",
                one.flow,
                f"{one.flow} has failed{times}{_for(one.partition)}",
                one.ended,
                one.error,
                count=min(one.failures, MOST_COUNTED),
                has_more=one.flow in cut if one.partition else is_capped,
                plural=f"partitions of {one.flow} have failed" if one.partition else None,
                flow=one.flow,
                partitions=[one.partition] if one.partition else [],
                execution_id=one.id,
                retry_since=None if (one.error or "").endswith(USE_REPLAY) else one.since,
            )
            self._of_flow[one.flow].append(finding)
            self.standing.append(finding)
        for parent in self.standing:
            if (called := _SUBFLOW.search(parent.error or "")) and (key := called[1].replace("/", ".")) != parent.flow:
                parent.causes = self._of_flow.get(key, [])[:1]
                for child in parent.causes:  # A retry of the parent calls it anew, and its own would not go on.
                    if child.count <= parent.count and not child.partitions:
                        child.retry_since = None

    def _add_jobs(self, failed: list[JobFailure]) -> None:
        for time, run in failed:
            name = run.flow if run.task_id == "run" else f"The task {run.task_id} of {run.flow}"
            finding = self._of(run, Finding("JOB", run.flow, f"{name} has failed", time, run.error))
            self._of_run[finding.run_id] = finding
            self._of_flow[run.flow].append(finding)
            self.standing.append(finding)
        self._of_run.pop(None, None)
        for _, run in failed:
            child, parent = self._of_run.get(_run_id(run.task_run_id)), self._of_run.get(run.execution_id)
            if child and parent and child is not parent:
                parent.causes.append(child)
        for namespace, number in Counter(run.namespace for _, run in failed).items():
            if number == MOST_JOBS:
                self.left_out.append(f"So many jobs of {namespace} have failed that only the last {number} were read")

    async def _add_assets(self, ids: list[str]) -> None:
        """The failures of an asset that is not known belong to the namespace of their run."""
        actor = self._actor
        mentioned = await assets.mentioned(self._db, ids) if actor.scope else {}
        is_seen = {id: actor.sees(one.namespace) for id, one in mentioned.items() if one.is_known}
        failed = await troubles.of_assets(self._db, [id for id in ids if is_seen.get(id, True)])
        runs = [TaskRunRef(*one.run) for one in failed]
        ours = {one.key: one for one in await flows.find_all(self._db, {run.flow for run in runs})}
        for one, run in zip(failed, runs, strict=True):
            if one.asset_id not in is_seen and not actor.sees(run.namespace):
                continue
            keys, is_capped = [key for key in one.keys if key], one.total > MOST_COUNTED
            kind: Kind = "CHECK" if one.names else "FLOW" if run.flow in ours else "JOB"
            finding = Finding(kind, one.asset_id, "", one.time, one.message if one.names else None)
            finding.asset, finding.partitions, finding.is_for_all = one.asset_id, keys, is_capped or "" in one.keys
            finding.count, finding.has_more = min(one.total, MOST_COUNTED), is_capped
            if actor.sees(run.namespace):
                self._of(run, finding).error = one.message
            if one.names:
                self._describe_checks(finding, one, one.names)
            else:
                self._describe_write(finding, run)
            self.standing.append(finding)

    def _describe_checks(self, finding: Finding, failed: AssetFailure, names: list[str]) -> None:
        """Also makes the checks the cause of a run that has reported them and failed, as a dbt test does."""
        if failed.total == 1:
            finding.summary = f"The check {names[0]} has failed on {finding.asset}"
        else:
            number = capped(failed.total, has_more=finding.has_more)
            finding.summary = f"{number} checks have failed on {finding.asset}: {some_of(names, 3)}"
        for job in filter(None, (self._of_run.get(_run_id(id)) for id in failed.run_ids)):
            job.causes.append(finding)
            finding.error = finding.error or job.error

    def _describe_write(self, finding: Finding, run: TaskRunRef) -> None:
        """A failure to write follows from that of its flow or its job. It stands alone once that works again."""
        finding.subject = finding.flow or finding.subject
        own = [one for one in self._of_flow.get(finding.flow or "", ()) if one.task_id in (None, run.task_id)]
        finding.causes = [one for one in own if one.execution_id == run.execution_id][:1] or own[:1]
        what = str(finding.asset)
        if finding.partitions[1:]:
            what = f"{capped(len(finding.partitions), has_more=finding.has_more)} partitions of {what}"
        if finding.causes:
            finding.summary, finding.error = f"{what} {'were' if finding.partitions[1:] else 'was'} not written", None
            finding.execution_id = finding.run_id = None
        else:
            finding.summary = f"{finding.flow or 'A run of another namespace'} has failed to write {what}"
            finding.remedy = "RUN" if finding.kind == "FLOW" and finding.flow else None

    @staticmethod
    def _of(run: TaskRunRef, finding: Finding) -> Finding:
        """Names the run that has reported the finding."""
        finding.flow, finding.task_id, finding.family = run.flow, run.task_id, run.root or run.flow
        finding.execution_id, finding.run_id = run.execution_id, _run_id(run.task_run_id)
        return finding

    async def _mark_retired(self) -> None:
        of_flows = [one for one in self.standing if one.kind == "FLOW"]
        stored = await flows.find_all(self._db, _given(one.flow for one in of_flows)) if of_flows else []
        retired = {one.key for one in stored if one.removed or one.disabled}
        for one in (one for one in of_flows if one.flow in retired):
            one.is_retired, one.remedy = True, None

    async def _follow_ids(self) -> None:
        """Keeps only the ids that lead somewhere, and tells of a retry that is under way.

        A report may give any id, and retention removes runs.
        """
        if not (reported := [one for one in self.standing if one.task_id]):
            return
        ours = await executions.statuses(self._db, _given(one.execution_id for one in reported))
        runs = await troubles.stored_runs(self._db, _given(one.run_id for one in reported))
        for one in reported:
            one.execution_id = one.execution_id if one.execution_id in ours else None
            one.run_id = one.run_id if one.run_id in runs else None
            if one.remedy and one.execution_id and ours[one.execution_id].state in UNFINISHED:
                one.summary, one.remedy = f"{one.summary}, and is trying again", None


def _given(ids: Iterable[str | None]) -> list[str]:
    return list({id for id in ids if id})


def _run_id(task_run_id: str | None) -> str | None:
    return task_run_id and run_id_of(task_run_id)


def _for(partition: str) -> str:
    return f" for {partition}" if partition else ""
