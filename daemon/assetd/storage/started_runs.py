"""The OpenLineage runs that have sent START. The head's lock guards them."""

from collections.abc import Collection
from datetime import datetime

from assetd.model.runs import StartedRun
from assetd.storage.queries import Transaction


def is_going(key: str) -> str:
    """SQL that says whether an execution or an outside run is still going. It takes `$run_timeout`."""
    return f"""coalesce(
        (SELECT ended IS NULL FROM assetd.executions WHERE id = {key}),
        (SELECT closed IS NULL AND heard > now() - $run_timeout::interval FROM assetd.started_runs WHERE key = {key}),
        false
    )"""


async def store(tx: Transaction, runs: Collection[StartedRun], heard: Collection[str], now: datetime) -> None:
    """Stores runs that have begun or ended, and notes that the runs `heard` have a child that is not silent."""
    sql = """
        WITH heard AS (
            UPDATE assetd.started_runs SET heard = $now WHERE key = ANY ($heard::text[]) AND closed IS NULL
        )
        INSERT INTO assetd.started_runs
            (key, root, namespace, flow_id, task_id, partition, outputs, origin, closed, heard)
        SELECT key, root, namespace, flow_id, task_id, partition, outputs, origin, closed, $now
        FROM json_populate_recordset(NULL::assetd.started_runs, $runs)
        ON CONFLICT (key) DO UPDATE SET
            root = excluded.root, partition = excluded.partition, outputs = excluded.outputs, origin = excluded.origin,
            closed = excluded.closed, heard = excluded.heard
    """
    rows = [run._asdict() | run.job._asdict() | {"job": None} for run in runs]
    await tx.fetch(sql, runs=rows, heard={*heard} - {run.key for run in runs}, now=now)
