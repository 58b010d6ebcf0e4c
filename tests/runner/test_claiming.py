"""Which executions a worker claims, and how much it reads to find them. No survey comes unless a test asks for one."""

from collections import Counter
from datetime import timedelta
from uuid import uuid4

import pytest

from assetd.model.events import Cause
from assetd.model.groups import Group, GroupKey
from assetd.runner.backlogs import Backlogs, Slots
from assetd.storage import claims, cursor, executions
from support.claiming import Claimant
from support.postgres import Sql, run, together

FLOWS = """
    INSERT INTO assetd.flows (key, namespace, id, revision, disabled, paused, concurrency_limit, concurrency_behavior)
    SELECT key, 'acme', key, 1, false, $2, $3, $4 FROM unnest($1::text[]) key
"""
EXECUTIONS = """
    INSERT INTO assetd.executions (id, flow, revision, state, due, ended, backfill, parent, depth, origin, chain)
    SELECT gen_random_uuid(), flow, 1, $3, CASE $3 WHEN 'RUNNING' THEN now() + $4::text::interval END,
        CASE $3 WHEN 'SUCCESS' THEN now() END, $5, $6, 0, now(), '[]'
    FROM generate_series(1, $2), unnest($1::text[]) flow RETURNING id
"""
READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid) + pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class
    WHERE relnamespace = 'assetd'::regnamespace
"""


@pytest.fixture(autouse=True)
def _schema(site):
    assert site.db.id
    site.sql("ALTER TABLE assetd.executions SET (autovacuum_enabled = false)")


def flows(site, name, count=None, *, paused=False, limit=None, behavior="QUEUE"):
    keys = [name] if count is None else [f"{name}{n}" for n in range(count)]
    site.sql(FLOWS, keys, paused, limit, limit and behavior)
    return keys


def add(sql, keys, count=1, state="QUEUED", *, wait="0", backfill=False, parent=None):
    return [row["id"] for row in sql(EXECUTIONS, keys, count, state, wait, backfill, parent)]


def by_flow(claimed):
    return Counter(one.flow for one in claimed)


def ids(claimed):
    return [one.id for one in claimed]


def with_reads(site, work):
    """The result of the work, and how many rows and blocks it read."""

    async def counted():
        async with site.db.transaction() as tx:
            before = await tx.value(READ)
            return await work(tx), await tx.value(READ) - before

    return run(counted())


@pytest.mark.parametrize("busy_state", ["QUEUED", "RUNNING"])
@pytest.mark.parametrize("quiet_state", ["QUEUED", "RUNNING"])
def test_a_flow_that_runs_nothing_gets_a_slot_whatever_the_others_hold(site, busy_state, quiet_state):
    worker = Claimant(site, workers=16)
    add(site.sql, flows(site, "first"), 100, busy_state)
    assert by_flow(worker.claim()) == {"first": 14}
    add(site.sql, flows(site, "second"), 100, busy_state)
    assert by_flow(worker.claim()) == {"second": 1}

    add(site.sql, flows(site, "quiet"), 2, quiet_state)

    assert (by_flow(worker.claim()), worker.claim()) == ({"quiet": 1}, [])


@pytest.mark.parametrize(("settings", "most"), [({"workers": 1}, 1), ({"workers": 64}, 64), ({}, 128)])
def test_the_spare_slots_are_bounded_and_the_newest_flow_takes_turns_with_the_oldest(site, settings, most):
    worker = Claimant(site, **settings)
    add(site.sql, flows(site, "many", 300), 3)
    worker.claim()
    assert list(Counter(worker.running.values()).values()) == [1] * most
    oldest = next(iter(worker.backlogs.by_flow))
    add(site.sql, flows(site, "later", 20))
    assert worker.claim() == []
    add(site.sql, flows(site, "quiet"))

    started = []
    for _ in range(2):
        worker.finish(next(iter(worker.running)))
        started += by_flow(worker.claim()).elements()

    assert sorted(started) == [oldest, "quiet"]


def test_free_slots_go_to_the_flow_that_holds_the_fewest_and_last_to_a_backfill(site):
    worker = Claimant(site, workers=9)
    add(site.sql, flows(site, "past"), 20, backfill=True)
    assert by_flow(worker.claim()) == {"past": 4}
    add(site.sql, flows(site, "first"), 20)
    assert by_flow(worker.claim()) == {"first": 4}
    add(site.sql, flows(site, "second"), 20)

    worker.finish(*list(worker.running)[2:6])

    assert by_flow(worker.claim()) == {"second": 3, "first": 1}


def test_an_execution_keeps_its_place_if_it_commits_late_or_is_retried(site):
    worker, flow = Claimant(site, workers=1), flows(site, "flow")

    def next_one():
        worker.finish()
        return ids(worker.claim())

    with Sql(site.database) as slow:
        slow.script("BEGIN")
        late = add(slow, flow)
        first, second, third = add(site.sql, flow, 3)
        assert next_one() + next_one() == [first, second]
        slow.script("COMMIT")
    assert next_one() == late

    site.sql("UPDATE assetd.executions SET state = 'FAILED' WHERE id = $1", first)
    run(executions.retry(site.db, first, revision=1, inputs=None, from_start=True))
    assert next_one() + next_one() + next_one() == [first, third]


def test_an_execution_resumes_when_its_wait_or_its_subflow_ends_or_it_is_killed(site):
    worker, flow = Claimant(site), flows(site, "flow")
    parent, killed = add(site.sql, flow, 2, "RUNNING", wait="1 hour")
    child = add(site.sql, flows(site, "child"), parent=parent)
    assert ids(worker.claim()) == child
    worker.finish()
    assert ids(worker.claim()) == [parent]
    run(executions.kill(site.db, [killed], skip_finally=False))
    assert ids(worker.claim()) == [killed]

    timed = add(site.sql, flow, 1, "RUNNING", wait="0.3 s")
    early = worker.claim()
    site.sql("SELECT pg_sleep_until(due) FROM assetd.executions WHERE id = $1 AND lease IS NULL", *timed)
    assert ids(early + worker.claim()) == timed


def test_a_survey_finds_a_lost_lease_and_a_resumed_flow(site):
    lost, paused = add(site.sql, flows(site, "lost")), add(site.sql, flows(site, "paused", paused=True))
    assert ids(Claimant(site).claim()) == lost
    worker = Claimant(site)
    assert worker.claim() == []
    site.expire_leases()
    site.sql("UPDATE assetd.flows SET paused = false")

    worker.backlogs.survey_next()

    assert ids(worker.claim()) == lost + paused


def test_several_workers_keep_a_flows_limit_and_its_order(site):
    workers = [Claimant(site) for _ in range(3)]
    queued, order = add(site.sql, flows(site, "flow", limit=2), 20), []
    for _ in range(10):
        claimed = run(together(*(worker.claim_in(site.db) for worker in workers)))
        order.append([one.id for some in claimed for one in some])
        for worker in workers:
            worker.finish()
    assert order == [queued[n : n + 2] for n in range(0, 20, 2)]


@pytest.mark.parametrize(("behavior", "state"), [("CANCEL", "CANCELLED"), ("FAIL", "FAILED"), ("QUEUE", "QUEUED")])
def test_a_limit_refuses_an_execution_even_while_no_slot_is_free(site, behavior, state):
    worker, flow = Claimant(site, workers=1), flows(site, "flow", limit=1, behavior=behavior)
    add(site.sql, flow)
    assert len(worker.claim()) == 1
    add(site.sql, flow)
    assert worker.claim() == []
    assert [row["state"] for row in site.executions()] == ["RUNNING", state]


@pytest.mark.parametrize("analysed", ["never", "while tiny", "when full"])
def test_a_claim_reads_nothing_of_the_flows_that_must_wait(site, analysed):
    worker, limited, quiet = Claimant(site, workers=4), flows(site, "limited", limit=1), flows(site, "quiet")
    add(site.sql, limited, 3)
    add(site.sql, quiet)
    if analysed == "while tiny":
        site.sql("ANALYZE")
    worker.claim()
    add(site.sql, quiet)
    add(site.sql, flows(site, "paused", 1000, paused=True), 3)
    add(site.sql, full := flows(site, "full", 1000, limit=1), 1, "RUNNING", wait="1 hour")
    add(site.sql, full)
    if analysed == "when full":
        site.sql("ANALYZE")
    run(worker.backlogs.look(site.db))
    worker.finish()

    claimed, read = with_reads(site, worker.claim_in)

    assert by_flow(claimed) == {"limited": 1, "quiet": 1}
    assert read < 300


@pytest.mark.parametrize("state", ["QUEUED", "RUNNING"])
def test_a_claim_steps_over_the_rows_that_an_open_transaction_keeps(site, state):
    flow = flows(site, "flow")
    with Sql(site.database) as other:
        other.script("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
        add(site.sql, flow, 3000, state)
        site.sql("UPDATE assetd.executions SET state = 'SUCCESS', ended = now(), due = NULL")
        worker, waiting = Claimant(site, workers=1), add(site.sql, flow, 2, state)
        worker.claim()
        worker.finish()
        [second], read_in_backlog = with_reads(site, worker.claim_in)
        worker.finish()
        worker.claim()
        waiting += add(site.sql, flow, 1, state)
        [third], read_when_new = with_reads(site, worker.claim_in)

    assert [second.id, third.id] == waiting[1:]
    assert max(read_in_backlog, read_when_new) < 200


@pytest.mark.parametrize("state", ["SUCCESS", "QUEUED"])
def test_a_command_finds_the_subflow_that_is_awaited_without_reading_the_earlier_ones(site, state):
    [parent] = add(site.sql, flows(site, "parent"), 1, "RUNNING", wait="1 hour")
    add(site.sql, child := flows(site, "child"), 5000, state, parent=parent)
    [awaited], [foreign] = add(site.sql, child, parent=parent), add(site.sql, child)

    needed, read = with_reads(site, lambda tx: claims.needed_for(tx, [parent]))

    assert {parent, awaited, foreign} & set(needed) == {parent, awaited}
    assert read < 1500


def test_a_command_still_needs_the_subflow_of_a_subflow_that_has_ended(site):
    [parent] = add(site.sql, flow := flows(site, "flow"), 1, "RUNNING")
    [child] = add(site.sql, flow, parent=parent)
    needed = run(claims.needed_for(site.db, [parent]))
    [grandchild] = add(site.sql, flow, parent=child)

    for ending, left in ((child, {parent, child, grandchild}), (grandchild, {parent})):
        site.sql("UPDATE assetd.executions SET state = 'SUCCESS', ended = now() WHERE id = $1", ending)
        assert set(needed := run(claims.needed_for(site.db, needed))) == left


def test_a_crowd_of_idle_flows_is_claimed_a_few_at_a_time(site):
    add(site.sql, flows(site, "many", 300))
    backlogs = Claimant(site).backlogs
    run(backlogs.look(site.db))

    assert [share.slots for share in backlogs.share_out(Counter(), Slots(56, 128), at_once=8)] == [1] * 8


def test_slots_that_one_claim_leaves_for_the_next_do_not_go_to_a_backfill(site):
    add(site.sql, flows(site, "live"), 50)
    add(site.sql, flows(site, "old"), 50, backfill=True)
    backlogs = Claimant(site).backlogs
    run(backlogs.look(site.db))

    shares = backlogs.share_out(Counter(old=1), Slots(30, 30), at_once=10)

    assert [(share.flow, share.slots) for share in shares] == [("live", 10)]


def test_a_backfill_that_live_work_awaits_is_claimed_as_live_work(site):
    worker, flow = Claimant(site, workers=2), flows(site, "flow")
    first, _, awaited = add(site.sql, flow, 3, backfill=True)
    site.sql("UPDATE assetd.executions SET partition = id")
    assert ids(worker.claim()) == [first]
    now = site.db.now()
    group = Group(GroupKey("later", "on", ""), now, now, Cause(now, ()), awaits=awaited)

    assert run(cursor.store_plan(site.db, cursor.Plan(0, None, [], [], waiting=[group], ended=[], forced=False)))

    assert ids(worker.claim()) == [awaited]


def test_a_commands_backfill_is_not_held_back_by_ticks_that_it_does_not_run(site):
    flow, backlogs = flows(site, "flow"), Backlogs()
    tick, *wanted = add(site.sql, flow, 3, backfill=True)
    site.sql("UPDATE assetd.executions SET tick = now() WHERE id = $1", tick)
    run(backlogs.look(site.db, wanted))
    shares = backlogs.share_out(Counter(), Slots(8, 8))

    claimed = run(claims.claim(site.db, shares, lease=uuid4(), ttl=timedelta(minutes=1), running=[], only=wanted))

    assert ids(claimed) == wanted
