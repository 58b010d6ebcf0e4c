"""A daemon with room claims a trigger's executions in the statement that creates them."""

import asyncio
import signal
from collections import Counter
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import anyio
import pytest

from assetd.model.executions import NewExecution
from assetd.runner.backlogs import Backlogs, Slots
from assetd.storage import cursor
from assetd.storage.claims import Backlog
from assetd.storage.flows import set_paused
from support.postgres import Sql, run
from support.site import on_events, report, shell
from support.waiting import wait_for

FLOW = """
    INSERT INTO assetd.flows (key, namespace, id, revision, disabled, paused, concurrency_limit)
    VALUES ($1, 'acme', $1, 1, false, $2, $3)
"""
HISTORY = """
    INSERT INTO assetd.executions (id, flow, revision, state, depth, origin, chain)
    SELECT gen_random_uuid(), $1, 1, $2, 0, now(), '[]' FROM generate_series(1, $3)
"""
READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid) + pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class
    WHERE relnamespace = 'assetd'::regnamespace
"""


def store(db, *flows, turn=0):
    executions = [NewExecution(flow, 1, datetime.now(UTC), trigger={"n": n}) for n, flow in enumerate(flows)]
    plan = cursor.Plan(turn, None, executions, fired=[], waiting=[], ended=[], forced=False)
    return cursor.store_and_claim(db, plan, uuid4(), timedelta(minutes=1))


def test_a_plan_is_stored_and_claimed_once_and_in_order(site):
    db = site.db
    for flow in "ab":
        site.sql(FLOW, flow, False, None)

    claimed = run(store(db, "b", "a", "b"))

    assert run(store(db, "a")) is None
    assert [(one.flow, one.trigger["n"]) for one in claimed] == [("b", 0), ("a", 1), ("b", 2)]
    stored = [(row["id"], row["state"], row["lease"]) for row in site.executions()]
    assert stored == [(one.id, "RUNNING", one.lease) for one in claimed]


@pytest.mark.parametrize(("paused", "limit", "queued"), [(True, None, 0), (False, 5, 0), (False, None, 1)])
def test_a_pause_a_limit_or_an_older_execution_leaves_the_plan_to_the_queue(site, paused, limit, queued):
    db = site.db
    site.sql(FLOW, "free", False, None)
    site.sql(FLOW, "held", paused, limit)
    site.sql(HISTORY, "held", "QUEUED", queued)

    assert run(store(db, "free", "held")) == []
    assert [(row["state"], row["lease"]) for row in site.executions()] == [("QUEUED", None)] * (2 + queued)


def test_a_plan_that_waits_for_the_cursor_starts_nothing_once_a_pause_is_acknowledged(site):
    async def pause():
        await set_paused(db, "a", True)
        return await db.value("SELECT count(*) FROM assetd.executions")

    async def until_blocked(*tasks):
        waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        while len(await db.fetch(waiting)) < sum(not task.done() for task in tasks):
            await anyio.sleep(0.01)

    async def race():
        async with db.transaction() as tx:
            await cursor.lock(tx)
            storing = asyncio.create_task(store(db, "a"))
            await until_blocked(storing)
            pausing = asyncio.create_task(pause())
            await until_blocked(storing, pausing)
        return await storing, await pausing

    db = site.db
    site.sql(FLOW, "a", False, None)

    claimed, started_before_the_pause = run(race())

    assert len(claimed or ()) == started_before_the_pause


@pytest.mark.parametrize("analysed", [False, True])
def test_another_flows_backlog_is_not_read_and_holds_nothing_back(site, analysed):
    async def reads():
        async with db.transaction() as tx:
            before = await tx.value(READ)
            assert await store(tx, "quiet")
            return await tx.value(READ) - before

    db = site.db
    site.sql(FLOW, "quiet", False, None)
    site.sql(HISTORY, "busy", "QUEUED", 5000)
    if analysed:
        site.sql("ANALYZE")

    assert run(reads()) < 100


@pytest.mark.parametrize(
    ("new", "running", "waiting", "expected"),
    [
        ({"a": 15}, {}, "", True),
        ({"a": 1}, {"a": 15}, "", False),
        ({"a": 2}, {"b": 15}, "", False),
        ({"a": 1}, {"b": 15, "c": 1}, "b", True),
        ({"a": 1}, {"a": 1}, "b", False),
        ({"a": 1}, {}, "a", False),
        ({"a": 1}, dict.fromkeys(range(31), 1), "", True),
        ({"a": 1}, dict.fromkeys(range(31), 1), "b", False),
    ],
)
def test_only_a_slot_that_is_owed_to_no_older_execution_is_room(new, running, waiting, expected):
    backlogs = Backlogs()
    backlogs.by_flow = {flow: Backlog(flow, seq=1) for flow in waiting}
    assert backlogs.has_room(Counter(new), Counter(running), Slots(shared=15, total=32)) is expected


def test_a_daemon_starts_at_once_only_as_many_as_it_has_workers_for(site):
    site.configure(workers=2)
    flow = site.flow("slow", shell("s", "sleep 600"), triggers=[on_events()])
    site.daemon()
    for count in (1, 2, 3):
        site.send(report("t"))
        wait_for(lambda count=count: len(site.executions(flow)) == count)

    assert [row["started"] == row["created"] for row in site.executions(flow)] == [True, True, False]
    assert site.executions(flow)[-1]["state"] == "QUEUED"


def test_what_is_claimed_during_a_stop_is_handed_back(site):
    flow = site.flow("slow", shell("s", "sleep 600"), triggers=[on_events()])
    daemon = site.daemon()
    with Sql(site.database) as other:
        other.script("BEGIN; SELECT FROM assetd.cursor FOR UPDATE")
        site.send(report("t"))
        waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        wait_for(lambda: site.sql(waiting))
        daemon.signal(signal.SIGTERM)
        daemon.wait_for("daemon.stopping")
        other.script("COMMIT")

    assert daemon.wait() == 0
    assert [(row["state"], row["lease"]) for row in site.executions(flow)] == [("RUNNING", None)]
