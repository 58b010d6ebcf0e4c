"""The catalog and the triggers of the flow acme.mart, in the test's own process. Nothing runs what they queue."""

from datetime import UTC, datetime, timedelta

import anyio

from assetd.catalog.deferred import announce_ended
from assetd.model.actors import Actor
from assetd.model.events import Cause
from assetd.model.reports import Report
from assetd.service.deploy import deploy
from assetd.triggers.dispatch import Dispatcher
from assetd.triggers.explain import explain as explain_events
from assetd.triggers.replay import Replay
from assetd.triggers.ticks import Ticker
from support.postgres import run
from support.site import loaded, report

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)

_AGE = """
WITH events AS (UPDATE assetd.asset_events SET time = time - $1::interval, origin = origin - $1),
head AS (UPDATE assetd.head SET time = time - $1),
assets AS (
    UPDATE assetd.assets SET updated = updated - $1, body = body::jsonb || jsonb_build_object('updated', updated - $1)
), groups AS (
    UPDATE assetd.groups SET first = first - $1, last = last - $1, due = due - $1, ready = ready - $1,
        origin = origin - $1
), runs AS (UPDATE assetd.started_runs SET heard = heard - $1, origin = origin - $1),
results AS (UPDATE assetd.results SET time = time - $1),
executions AS (UPDATE assetd.executions SET ended = ended - $1, origin = origin - $1)
UPDATE assetd.triggers SET due = due - $1,
    memo = memo::jsonb || jsonb_build_object('staleBy', (memo ->> 'staleBy')::timestamptz - $1)
"""

_STARTS = """
SELECT e.*, ARRAY(SELECT position FROM assetd.firings WHERE execution_id = e.id ORDER BY position) AS positions
FROM assetd.executions e ORDER BY seq
"""


def age(site, **duration):
    """Lets time pass, by moving what is stored into the past."""
    site.sql(_AGE, timedelta(**duration))


def load_triggers(site, *triggers):
    """Deploys the flow with these triggers."""
    site.flow("mart", triggers=list(triggers))
    run(deploy(site.runtime, loaded(site.home / "flows")))


def write(site, *outputs, chain=(), quiet=False, **fields):
    """One report for each output, all in one transaction."""
    reports = [Report.model_validate(report(output, **fields)) for output in outputs]
    run(site.runtime.catalog.report(reports, Actor(cause=Cause(LONG_AGO, tuple(chain)), quiet=quiet)))


def delete(site, asset_id):
    run(site.runtime.catalog.change([asset_id], lambda ledger: ledger.delete(asset_id, Actor())))


def new_dispatcher(site, *batch_size):
    return Dispatcher(site.runtime, *batch_size)


def drain(site, dispatcher=None):
    """Steps until the dispatcher would sleep, and returns for how long."""
    dispatcher = dispatcher or new_dispatcher(site)
    unread = site.sql.value("SELECT event - position FROM assetd.head, assetd.cursor")
    for _ in range(3 * unread + 20):
        timeout = site.runtime.config.openlineage.run_timeout
        if (pause := run(dispatcher.step())) > 0 and not run(announce_ended(site.runtime.catalog, timeout)):
            return pause
    raise AssertionError("the dispatcher never rests")


def tick(site, until=None):
    """Fires the schedules and freshness checks that are due."""
    runtime = site.runtime  # Its first use waits for the loop, and so must not be made on it.

    async def fire():
        async with anyio.create_task_group() as tasks:
            await Ticker(runtime, tasks, until).step()

    run(fire())


def replay_steps(site, since=LONG_AGO, until=None, force=False, dry_run=False):
    """An async iterator that replays, and gives the positions of each execution's events."""
    steps = Replay(site.runtime, "acme.mart", force=force, dry_run=dry_run, by="test").run(since, until)
    return (start.group.positions async for start in steps)


async def replaying(site, **options):
    return [positions async for positions in replay_steps(site, **options)]


def replay(site, **options):
    return run(replaying(site, **options))


def explain(site, asset_id, limit=0):
    [mart] = loaded(site.home / "flows")
    return run(explain_events(site.runtime, mart.flow, asset_id, limit))


def starts(site):
    """The executions, each with the positions of its events."""
    return site.sql(_STARTS)


def started(site):
    """For each execution, the ids in `trigger.assets`."""
    return [[asset["id"] for asset in row["trigger"]["assets"]] for row in starts(site)]
