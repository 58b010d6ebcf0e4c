"""What tests need from inside assetd's storage layer."""

from datetime import timedelta

from assetd.model.executions import NewExecution
from assetd.storage import executions, retention
from support.postgres import run


def watch_statements(site, monkeypatch):
    """A list that gets the rows of each statement that the site's runtime runs from now on."""
    results, fetch = [], site.db.fetch

    async def watched(sql, /, **arguments):
        results.append(rows := await fetch(sql, **arguments))
        return rows

    monkeypatch.setattr(site.db, "fetch", watched)
    return results


def enqueue(site, flow):
    """Queues an execution without loading its flow in this process, and returns its id."""
    revision = site.sql.value("SELECT revision FROM assetd.flows WHERE key = $1", flow)
    execution = NewExecution(flow, revision, site.db.now())
    run(executions.enqueue(site.db, [execution]))
    run(site.db.wakeups.notify("queue"))
    return execution.id


def remove_read_events(site):
    """Applies retention to every asset event, however young."""
    run(retention.delete_events(site.db, site.db.now() + timedelta(hours=1)))


def age_history(site, days):
    """Makes all that retention judges by its age that much older."""
    columns = {"asset_events": "time", "lineage_events": "time", "receipts": "time", "executions": "ended"}
    columns["groups"] = "first"
    for table, column in columns.items():
        site.sql(f"UPDATE assetd.{table} SET {column} = {column} - interval '{days} days'")
