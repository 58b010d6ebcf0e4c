"""The SQLite tasks: where their database is, and SQLite's own quoting, statements and transactions."""

import sqlite3
from contextlib import closing

import pytest

from assetd.tasks.sql_text import statements
from support.site import stored, task
from support.waiting import wait_for

FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


@pytest.fixture(scope="module")
def site(module_site):
    module_site.configure(limits={"taskOutputSize": "64KiB"})
    with module_site.serving():
        yield module_site


def query(id, sql, **properties):
    return task(id, "jdbc.sqlite.Query", sql=sql, **properties)


def queries(id, sql, **properties):
    return task(id, "jdbc.sqlite.Queries", sql=sql, **properties)


def read(file, sql):
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(sql).fetchall()


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT 1 AS [a;'], 2 AS `b;``'`",
        r"SELECT e'\'",
        "SELECT 1 AS $a$",
        "CREATE TEMP TRIGGER t AFTER INSERT ON a BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; DELETE FROM b; END",
        "create trigger t before delete on a begin select raise(abort, '; END;'); end",
        "DROP TRIGGER t",
    ],
)
def test_a_statement_ends_where_sqlite_ends_it(statement):
    assert statements(f"{statement}; /* /* */ SELECT 2 -- \r; no", {}, sqlite=True) == [statement, "SELECT 2"]


def test_values_and_parameters_arrive_and_each_fetch_type_gives_its_form(site):
    select = "SELECT :text AS text, :n + 1 AS n, :none AS none, x'00ff' AS blob, 9e999 AS huge"
    select += ", '{{ inputs.x }}' AS [{{ inputs.x }}]"
    properties = {"parameters": {"text": "it's \\", "n": -3, "none": None}}
    done = site.play(
        query("one", select, fetchType="FETCH_ONE", **properties),
        queries(
            "all", "CREATE TABLE t (n); INSERT INTO t VALUES (1), (2) RETURNING n; SELECT 1 WHERE 0", fetchType="FETCH"
        ),
        query("file", FOREVER.format("i") + " LIMIT 2500", fetchType="STORE"),
        inputs=[{"id": "x", "type": "STRING"}],
        given={"x": "a'; --"},
    )

    assert done.state == "SUCCESS", done
    row = {"text": "it's \\", "n": -2, "none": None, "blob": "AP8=", "huge": "inf", "a'; --": "a'; --"}
    assert done.outputs["one"] == {"row": row, "size": 1}
    assert done.outputs["all"]["outputs"] == [{"rows": [{"n": 1}, {"n": 2}], "size": 2}, {"rows": [], "size": 0}]
    assert len(stored(done.outputs["file"]["uri"]).read_text().splitlines()) == done.outputs["file"]["size"] == 2500


def test_a_database_is_handed_on_as_a_copy_and_the_stored_file_never_changes(site):
    first, url = "{{ outputs.make.databaseUri }}", "jdbc:sqlite:shop.db"
    make = """
        PRAGMA journal_mode = WAL; CREATE TABLE [t] (n INTEGER, twice); CREATE TABLE temp.scratch (n);
        CREATE TRIGGER fill AFTER INSERT ON t BEGIN UPDATE t SET twice = 2 * n; END; INSERT INTO t (n) VALUES (1)
    """
    done = site.play(
        queries("make", make, url=url, outputDbFile=True, assets={"enableAuto": True}),
        query("add", "INSERT INTO t (n) VALUES (2)", sqliteFile=first, outputDbFile=True),
        query("drop", "DROP TABLE t", url=url, sqliteFile=first),
        queries("attach", f"ATTACH '{first}' AS old; DROP TABLE old.t", allowFailure=True),
        query("empty", "SELECT 1", outputDbFile=True),
    )

    files = {id: stored(done.outputs[id]["databaseUri"]) for id in ("make", "add", "empty")}
    assert (files["make"].name, read(files["make"], "SELECT * FROM t")) == ("shop.db", [(1, 2)])
    assert read(files["add"], "SELECT * FROM t") == [(1, 2), (2, 4)]
    assert (done.states["drop"], done.outputs["drop"]) == ("SUCCESS", {})
    assert "use inputFiles" in done.errors["attach"]
    assert files["empty"].exists() and not (site.home / "state/shop.db").exists()
    assert site.asset("shop.t")["metadata"] == {"system": "sqlite", "database": "shop", "name": "t"}
    assert not site.asset("shop.scratch")


def test_a_relative_file_lasts_in_the_state_directory_and_a_failed_script_leaves_it_as_it_was(site):
    url = {"url": "jdbc:sqlite:kept.db", "allowFailure": True}
    tables = "CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (a REFERENCES a DEFERRABLE INITIALLY DEFERRED)"
    keys = "PRAGMA foreign_keys = ON"
    done = site.play(
        queries("make", tables, **url),
        queries("half", "INSERT INTO a VALUES (1); SELECT nothing_of_the_kind FROM a", **url),
        queries("open", "BEGIN; INSERT INTO a VALUES (2)", **url),
        queries("orphan", f"{keys}; INSERT INTO b VALUES (3)", **url),
        queries(
            "first",
            f"{keys}; INSERT INTO b VALUES {'(4), ' * 2000}(4) RETURNING a",
            fetchType="FETCH_ONE",
            transaction=False,
            **url,
        ),
        queries("late", f"INSERT INTO a VALUES (5); {keys}", **url),
        queries("loose", "INSERT INTO a VALUES (6); INSERT INTO a VALUES (6)", transaction=False, **url),
        query("fresh", "SELECT * FROM a", outputDbFile=True, **url),
    )

    assert read(site.home / "state/kept.db", "SELECT * FROM a UNION ALL SELECT * FROM b") == [(6,)]
    assert "no such column" in done.errors["half"] and "Add COMMIT" in done.errors["open"]
    assert done.errors["orphan"] == done.errors["first"] == "sqlite: FOREIGN KEY constraint failed"
    assert "no effect in a transaction" in done.errors["late"]
    assert "With outputDbFile the task starts from an empty database, and not from kept.db." in done.log


def test_a_task_waits_for_another_programs_write(site, tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "busy.db", isolation_level=None)) as other:
        other.executescript("CREATE TABLE t (n); BEGIN IMMEDIATE; INSERT INTO t VALUES (1)")
        add = queries("add", "SELECT * FROM t; INSERT INTO t SELECT n + 1 FROM t", url=f"jdbc:sqlite:{file}")
        done = site.play(add | {"timeout": "PT2S"})
        assert done.errors["add"] == "timed out after 2 s"
        execution = site.start(site.load(add))
        wait_for(lambda: site.executions()[-1]["state"] == "RUNNING")
        other.execute("COMMIT")

    assert site.end(execution).state == "SUCCESS"
    assert read(file, "SELECT * FROM t") == [(1,), (2,)]


def test_what_cannot_be_done_fails_with_its_cause(site, tmp_path):
    read(tmp_path / "other.db", "CREATE TABLE t (n)")
    cases = {
        "is not a file that a task made": {"sqliteFile": (tmp_path / "other.db").as_uri()},
        "takes no parameters, such as 'foreign_keys=on'": {"url": "jdbc:sqlite:a.db?foreign_keys=on"},
        "use `sqliteFile`": {"url": "jdbc:sqlite:file:///a.db"},
        "must begin with jdbc:sqlite:": {"url": "jdbc:duckdb:"},
        "nowhere/a.db": {"url": "jdbc:sqlite:nowhere/a.db"},
        "file is not a database": {"url": "jdbc:sqlite:a.db", "inputFiles": {"a.db": "text " * 99}, "sql": "VACUUM"},
        "Use Queries": {"sql": "SELECT 1; SELECT 2"},
        "Use fetchType: STORE": {"sql": FOREVER.format("i"), "fetchType": "FETCH"},
        "timed out": {"sql": FOREVER.format("count(*)"), "timeout": "PT1S"},
        "integer overflow": {"sql": FOREVER.format("abs(-9223372036854775807 - (i = 5000))")},
    }
    done = site.play(*(query(f"t{n}", "SELECT 1", allowFailure=True) | one for n, one in enumerate(cases.values())))

    assert [
        (cause, error) for cause, error in zip(cases, done.errors.values(), strict=True) if cause not in str(error)
    ] == []
