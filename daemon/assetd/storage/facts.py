"""Loads what holds are judged by. Each function is one statement, so that nothing slips between two looks."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from assetd.model.assets import Writes
from assetd.model.facts import Facts, Moment, Result, RunSpan, Wanted, Work, WrittenPartition
from assetd.model.groups import GroupKey
from assetd.model.links import Job
from assetd.model.partitions import WHOLE_TABLE, spans
from assetd.model.runs import TaskRunRef
from assetd.storage.groups import SIGNALLED
from assetd.storage.names import resolved
from assetd.storage.queries import Queries
from assetd.storage.results import NO_LONGER_CHECKED


class UnderWay(NamedTuple):
    work: list[Work]
    failed: list[str]
    """The assets for which a failure stands."""
    unread: datetime | None


class Asked(NamedTuple):
    """A key of an input, about whose writes a trigger's `when` is asked for one of the trigger's partitions."""

    group: GroupKey
    asset_id: str
    key: str


class Answers(NamedTuple):
    """The positions of the last write that passed `when`, and of the last for which it was false or failed."""

    passed: int = 0
    declined: int = 0


class Verdicts(dict[Asked, Answers]):
    def add(self, more: Iterable[tuple[Asked, Answers]]) -> None:
        for asked, answers in more:
            self[asked] = Answers(*map(max, answers, self.get(asked, answers)))

    def on(self, group: GroupKey, asset_id: str, part: WrittenPartition) -> bool | None:
        """Whether a write of the part has passed, or None if none was asked about since its asset was created."""
        answers = self.get(Asked(group, asset_id, part.key), Answers())
        return answers.passed >= part.first if max(answers) >= part.first else None


@dataclass
class GroupFacts(Facts):
    verdicts: Verdicts = field(default_factory=Verdicts)
    """Those as far as the triggers have read."""


async def verdicts(db: Queries, keys: Collection[GroupKey]) -> list[tuple[Asked, Answers]]:
    sql = f"""
        SELECT w.*, {resolved("v.asset_id")}, v.key, passed, declined
        FROM unnest($flows::text[], $triggers::text[], $partitions::text[]) w (flow, trigger_id, partition), LATERAL (
            SELECT * FROM assetd.verdicts
            WHERE (flow, trigger_id, partition) = (w.flow, w.trigger_id, w.partition) OFFSET 0
        ) v
    """
    flows, triggers, partitions = zip(*keys, strict=True)
    rows = await db.fetch(sql, flows=flows, triggers=triggers, partitions=partitions)
    return [(Asked(GroupKey(*row[:3]), *row[3:5]), Answers(*row[5:])) for row in map(tuple, rows)]


async def load(db: Queries, wanted: Wanted, *, after: int, up_to: int, run_timeout: timedelta) -> GroupFacts:
    """The facts as they stand, and as they stood at any position from `after` to `up_to`."""
    sql = f"""
        WITH ids AS MATERIALIZED (
            SELECT w.key, {resolved("w.key")} AS id FROM unnest($names::text[]) w (key)
        ), spans AS MATERIALIZED (
            SELECT {resolved("s.name")} AS id, low, high, checked
            FROM unnest($span_names::text[], $lows::text[], $highs::text[], $checked::boolean[])
                s (name, low, high, checked)
        ), assets AS (
            SELECT id, writes FROM assetd.assets WHERE id = ANY (ARRAY(SELECT id FROM ids))
        ), partitions AS (
            SELECT p.* FROM spans s, LATERAL (
                SELECT * FROM assetd.partitions WHERE asset_id = s.id AND sort_key BETWEEN low AND high OFFSET 0
            ) p
        ), results AS (
            SELECT r.* FROM spans s, LATERAL (
                SELECT * FROM assetd.results
                WHERE checked AND asset_id = s.id AND sort_key BETWEEN low AND high AND until IS NULL OFFSET 0
            ) r
            UNION ALL
            SELECT r.* FROM unnest($whole_names::text[]) w (key), LATERAL (SELECT {resolved("w.key")} OFFSET 0) a (id),
                LATERAL (SELECT (SELECT writes FROM assetd.assets WHERE id = a.id) OFFSET 0) stored, LATERAL (
                    (SELECT * FROM assetd.results WHERE asset_id = a.id AND until IS NULL AND failed
                        AND (name = '') IS FALSE  -- as an index has it
                        AND (since >= coalesce((writes ->> 4)::bigint, 0) OR root = writes ->> 5) LIMIT 100)
                    UNION ALL
                    (SELECT * FROM assetd.results WHERE asset_id = a.id AND until IS NULL
                        AND since >= coalesce((writes ->> 1)::bigint, 0) ORDER BY since)
                ) r
            UNION ALL
            SELECT r.* FROM (SELECT DISTINCT id FROM spans WHERE checked) s, LATERAL (
                SELECT * FROM assetd.results WHERE asset_id = s.id AND until >= $after AND since <= $up_to OFFSET 0
            ) r
        ), runs AS (
            SELECT unnest($runs::text[]) AS key
            UNION SELECT json_array_elements_text(writes -> 2) FROM assets WHERE $has_checks
            UNION SELECT json_array_elements_text(writes -> 3) FROM assets WHERE $has_checks
            UNION SELECT json_array_elements_text(within) FROM partitions WHERE $has_checks
            UNION SELECT json_array_elements_text(run -> 6) FROM results
        )
        SELECT clock_timestamp(), json_build_array(
            ARRAY(SELECT json_build_array(key, id) FROM ids WHERE key <> id),
            ARRAY(SELECT json_build_array(id, writes) FROM assets),
            ARRAY(SELECT json_build_array(asset_id, sort_key, key, first, last, within, root, updated) FROM partitions),
            ARRAY(
                SELECT json_build_array(asset_id, sort_key, since, id, until, key, name, failed, message, time, run)
                FROM results
            ),
            ARRAY(
                SELECT json_build_array(runs.key, found.name, found.closed, found.until) FROM runs, LATERAL (
                    SELECT flow, NULL::bigint, ended FROM assetd.executions WHERE id = runs.key
                    UNION ALL
                    SELECT namespace || '.' || flow_id, closed, heard + $run_timeout::interval
                    FROM assetd.started_runs WHERE key = runs.key
                ) found (name, closed, until)
            ),
            ARRAY(
                SELECT json_build_array(w.flow, w.trigger_id, w.partition, e.id)
                FROM unnest($flows::text[], $triggers::text[], $partitions::text[]) w (flow, trigger_id, partition),
                    LATERAL (
                        SELECT id FROM assetd.executions
                        WHERE (flow, partition, trigger_id) = (w.flow, w.partition, w.trigger_id) AND ended IS NULL
                        LIMIT 1
                    ) e
            )
        )
    """
    needs = wanted.written | wanted.checked
    ranges = {(one.name, *span): False for one in needs if one.partition for span in spans(one.partition.name)}
    for name, partition in wanted.checked:
        ranges |= {(name, *span): True for span in (WHOLE_TABLE, *(spans(partition.name) if partition else ()))}
    [(now, (ids, assets, partitions, results, runs, unfinished))] = await db.fetch(
        sql,
        names=wanted.names | {one.name for one in needs},
        span_names=[name for name, _, _ in ranges],
        lows=[low for _, low, _ in ranges],
        highs=[high for _, _, high in ranges],
        checked=list(ranges.values()),
        whole_names=[one.name for one in wanted.checked if not one.partition],
        has_checks=bool(wanted.checked),
        runs=wanted.runs,
        flows=[key.flow for key in wanted.partitions],
        triggers=[key.trigger_id for key in wanted.partitions],
        partitions=[key.partition for key in wanted.partitions],
        after=after,
        up_to=up_to,
        run_timeout=run_timeout,
    )
    facts = GroupFacts(now, dict(ids), {asset_id: writes and Writes(*writes) for asset_id, writes in assets})
    for _, (asset_id, *fields) in sorted({tuple(row[:3]): row for row in partitions}.items()):
        facts.partitions.setdefault(asset_id, []).append(WrittenPartition(*fields))
    for _, (asset_id, *fields, run) in sorted({tuple(row[:4]): row for row in results}.items()):
        facts.results.setdefault(asset_id, []).append(Result._make([*fields, TaskRunRef(*run)]))
    facts.runs = {key: RunSpan(name, closed, _time(until)) for key, name, closed, until in runs}
    facts.unfinished = {GroupKey(*key): execution_id for *key, execution_id in unfinished}
    return facts


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


async def under_way(
    db: Queries, at: Moment, *, set_off_by: datetime, without: Collection[str], run_timeout: timedelta
) -> UnderWay:
    """The work that was set off by a time, less the groups `without`.

    Of the executions and groups for one flow and partition it gives only the oldest and the newest. In a long backlog
    it does not look at each unread event, and takes it that one may be as old as any.
    """
    sql = f"""
        WITH ours AS (
            SELECT id, state, flow, partition, origin FROM assetd.executions WHERE state = 'QUEUED'
            UNION ALL
            SELECT id, state, flow, partition, origin FROM assetd.executions WHERE state = 'RUNNING'
            UNION ALL
            SELECT id, 'HELD', flow, nullif(partition, ''), origin FROM (
                SELECT * FROM assetd.groups WHERE NOT is_stuck
                UNION ALL SELECT * FROM assetd.groups WHERE due <= $time
                UNION ALL SELECT g.* FROM assetd.signals s, LATERAL ({SIGNALLED}) g
            ) moving
            WHERE id <> ALL ($without::text[])
        ), ranked AS (
            SELECT *, lag(id) OVER same IS NULL OR lead(id) OVER same IS NULL AS is_outermost FROM ours
            WHERE origin <= $set_off_by WINDOW same AS (PARTITION BY flow, partition ORDER BY origin)
        ), open AS (
            SELECT * FROM assetd.started_runs WHERE closed IS NULL
            UNION ALL SELECT * FROM assetd.started_runs WHERE closed > $position
        ), unread AS (
            SELECT origin FROM assetd.asset_events WHERE position > $position ORDER BY position LIMIT 2000
        )
        SELECT json_build_array(
            ARRAY(SELECT json_build_array(id, state, flow, partition, origin) FROM ranked WHERE is_outermost),
            ARRAY(
                SELECT json_build_array(
                    o.key, r.closed, r.namespace, r.flow_id, r.task_id, r.partition, r.origin, r.outputs,
                    o.heard + $run_timeout::interval
                )
                FROM open o, LATERAL (
                    SELECT o.* UNION ALL SELECT * FROM assetd.started_runs WHERE root = o.key AND key <> o.key
                ) r
                WHERE o.heard + $run_timeout::interval > $time AND r.origin <= $set_off_by
            ),
            ARRAY(SELECT DISTINCT asset_id FROM assetd.results WHERE until IS NULL AND failed AND name = ''),
            least(
                (SELECT CASE count(*) WHEN 2000 THEN 'epoch' ELSE min(origin) END FROM unread),
                (SELECT min(origin) FROM assetd.deferred_checks WHERE asset_id = ANY (ARRAY({NO_LONGER_CHECKED})))
            )
        )
    """
    ours, outside, failed, unread = await db.value(
        sql, **at._asdict(), set_off_by=set_off_by, without=without, run_timeout=run_timeout
    )
    work = [Work(id, state, flow, key, datetime.fromisoformat(origin)) for id, state, flow, key, origin in ours]
    for key, closed, namespace, flow_id, task_id, partition, origin, outputs, until in outside:
        one = Work(key, "RUNNING", f"{namespace}.{flow_id}", partition, datetime.fromisoformat(origin))
        one = one._replace(job=Job(namespace, flow_id, task_id), outputs=outputs, until=_time(until))
        work.append(one if closed is None else one._replace(state="ENDED"))
    return UnderWay(work, failed, _time(unread))
