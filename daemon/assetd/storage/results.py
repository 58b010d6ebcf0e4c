"""The results of checks, and the failures of runs, by asset and partition. The head's lock guards them."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from assetd.model.checks import CheckJson
from assetd.model.events import Cause
from assetd.model.facts import FAILURE
from assetd.model.partitions import sort_key
from assetd.model.runs import TaskRunRef
from assetd.storage.names import resolved
from assetd.storage.queries import Queries, Transaction
from assetd.storage.started_runs import is_going

FailedChecks = dict[tuple[str, str], str | None]
"""For the name and the sort key of each failed check of an asset: the root of the run that reported it."""


class ResultChange(NamedTuple):
    """A new result for some partitions of an asset, or for all of it. Without a `name` it is a write, and adds none."""

    asset_id: str
    position: int
    keys: Sequence[str]
    name: str | None
    run: TaskRunRef
    passed: bool = False
    severity: str = "ERROR"
    message: str | None = None


class DeferredChecks(NamedTuple):
    """Results for which CHECK_PASSED cannot be decided while a run is still going."""

    asset_id: str
    run: TaskRunRef
    results: list[CheckJson]
    cause: Cause
    quiet: bool


class StandingResult(NamedTuple):
    asset_id: str
    key: str
    name: str
    passed: bool
    severity: str
    message: str | None
    time: datetime
    run: list[Any]
    total: int
    """How many there are, with those past the limit."""


_STANDING = "asset_id, key, name, passed, severity, message, time, run"


async def store(tx: Transaction, changes: Sequence[ResultChange], now: datetime) -> None:
    """Applies the changes in their order.

    A result ends those of its name, and one for the whole table does so in all partitions. A write ends all for what
    it wrote, and a failure of the whole table. The checks of its own root run stand again from that write on. A FAILURE
    that has `passed` only ends that of its own job.
    """
    sql = """
        WITH ended AS (
            UPDATE assetd.results SET until = $position WHERE id = ANY (ARRAY(
                SELECT id FROM (
                    SELECT * FROM assetd.results WHERE asset_id = $asset_id AND until IS NULL AND $everywhere
                    UNION ALL
                    SELECT r.* FROM unnest($places::text[]) place, LATERAL (
                        SELECT * FROM assetd.results
                        WHERE asset_id = $asset_id AND until IS NULL AND sort_key = place OFFSET 0
                    ) r
                    WHERE NOT $everywhere
                ) r
                WHERE coalesce(name = $name::text, $is_whole OR sort_key <> '' OR name = '' OR root = $root::text)
                    AND (NOT $is_recovery OR ARRAY[run ->> 0, run ->> 1, run ->> 2] = $job::text[])
            ))
            RETURNING *
        )
        INSERT INTO assetd.results (asset_id, sort_key, key, name, passed, severity, message, time, run, root, since)
        (SELECT asset_id, sort_key, key, name, passed, severity, message, time, run, root, $position::bigint FROM ended
            WHERE $name IS NULL AND name <> '' AND root = $root ORDER BY since, id)
        UNION ALL
        SELECT $asset_id, *, $name, $passed, $severity, $message, $now, $run, $root, $position
        FROM unnest($places, $keys::text[]) WHERE $name IS NOT NULL AND NOT $is_recovery
    """

    def arguments() -> Iterator[dict[str, Any]]:
        for one in changes:
            places = {sort_key(key): key for key in one.keys} | ({"": ""} if one.name is None or not one.keys else {})
            yield one._asdict() | {
                "places": list(places),
                "keys": list(places.values()),
                "is_whole": not one.keys,
                "everywhere": bool(one.name and not one.keys),
                "is_recovery": one.name == FAILURE and one.passed,
                "job": [one.run.namespace, one.run.flow_id, one.run.task_id],
                "run": one.run.stored(),
                "root": one.run.root,
                "now": now,
            }

    await tx.execute_many(sql, arguments())


async def unsettled(tx: Transaction, keys: Collection[str]) -> tuple[dict[str, FailedChecks], set[str]]:
    """The failed checks of these assets, and those of the assets that have deferred checks."""
    sql = f"""
        WITH ids AS (SELECT {resolved("w.key")} FROM unnest($keys::text[]) w (key))
        SELECT asset_id, name, sort_key, root FROM assetd.results
        WHERE asset_id = ANY (ARRAY(TABLE ids)) AND until IS NULL AND failed AND name <> ''
        UNION ALL
        SELECT DISTINCT asset_id, NULL, NULL, NULL FROM assetd.deferred_checks WHERE asset_id = ANY (ARRAY(TABLE ids))
    """
    failed: dict[str, FailedChecks] = {}
    deferred = set()
    for asset_id, name, place, root in await tx.fetch(sql, keys=keys):
        if name:
            failed.setdefault(asset_id, {})[name, place] = root
        else:
            deferred.add(asset_id)
    return failed, deferred


async def defer(tx: Transaction, deferred: Sequence[DeferredChecks]) -> None:
    sql = """
        INSERT INTO assetd.deferred_checks (asset_id, run, within, results, origin, chain, quiet)
        SELECT asset_id, run, within, results, origin, chain, quiet
        FROM json_populate_recordset(NULL::assetd.deferred_checks, $rows)
    """
    rows = [
        {"asset_id": id, "run": run.stored(), "within": run.within, "results": results, "quiet": quiet}
        | cause._asdict()
        for id, run, results, cause, quiet in deferred
    ]
    await tx.fetch(sql, rows=rows)


NO_LONGER_CHECKED = f"""
    SELECT asset_id FROM assetd.deferred_checks d GROUP BY asset_id
    HAVING NOT bool_or(EXISTS (SELECT FROM unnest(d.within) w (key) WHERE {is_going("w.key")}))
"""
"""SQL for the assets whose deferred checks are all of runs that are no longer going. It takes `$run_timeout`."""


async def no_longer_checked(db: Queries, run_timeout: timedelta) -> list[str]:
    return await db.values(f"{NO_LONGER_CHECKED} LIMIT 200", run_timeout=run_timeout)


async def take_deferred(tx: Transaction, asset_ids: Sequence[str], run_timeout: timedelta) -> list[DeferredChecks]:
    """Deletes and gives the deferred checks of those of these assets that are no longer checked, oldest first."""
    sql = f"""
        WITH taken AS (
            DELETE FROM assetd.deferred_checks
            WHERE asset_id = ANY (ARRAY({NO_LONGER_CHECKED} AND asset_id = ANY ($ids::text[]))) RETURNING *
        )
        SELECT asset_id, run, results, origin, chain, quiet FROM taken ORDER BY id
    """
    return [
        DeferredChecks(asset_id, TaskRunRef(*run), results, Cause(origin, tuple(chain)), quiet)
        for asset_id, run, results, origin, chain, quiet in await tx.fetch(sql, ids=asset_ids, run_timeout=run_timeout)
    ]


async def move(tx: Transaction, old: str, new: str) -> None:
    sql = """
        WITH deferred AS (UPDATE assetd.deferred_checks SET asset_id = $new WHERE asset_id = $old),
        past AS (UPDATE assetd.results SET asset_id = $new WHERE asset_id = $old AND until IS NOT NULL)
        UPDATE assetd.results SET asset_id = $new WHERE asset_id = $old AND until IS NULL
    """
    await tx.fetch(sql, old=old, new=new)


async def of_asset(db: Queries, asset_id: str, limit: int) -> list[StandingResult]:
    """The results that stand for an asset: first those that have failed, and then the latest."""
    sql = f"""
        SELECT {_STANDING}, count(*) OVER () AS total FROM (
            (SELECT * FROM assetd.results WHERE asset_id = $id AND until IS NULL AND failed
                ORDER BY sort_key DESC LIMIT $limit)
            UNION ALL
            (SELECT * FROM assetd.results WHERE asset_id = $id AND until IS NULL AND NOT failed AND since IS NOT NULL
                ORDER BY since DESC LIMIT $limit)
            LIMIT $limit
        ) r
        ORDER BY NOT failed, since DESC, id LIMIT $limit
    """
    return await db.records(StandingResult, sql, id=asset_id, limit=limit)


async def failed_partitions(db: Queries, asset_id: str, limit: int) -> list[str]:
    """The last keys of an asset for which a failure or a failed check stands."""
    sql = """
        SELECT DISTINCT ON (sort_key) key FROM assetd.results
        WHERE asset_id = $id AND until IS NULL AND failed AND sort_key > '' ORDER BY sort_key DESC LIMIT $limit
    """
    return await db.values(sql, id=asset_id, limit=limit)


async def failed_checks(db: Queries, limit: int) -> list[StandingResult]:
    """The failed checks that stand, latest first."""
    sql = f"""
        SELECT {_STANDING}, count(*) OVER () AS total FROM assetd.results WHERE until IS NULL AND failed AND name <> ''
        ORDER BY since DESC, id LIMIT $limit
    """
    return await db.records(StandingResult, sql, limit=limit)
