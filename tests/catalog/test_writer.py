"""Positions, receipts and the inbox, on a real server."""

import asyncio

import pytest

from assetd.catalog import inbox
from assetd.catalog.writer import Catalog, recording
from assetd.model.actors import Actor
from assetd.model.limits import Limits
from assetd.model.problems import validate
from assetd.model.reports import Report
from support.postgres import Sql, run, together
from support.site import report, table
from support.waiting import wait_for


@pytest.fixture
def connect(site):
    """Each catalog has its own pool, as another process would."""
    return lambda: Catalog(site.connect(), {}, Limits())


async def write(catalog, *outputs, **fields):
    [receipt] = await catalog.report([validate(Report, report(*outputs, **fields))], Actor())
    return receipt


def drain(catalog, **limits):
    catalog.limits = validate(Limits, limits)
    return run(inbox.drain(catalog))


def test_a_large_commit_stores_every_row(site, connect):
    reports = [validate(Report, report(f"out{n}", inputs=[{"id": f"in{n}"}], taskRunId=f"r{n}")) for n in range(450)]
    run(connect().report(reports, Actor()))
    expected = {"assets": 900, "asset_events": 1800, "lineage_events": 450, "links": 900, "receipts": 450}
    assert {name: site.sql.value(f"SELECT count(*) FROM assetd.{name}") for name in expected} == expected
    assert site.sql("SELECT event, lineage FROM assetd.head") == [{"event": 1800, "lineage": 450}]


def test_a_reader_that_follows_positions_misses_nothing_of_concurrent_writers(site, connect):
    reader, seen = site.sql.connection, [0]

    async def writer(catalog, name):
        for number in range(25):
            await write(catalog, table("shared", **{f"{name}-{number}": 1}))

    async def follow():
        query = "SELECT position FROM assetd.asset_events WHERE position > $1 ORDER BY position"
        while seen[-1] < 300:
            seen.extend(row["position"] for row in await reader.fetch(query, seen[-1]))

    run(together(follow(), *(writer(connect(), name) for name in range(6))))

    assert seen == list(range(301))
    assert [event["position"] for event in site.lineage()] == list(range(1, 151))
    assert len(site.asset("shared")["metadata"]) == 150
    times = [row["time"] for row in site.sql("TABLE assetd.asset_events ORDER BY position")]
    assert times == sorted(times)


def test_a_writer_waits_for_a_slow_one_whose_rollback_leaves_no_gap(site, connect):
    slow, quick, observer = connect(), connect(), site.sql.connection
    blocked = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"

    async def race():
        change = recording([validate(Report, report("slow"))], Actor())
        with pytest.raises(LookupError):
            async with slow.db.transaction() as connection:
                async with slow.ledger(connection, [change]) as ledger:
                    change.apply(ledger)
                waiting = asyncio.create_task(write(quick, "quick"))
                while not await observer.fetchval(blocked):
                    assert not waiting.done()
                raise LookupError
        return await waiting

    assert run(race()).position == 1
    assert site.events() == [("CREATED", "quick"), ("USED", "quick")]


def test_a_report_applies_once_from_many_senders_and_after_its_lineage_is_deleted(site, connect):
    receipts = run(together(*(write(connect(), "t", taskRunId="1") for _ in range(4))))
    assert sorted(receipt.duplicate for receipt in receipts) == [False, True, True, True]
    site.sql("DELETE FROM assetd.lineage_events")
    site.send(report("t", taskRunId="1"))
    assert drain(connect())
    assert site.events() == [("CREATED", "t"), ("USED", "t")]


def test_an_open_transaction_that_reported_blocks_nobody_and_counts_only_if_it_commits(site, connect):
    catalog = connect()
    with Sql(site.database) as slow, Sql(site.database) as undone:
        for sql, name in ((slow, "slow"), (undone, "undone")):
            sql("BEGIN")
            sql("SELECT assetd.report($1)", report(name))
        site.send(report("quick"))
        assert drain(catalog)
        run(write(catalog, "direct"))
        undone("ROLLBACK")
        slow("COMMIT")
    assert [drain(catalog), drain(catalog)] == [True, False]
    assert [name for kind, name in site.events() if kind == "CREATED"] == ["quick", "direct", "slow"]


def test_bad_inbox_rows_are_parked_with_their_reasons_and_the_others_applied(site, connect):
    site.send(report("first"), [1], report("a b"), report({"id": "untyped"}), report(table("big", pad="x" * 2000)))
    site.sql("SELECT assetd.report(NULL)")
    site.sql("""SELECT assetd.report(jsonb_set($1, '{outputs,0,metadata,n}', '1e30'))""", report("huge"))
    site.send(report("last"))
    drain(connect(), reportSize=1000)
    causes = ["must be a map", "outputs[0].id", "has no type", "limits.reportSize", "must be a map", "past 64 bits"]
    for row, cause in zip(site.sql("TABLE assetd.parked ORDER BY id"), causes, strict=True):
        assert cause in row["reason"]
    assert [name for kind, name in site.events() if kind == "CREATED"] == ["first", "last"]
    assert site.sql("TABLE assetd.inbox") == []


def test_the_inbox_takes_large_reports_a_few_at_a_time(site, connect):
    site.send(*(report(table(f"t{n}", pad="x" * 600_000)) for n in range(3)))
    catalog = connect()
    drain(catalog)
    assert len(site.lineage()) == 2
    drain(catalog)
    assert len(site.lineage()) == 3


def test_retrying_a_partly_refused_report_writes_just_what_was_refused(site, connect):
    catalog = connect()
    run(write(catalog, "held"))
    site.sql("UPDATE assetd.assets SET lock_owner = 'user:ann', lock_until = now() + '1h', lock_ttl = '1h'")
    site.send(report("held", "free", taskRunId="1"), "nonsense")
    drain(catalog)
    locked, nonsense = site.json("parked", "list")
    assert "locked by user:ann" in locked["reason"]

    site.cli("asset", "unlock", "held")
    site.cli("parked", "drop", nonsense["id"])
    site.cli("parked", "retry", "--all")
    drain(catalog)

    writes = [event for event in site.events() if event[0] != "USED"]
    assert writes == [("CREATED", "held"), ("CREATED", "free"), ("UPDATED", "held")]
    assert site.sql("TABLE assetd.parked") == []


def test_a_daemon_drains_the_inbox_after_losing_its_connections(site):
    site.daemon()
    site.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE datname = current_database() AND application_name = 'assetd'"
    )
    site.send(report("t"))
    assert wait_for(lambda: site.asset("t"))["id"] == "t"
