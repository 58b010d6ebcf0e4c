"""Opening a database, and the rights of a role that reports."""

import asyncpg
import pytest

from assetd.model.errors import AssetdError, BadInput, Unavailable
from assetd.storage import triggers
from assetd.storage.database import Database
from support.postgres import run, together
from support.site import report
from support.waiting import free_port


def test_a_role_needs_the_two_documented_grants_to_report_and_then_reads_nothing(site):
    role = f"writer_{free_port()}"
    site.sql.script(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA assetd TO {role}; SET ROLE {role}")
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        site.send(report("t"))
    site.sql.script(f"RESET ROLE; GRANT EXECUTE ON FUNCTION assetd.report TO {role}; SET ROLE {role}")
    site.send(report("t"))
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        site.sql("TABLE assetd.inbox")


def test_many_first_connections_at_once_make_one_schema(postgres):
    url = postgres.url(postgres.create())
    databases = [Database(url, "main") for _ in range(5)]
    run(together(*(db.open() for db in databases)))
    run(together(*(db.close() for db in databases)))
    assert len({db.id for db in databases}) == 1


def test_a_newer_schema_and_another_tenant_are_refused(site):
    with pytest.raises(BadInput, match="holds 'main', not 'other'"):
        site.connect(tenant="other")
    site.sql("INSERT INTO assetd.migrations VALUES (999)")
    with pytest.raises(AssetdError, match=r"schema 999.*Upgrade assetd"):
        site.connect()


def test_a_database_that_cannot_be_used_is_explained(postgres, site):
    for url, cause in (
        (postgres.url("absent"), '"absent" does not exist'),
        ("postgresql://127.0.0.1:port/x", "not a valid URL"),
        (f"postgresql://127.0.0.1:{free_port()}/x", "unavailable"),
    ):
        with pytest.raises(AssetdError, match=cause):
            site.connect(url)


def test_a_statement_that_fails_in_a_replaced_database_is_an_outage_and_no_crash(site):
    """A new database lacks the later columns for a moment, while it is being migrated."""
    db = site.db
    site.sql("ALTER TABLE assetd.triggers DROP COLUMN suspended")
    with pytest.raises(asyncpg.UndefinedColumnError):
        run(triggers.due_soon(db, None))

    site.sql("DELETE FROM assetd.identity")
    with pytest.raises(Unavailable):
        run(triggers.due_soon(db, None))
