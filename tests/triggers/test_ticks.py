"""The clock loop: no tick waits for a slow one, and many Schedules cost few statements."""

import anyio

from assetd.storage import triggers
from assetd.triggers import freshness, ticks
from assetd.triggers.freshness import FreshnessTrigger
from assetd.triggers.ticks import Ticker
from support.postgres import Sql, run
from support.site import FAR_CRON, table, task
from support.triggers import age, load_triggers, tick, write

DUE = "UPDATE assetd.triggers SET due = date_trunc('second', now()) WHERE id LIKE 'clock%'"


def schedule(id, **more):
    return task(id, "core.trigger.Schedule", cron=FAR_CRON, **more)


def fresh(id, **more):
    return task(id, "kestra.ee.assets.FreshnessTrigger", maxStaleness="PT1H", **more)


def started(site):
    return sorted(row["trigger_id"] for row in site.executions())


def test_ticks_that_never_end_keep_no_other_waiting_and_are_not_begun_again(site, monkeypatch):
    begun, whole_tick = [], FreshnessTrigger.tick

    async def hanging(self, db, clock):
        begun.append(self.id)
        return await (anyio.sleep_forever() if self.id.startswith("a") else whole_tick(self, db, clock))

    monkeypatch.setattr(FreshnessTrigger, "tick", hanging)
    monkeypatch.setattr(ticks, "_TURN_SECONDS", 0.01)
    write(site, "orders")
    slow = [f"a{n:03}" for n in range(120)]
    load_triggers(site, *map(fresh, [*slow, "quick"]), schedule("clock"), schedule("clock_if", when="{{ true }}"))
    age(site, hours=2)
    site.sql(DUE)

    async def fire():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(site.db.wakeups.repeat, "ticks", Ticker(site.runtime, tasks).step)
            while await site.db.value("SELECT count(*) FROM assetd.executions") < 3 or len(begun) <= len(slow):
                await anyio.sleep(0.02)
            tasks.cancel_scope.cancel()

    run(fire())
    assert started(site) == ["clock", "clock_if", "quick"]
    assert sorted(begun) == [*slow, "quick"]


def test_schedules_that_are_due_together_share_a_commit_and_leave_out_one_that_is_taken(site):
    load_triggers(site, *(schedule(f"clock{n:02}") for n in range(50)))
    site.sql(DUE)
    with Sql(site.database) as other:
        other.script("BEGIN; SELECT FROM assetd.triggers WHERE id = 'clock07' FOR UPDATE")
        tick(site)
        assert len(started(site)) == 49
        assert site.sql.value("SELECT count(DISTINCT xmin::text) FROM assetd.executions") == 1
        other.script("ROLLBACK")
    tick(site)
    assert started(site) == [f"clock{n:02}" for n in range(50)]


def test_a_tick_is_not_stored_twice_nor_for_a_flow_that_was_edited_meanwhile(site):
    load_triggers(site, schedule("clock"))
    site.sql(DUE)
    [stored] = run(triggers.due_soon(site.db, None))
    for revision, is_stored in ((stored.revision - 1, False), (stored.revision, True), (stored.revision, False)):
        decided = triggers.NewTick(stored._replace(revision=revision), None, None, None, waits_for_it=False)
        assert run(triggers.store_ticks(site.db, [decided])) == [is_stored]


def test_stale_assets_past_the_end_of_the_list_are_counted(site, monkeypatch):
    monkeypatch.setattr(freshness, "_MOST_LISTED_BYTES", 1)
    write(site, *(table(f"t{n}", size=n % 2 or 0.5) for n in range(7)))
    by_size = {"whole": 1, "fraction": 0.5}
    asked = (fresh(id, metadataQuery=[{"field": "size", "value": size}]) for id, size in by_size.items())
    load_triggers(site, fresh("all"), *asked)
    age(site, hours=2)
    tick(site)

    given = {row["trigger_id"]: row["trigger"] for row in site.executions()}
    assert {id: (len(one["assets"]), one["staleCount"]) for id, one in given.items()} == {
        "all": (1, 7),
        "whole": (1, 3),
        "fraction": (1, 4),
    }
    assert site.sql.value("SELECT memo -> 'stale' FROM assetd.triggers WHERE id = 'whole'") == ["t1", "t3", "t5"]
