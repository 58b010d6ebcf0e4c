"""Which connections the pool uses again."""

import anyio
import pytest

from assetd.model.errors import Unavailable
from assetd.storage import pool
from support.postgres import run, together
from support.waiting import wait_for

BACKEND = "SELECT pg_backend_pid()"


def is_alive(site, backend):
    return site.sql.value("SELECT count(*) FROM pg_stat_activity WHERE pid = $1", backend)


def test_many_statements_at_once_share_a_few_connections_and_one_after_another_share_one(site):
    db = site.db
    assert len(set(run(together(*(db.value(BACKEND) for _ in range(100)))))) <= pool.SIZE
    assert len({run(db.value(BACKEND)) for _ in range(5)}) == 1


def test_a_cancelled_statement_gives_its_place_back_and_not_its_connection(site):
    async def cancelled():
        backend = await db.value(BACKEND)
        with anyio.move_on_after(0.01):
            await db.value("SELECT pg_sleep(1)")
        return backend

    db = site.db
    assert len({run(cancelled()) for _ in range(pool.SIZE + 1)}) == pool.SIZE + 1


def test_a_transaction_that_was_broken_off_is_not_handed_to_the_next_statement(site):
    class Interrupt(BaseException):
        pass

    async def break_off():
        with pytest.raises(Interrupt):
            async with db.transaction() as tx:
                await tx.fetch("UPDATE assetd.cursor SET turn = -1")
                raise Interrupt

    db = site.db
    run(break_off())
    assert run(db.value("SELECT turn FROM assetd.cursor")) != -1


def test_connections_end_when_they_are_long_idle_and_when_the_pool_is_closed(site, monkeypatch):
    first = run(site.db.value(BACKEND))
    monkeypatch.setattr(pool, "_LONGEST_IDLE_SECONDS", 0)
    second = run(site.db.value(BACKEND))
    wait_for(lambda: not is_alive(site, first))

    run(site.db.close())
    wait_for(lambda: not is_alive(site, second))
    with pytest.raises(Unavailable):
        run(site.db.value(BACKEND))


def test_a_connection_to_a_server_that_has_become_read_only_is_replaced(site):
    db, write = site.db, "UPDATE assetd.cursor SET turn = 7 RETURNING turn"
    run(db.fetch("SET default_transaction_read_only = on"))
    with pytest.raises(Unavailable):
        run(db.value(write))
    assert run(db.value(write)) == 7
