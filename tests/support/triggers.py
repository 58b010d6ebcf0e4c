from datetime import UTC, datetime, timedelta

from assetd.config.settings import Config
from assetd.flows.flow import Flow
from assetd.flows.loading import Loaded
from assetd.model.actors import Actor
from assetd.model.events import Cause
from assetd.model.problems import validate
from assetd.model.reports import Report
from assetd.runtime import Runtime
from assetd.service.deploy import deploy
from assetd.storage.database import Database
from assetd.triggers.dispatch import Dispatcher
from assetd.triggers.explain import explain
from assetd.triggers.replay import Replay
from support.postgres import Sql, run
from support.site import LOG, report

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)

_AGE = """
WITH events AS (UPDATE assetd.asset_events SET time = time - $1::interval),
head AS (UPDATE assetd.head SET time = time - $1),
assets AS (
    UPDATE assetd.assets SET updated = updated - $1, body = body::jsonb || jsonb_build_object('updated', updated - $1)
)
UPDATE assetd.triggers SET due = due - $1, waiting = waiting::jsonb || jsonb_build_object(
    'first', (waiting ->> 'first')::timestamptz - $1, 'last', (waiting ->> 'last')::timestamptz - $1
)
"""

_STARTS = """
SELECT e.*, ARRAY(SELECT position FROM assetd.firings WHERE execution_id = e.id ORDER BY position) AS positions
FROM assetd.executions e ORDER BY seq
"""


def age(sql, **duration):
    """Lets time pass, by moving what is stored into the past."""
    sql(_AGE, timedelta(**duration))


class Rig:
    """The catalog and the triggers of the flow acme.mart, in this process. Nothing runs what they queue."""

    def __init__(self, url):
        self.db = Database(url, "main")
        run(self.db.open())
        self.runtime = Runtime(Config(), self.db)
        self.sql = Sql(url)

    def load(self, *triggers):
        source = {"id": "mart", "namespace": "acme", "tasks": [LOG], "triggers": list(triggers)}
        self.flow = validate(Flow, source)
        run(deploy(self.runtime, [Loaded(self.flow, source, None)]))

    def write(self, *outputs, chain=(), quiet=False, **fields):
        """One report for each output, all in one transaction."""
        reports = [Report.model_validate(report(output, **fields)) for output in outputs]
        run(self.runtime.catalog.report(reports, Actor(cause=Cause(LONG_AGO, tuple(chain)), quiet=quiet)))

    def delete(self, asset_id):
        run(self.runtime.catalog.change([asset_id], lambda ledger: ledger.delete(asset_id, Actor())))

    def drain(self, dispatcher=None):
        """Steps until the dispatcher would sleep, and returns for how long."""
        dispatcher = dispatcher or Dispatcher(self.db)
        unread = self.sql.value("SELECT event - position FROM assetd.head, assetd.cursor")
        for _ in range(unread + 3):
            if (pause := run(dispatcher.step())) > 0:
                return pause
        raise AssertionError("the dispatcher never rests")

    async def replaying(self, since=LONG_AGO, until=None, force=False, dry_run=False):
        replay = Replay(self.db, "acme.mart", force=force, dry_run=dry_run)
        return [start.group.positions async for start, _ in replay.run(since, until)]

    def replay(self, **options):
        return run(self.replaying(**options))

    def explain(self, asset_id, limit=0):
        return run(explain(self.db, self.flow, asset_id, limit))

    def starts(self):
        """The executions, each with the positions of its events."""
        return self.sql(_STARTS)

    def started(self):
        """For each execution, the ids in `trigger.assets`."""
        return [[asset["id"] for asset in row["trigger"]["assets"]] for row in self.starts()]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.sql.close()
        run(self.db.close())
