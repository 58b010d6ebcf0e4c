"""The database fails in the middle of a COPY, on the event loop that the daemon uses."""

import asyncio

import pytest
import uvloop

from assetd.catalog.writer import Catalog
from assetd.model.actors import Actor
from assetd.model.errors import Unavailable
from assetd.model.limits import Limits
from assetd.model.problems import validate
from assetd.model.reports import Report
from assetd.storage import queries
from assetd.storage.database import Database
from support.postgres import Sql
from support.site import report, table
from support.waiting import wait_for

_COPYING = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'COPY%'"


@pytest.mark.parametrize("fault", ["ended", "silent"])
def test_a_batch_whose_server_stops_reading_is_unavailable_and_holds_up_no_later_report(site, monkeypatch, fault):
    more_than_a_socket_holds = [validate(Report, report(table(f"t{n}", pad="x" * 40_000))) for n in range(150)]
    tenant = site.db.tenant

    async def send(blocker):
        catalog = Catalog(Database(site.database, tenant), {}, Limits())
        await catalog.db.open()
        try:
            with monkeypatch.context() as patch:
                if fault == "silent":
                    patch.setattr(queries, "STATEMENT_SECONDS", 1)
                batch = asyncio.create_task(catalog.report(more_than_a_socket_holds, Actor()))
                backend = await asyncio.to_thread(wait_for, lambda: site.sql.value(_COPYING))
                if fault == "ended":
                    site.sql("SELECT pg_terminate_backend($1)", backend)
                with pytest.raises(Unavailable):
                    await asyncio.wait_for(batch, 20)
            blocker.script("ROLLBACK")
            await catalog.give_way()
            return await catalog.report([validate(Report, report("later"))], Actor())
        finally:
            await catalog.db.close()

    with Sql(site.database) as blocker:
        blocker.script("BEGIN; LOCK assetd.asset_events")
        [receipt] = uvloop.run(send(blocker))

    assert receipt.position == 1
    assert site.events() == [("CREATED", "later"), ("USED", "later")]


def test_a_stop_that_closes_the_pool_between_two_pieces_is_an_outage_and_no_crash(site):
    async def send(db):
        async def pieces():
            yield b"a\n"
            await db.close()
            yield b"b\n"

        await db.open()
        async with db.transaction() as tx:
            await tx.copy("unindexed", ["asset_id"], pieces())

    with pytest.raises(Unavailable):
        uvloop.run(send(Database(site.database, site.db.tenant)))
