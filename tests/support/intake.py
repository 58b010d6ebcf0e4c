"""OpenLineage intake in the test's own process."""

from assetd.catalog.writer import Catalog
from assetd.model.actors import Actor
from assetd.model.errors import AssetdError
from assetd.model.events import WRITES
from assetd.openlineage.receiver import Receiver
from support.postgres import run

RULES = {"datasets": [{"match": "postgres://*", "namespace": "acme", "idPrefix": ""}], "streamingInterval": "PT10S"}
_FILLED = ("assets", "links", "asset_events", "lineage_events", "receipts", "openlineage_runs", "openlineage_outputs")
_FILLED += ("names", "shared_names", "schemas", "jobs", "rewrites", "results", "partitions", "started_runs")
_FILLED += ("deferred_checks",)


def receiving(site, events):
    """A coroutine for one request's receipts. Each request has a new receiver, so that nothing rests on memory."""
    config = site.config
    return Receiver(Catalog(site.db, {}, config.limits), config).receive(events, Actor())


def receive_with_warnings(site, *events, singly=True):
    """Returns what `receive` does, and the warnings."""
    before = site.sql.value("SELECT event FROM assetd.head")
    requests = [[one] for one in events] if singly else [events]
    receipts = [receipt for request in requests for receipt in run(receiving(site, request))]
    assert [one for one in receipts if isinstance(one, AssetdError)] == []
    query = "SELECT * FROM assetd.asset_events WHERE position > $1 AND kind = ANY ($2) AND NOT quiet ORDER BY 1"
    caused = [f"{row['kind']} {row['asset_id']}" for row in site.sql(query, before, [*WRITES, "DELETED"])]
    return caused, [warning for receipt in receipts for warning in receipt.warnings]


def receive(site, *events, singly=True):
    """Returns the events of the writes and deletions that these caused, and that can start a flow."""
    return receive_with_warnings(site, *events, singly=singly)[0]


def forget_intake(site):
    site.sql.script("".join(f"DELETE FROM assetd.{name};" for name in _FILLED))


def edges(site):
    query = """
        SELECT a.asset_id AS source, b.asset_id AS target
        FROM assetd.links a JOIN assetd.links b USING (bundle) WHERE b.output AND NOT a.output
    """
    return {(row["source"], row["target"]) for row in site.sql(query)}
