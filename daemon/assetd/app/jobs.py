"""Outside jobs, which report over OpenLineage or with plain reports. `runs` has their runs."""

from typing_extensions import TypedDict

from assetd.app.actions import Key, PageSize, action
from assetd.app.runs import JobKey, RunJson, describe
from assetd.model.actors import Actor
from assetd.model.errors import NotFound
from assetd.model.links import Spellings
from assetd.model.values import Json, within
from assetd.model.withheld import told_run
from assetd.runtime import Runtime
from assetd.storage import jobs, outside_runs
from assetd.storage.database import Database
from assetd.storage.outside_runs import Place

_MOST_FAILURES = 100


class JobJson(TypedDict):
    key: str
    namespace: str
    id: str
    failures: list[Json]
    """The last run of each task for which that has failed, with its `time`, newest first."""
    lastRun: RunJson | None


class JobPageJson(TypedDict):
    jobs: list[JobJson]
    next: str | None
    """Give it as `after` to look further. A page may be empty, and yet have a next."""


@action("read")
async def search(
    runtime: Runtime, actor: Actor, *, words: Key = "", failing: bool = False, after: Key = "", limit: PageSize = 50
) -> JobPageJson:
    """List a page of the outside jobs whose keys hold all of these words, each with its latest failure."""
    scope = actor.scope or ()
    outermost = {one for one in scope if not any(one != other and within(one, other) for other in scope)}
    found: list[jobs.NamedJob] = []
    for namespace in [None] if actor.scope is None else sorted(outermost, key="{}.".format):
        found += await jobs.named(
            runtime.db, namespace=namespace, words=words.split(), failing=failing, after=after, limit=limit + 1
        )
        if len(found) > limit or (found and found[-1].is_last_looked_at):
            break
    page = found[:limit]
    described = await _jobs(runtime.db, actor, [(one.namespace, one.flow_id) for one in page if one.is_wanted], 1)
    has_more = len(found) > limit or (page and page[-1].is_last_looked_at)
    return JobPageJson(jobs=described, next=page[-1].key if has_more else None)


@action("read")
async def show(runtime: Runtime, actor: Actor, job: JobKey) -> JobJson:
    """Show an outside job, with the tasks whose last run has failed."""
    db, spellings = runtime.db, Spellings.of(actor.sees, job)
    if not (found := await jobs.find(db, spellings)):
        if not (last := await outside_runs.of_jobs(db, spellings, Place(), 1)):
            raise NotFound(f"there is no flow or outside job {job!r:.200}")
        found = last[0].about["namespace"], last[0].about["flow_id"]
    return (await _jobs(db, actor, [found], _MOST_FAILURES))[0]


async def _jobs(db: Database, actor: Actor, named: list[tuple[str, str]], most_failures: int) -> list[JobJson]:
    """The jobs with these namespaces and ids."""
    bare = (JobJson(key=f"{space}.{id}", namespace=space, id=id, failures=[], lastRun=None) for space, id in named)
    found = {one["key"]: one for one in bare}
    spellings = Spellings.of(actor.sees, *found)
    for time, failed in await jobs.failures_of(db, spellings, most_failures):
        if failed.flow in found and (run := told_run(actor, failed)):
            found[failed.flow]["failures"].append(run | {"time": time})
    for last in reversed(await describe(db, await outside_runs.of_jobs(db, spellings, Place(), 1), actor)):
        if job := found.get(last["flow"] or ""):
            job["lastRun"] = last
    return [*found.values()]
