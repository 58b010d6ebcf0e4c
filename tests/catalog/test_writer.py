"""Positions, receipts and the inbox, on a real server."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest

from assetd.catalog import inbox
from assetd.catalog.writer import Catalog, recording
from assetd.model.actors import Actor
from assetd.model.events import Cause
from assetd.model.limits import Limits
from assetd.model.problems import validate
from assetd.model.reports import Report, parse_report
from assetd.storage import assets
from support.postgres import Sql, run, together
from support.site import OPERATOR, report, table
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


def test_a_lone_report_takes_two_statements_and_no_transaction(connect):
    catalog, statements = connect(), []
    fetch = catalog.db._fetch
    catalog.db._fetch = lambda sql, values: statements.append(sql) or fetch(sql, values)
    catalog.db.transaction = None
    assert run(write(catalog, "t", inputs=[{"id": "source"}], taskRunId="1")).position == 1
    assert len([sql for sql in statements if "pg_notify" not in sql]) == 2


@pytest.mark.parametrize("more", [{}, {"partition": "2026-01-01"}])
@pytest.mark.parametrize("clock", ["0", "1 day"])
def test_a_lone_report_that_is_overtaken_by_a_change_with_no_event_is_judged_again(
    site, connect, monkeypatch, more, clock
):
    catalog, other, load = connect(), connect(), assets.load
    run(write(catalog, "held"))
    site.sql(f"UPDATE assetd.head SET time = time + '{clock}'")  # As if the server's clock had been set back.

    async def overtaken(*arguments):
        monkeypatch.setattr(assets, "load", load)
        loaded = await load(*arguments)
        await other.change(["held"], lambda ledger: ledger.lock("held", timedelta(hours=1), OPERATOR))
        return loaded

    monkeypatch.setattr(assets, "load", overtaken)
    receipt = run(write(catalog, table("held", rows=1) | more, taskRunId="1"))

    assert (receipt.duplicate, list(receipt.refused)) == (False, ["held"])
    assert site.events() == [("CREATED", "held"), ("USED", "held"), ("USED", "held")]
    assert site.asset("held")["metadata"] == {}
    assert site.sql("TABLE assetd.partitions") == []


def test_a_lone_report_whose_daemon_froze_after_loading_is_not_dated_back(site, connect, monkeypatch):
    catalog, load = connect(), assets.load
    site.sql("UPDATE assetd.head SET time = now() - interval '1 day'")

    async def an_hour_ago(*arguments):
        monkeypatch.setattr(assets, "load", load)
        loaded = await load(*arguments)
        return loaded._replace(head=loaded.head._replace(now=loaded.head.now - timedelta(hours=1)))

    monkeypatch.setattr(assets, "load", an_hour_ago)
    woke = site.sql.value("SELECT now()")
    assert run(write(catalog, "t")).position == 1
    assert site.sql.value("SELECT min(time) FROM assetd.asset_events") >= woke


def test_writers_that_race_all_succeed_where_transactions_are_serializable_by_default(site, connect):
    site.sql(f"ALTER DATABASE {site.database.rpartition('/')[2]} SET default_transaction_isolation = serializable")

    async def writer(catalog):
        return [(await write(catalog, "shared")).position for _ in range(25)]

    positions = run(together(*(writer(connect()) for _ in range(4))))
    assert sorted(one for some in positions for one in some) == list(range(1, 101))


def test_a_batch_stores_the_same_rows_as_its_reports_do_one_by_one(site, connect):
    odd = 'a\tb\nc\r\\N \\. "é\u2028'
    checks = [{"asset": "t", "name": "filled", "passed": False, "message": odd}]
    reports = [
        report(table("t", **{odd: odd, "same": 1}), inputs=[{"id": "in"}], flowId=odd, taskId="\\N", taskRunId=odd),
        report(table("t", **{odd: 2, "same": 1}) | {"partition": "2026-01-01"}, checks=checks),
        report("t", state="FAILED", errorMessage=odd),
        *(report(f"t{n}") for n in range(120)),
    ]
    parsed = [parse_report(one, 0, Limits()) for one in reports]
    actor = Actor(cause=Cause(datetime(2020, 1, 1, 0, 0, 0, 5, UTC), ("acme.flow/on",)), quiet=True)
    catalog = connect()

    def stored(parts):
        for part in parts:
            run(catalog.report(part, actor))
        rows = [site.sql(f"TABLE assetd.{log} ORDER BY position") for log in ("asset_events", "lineage_events")]
        site.sql.script("""
            TRUNCATE assetd.assets, assetd.asset_events, assetd.lineage_events, assetd.receipts, assetd.results;
            UPDATE assetd.head SET event = 0, lineage = 0
        """)
        return [re.sub(r"20\d\d-[\d-]+T[\d:.]+Z", "", repr(row | {"time": None})) for log in rows for row in log]

    assert stored([parsed]) == stored([one] for one in parsed)


def test_a_batch_that_outgrows_its_room_while_its_events_are_stored_leaves_no_gap_and_no_double(site):
    catalog = Catalog(site.connect(), {}, Limits().model_copy(update={"change_size": 200_000}))
    reports = [validate(Report, report(table(f"t{n}", pad="x" * 300))) for n in range(400)]
    assert [receipt.position for receipt in run(catalog.report(reports, Actor()))] == list(range(1, 401))
    assert site.sql("SELECT count(*), max(position) FROM assetd.asset_events") == [{"count": 800, "max": 800}]
    assert site.sql.value("SELECT count(DISTINCT time) FROM assetd.asset_events") > 1


def test_storing_a_link_does_not_read_its_whole_bundle_with_a_plan_that_was_made_while_there_were_none(connect):
    catalog = connect()
    run(write(catalog))
    change = recording([validate(Report, report(inputs=[{"id": f"in{n}"} for n in range(600)]))], Actor())
    sql = (
        "SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index WHERE indrelid = $table::text::regclass"
    )

    async def links_read():
        async with catalog.db.transaction() as tx:
            async with catalog.ledger(tx, [change]) as ledger:
                change.apply(ledger)
            return await tx.value(sql, table="assetd.links")

    assert run(links_read()) < 2000
