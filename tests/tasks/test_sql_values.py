"""How the SQL tasks find their statements, and the form in which they give values."""

import pytest

from assetd.tasks.sql_text import statements
from support.site import task

AS_THE_SERVER_PRINTS_THEM = [
    "interval '1 year 2 months 3 days 04:05:06.7'",
    "interval '0'",
    "interval '-13 months 1 day -100 hours'",
    "interval '-1 day 0.000001 seconds'",
    "interval '1 month 10 seconds'",
    "int4range(1, 5, '[]')",
    "'empty'::numrange",
    "tstzrange('2026-03-01 10:00Z', NULL)",
    "datemultirange(daterange('2026-03-01', '2026-03-08'))",
    "B'101'",
    "path '[(0,0),(1,1)]'",
    "(1, 'a b')::pair",
    "date 'infinity'",
    "timestamp '-infinity'",
    "timestamptz 'infinity'",
]
AS_JSON = {
    "ARRAY[int4range(1, 2), NULL]": ["[1,2)", None],
    "ARRAY[interval '1 month']": ["1 mon"],
    "ARRAY[(1, 'a')::pair]": ["(1,a)"],
    "(1, interval '1 day')": [1, "1 day"],
    "point(1, 2)": [1, 2],
    "date '9999-12-31'": "9999-12-31",
    "timestamp '1999-03-01 10:00:00.000001'": "1999-03-01T10:00:00.000001",
    "timestamptz '2026-03-01 10:00+01'": "2026-03-01T09:00:00+00:00",
}


@pytest.fixture(scope="module")
def site(module_site):
    with module_site.serving():
        yield module_site


@pytest.fixture
def results_of(site, postgres):
    """Runs a script on a new database, and gives the values of the first row of each result."""
    name = postgres.create()

    def play(sql):
        url = f"jdbc:postgresql://postgres@127.0.0.1:{postgres.port}/{name}"
        done = site.play(task("sql", "jdbc.postgresql.Queries", url=url, sql=sql, fetchType="FETCH_ONE"))
        assert done.state == "SUCCESS", done
        return [result["row"] for result in done.outputs["sql"]["outputs"]]

    yield play
    postgres.drop(name)


def test_intervals_ranges_and_their_like_come_as_postgresql_prints_them(results_of):
    selects = [f"SELECT {value} AS value, ({value})::text AS text" for value in AS_THE_SERVER_PRINTS_THEM]
    selects += [f"SELECT {value} AS value" for value in AS_JSON]

    rows = results_of(";".join(["CREATE TYPE pair AS (n int, word text)", *selects]))

    printed = [row["text"] for row in rows if "text" in row]
    assert [row["value"] for row in rows] == [*printed, *AS_JSON.values()]
    assert printed[0] == "1 year 2 mons 3 days 04:05:06.7"


def test_a_row_with_no_type_is_not_misread_beside_or_after_a_range(results_of):
    script = """
        CREATE TABLE c AS SELECT 200 AS n;
        SELECT ROW(int4range(1, 300), 1) AS one, ARRAY[ROW(int4range(1, 300))] AS many, int4range(1, 2) AS range;
        SELECT c FROM c; SELECT ROW(n, 1) AS later FROM c
    """
    assert results_of(script) == [
        {"one": '("[1,300)",1)', "many": '{"(\\"[1,300)\\")"}', "range": "[1,2)"},
        {"c": "(200)"},
        {"later": [200, 1]},
    ]


def test_a_select_of_duckdb_runs_once_and_only_its_types_are_taken_for_intervals(site):
    sql = """
        CREATE SEQUENCE s; SELECT nextval('s') AS n, INTERVAL 1 DAY AS i -- One day
        ; SELECT {'an INTERVAL b': 5} AS named, 'an INTERVAL b'::ENUM('an INTERVAL b') AS chosen;
        SELECT 1 AS same, 2 AS same, nextval('s') AS n; SHOW TABLES; PRAGMA database_list;
        PIVOT (SELECT 'a' AS key, 1 AS n) ON key USING sum(n)
    """
    done = site.play(task("sql", "jdbc.duckdb.Queries", sql=sql, fetchType="FETCH_ONE"))
    assert done.state == "SUCCESS", done
    *rows, databases, pivot = [result["row"] for result in done.outputs["sql"]["outputs"]]
    assert rows == [
        {"n": 1, "i": "1 day"},
        {"named": {"an INTERVAL b": 5}, "chosen": "an INTERVAL b"},
        {"same": 2, "n": 2},
        None,
    ]
    assert (databases["name"], pivot) == ("memory", {"a": 1})


def test_an_interval_comes_as_duckdb_prints_it(site):
    sql = """
        CREATE TABLE t (i INTERVAL); INSERT INTO t VALUES ('14 months'); FROM t;
        SELECT 1 AS n, {'interval': [i]} AS nested FROM t; WITH c AS (SELECT count(*) AS Count FROM t) FROM c
    """
    done = site.play(task("sql", "jdbc.duckdb.Queries", sql=sql, fetchType="FETCH_ONE"))
    assert done.state == "SUCCESS", done
    assert [result["row"] for result in done.outputs["sql"]["outputs"]] == [
        {"i": "1 year 2 months"},
        {"n": 1, "nested": {"interval": ["1 year 2 months"]}},
        {"Count": 1},
    ]


def test_a_function_with_an_atomic_body_is_created_and_called(results_of):
    script = """
        CREATE TABLE calls (n int);
        CREATE FUNCTION sign_of(n int) RETURNS text LANGUAGE sql BEGIN ATOMIC
            INSERT INTO calls VALUES (n);
            SELECT CASE WHEN n < 0 THEN 'minus' ELSE 'plus' END;
        END;
        SELECT sign_of(-1)
    """
    assert results_of(script) == [{"sign_of": "minus"}]


@pytest.mark.parametrize("engine", ["postgresql", "duckdb"])
def test_changes_in_a_transaction_that_is_never_committed_fail_the_task(site, postgres, engine):
    url = f"jdbc:{engine}:" + (f"//postgres@127.0.0.1:{postgres.port}/postgres" if engine == "postgresql" else "")
    scripts = {
        "reads": "BEGIN; SET TimeZone = 'UTC'; SELECT 1",
        "commits": "BEGIN; CREATE TEMP TABLE a (n int); COMMIT; CREATE TEMP TABLE b (n int)",
        "forgets": "BEGIN; CREATE TEMP TABLE a (n int); SELECT 1",
    }
    done = site.play(*(task(id, f"jdbc.{engine}.Queries", url=url, sql=sql) for id, sql in scripts.items()))
    assert done.states == {"reads": "SUCCESS", "commits": "SUCCESS", "forgets": "FAILED"}
    assert "Add COMMIT" in done.error


@pytest.mark.parametrize(
    "parts",
    [
        ["create or replace procedure p() begin\natomic select 1 as end; select 'end;'; end", "SELECT 2"],
        ["CREATE FUNCTION f() RETURNS void BEGIN ATOMIC END", "SELECT 2"],
        ["BEGIN", "CREATE PROCEDURE p() BEGIN ATOMIC SELECT 1; END", "END", "SELECT 2"],
        ["SELECT begin atomic FROM t", "SELECT 2"],
        ["CREATE FUNCTION f(begin atomic) RETURNS int RETURN 1", "SELECT 2"],
    ],
)
def test_an_atomic_body_is_part_of_its_statement(parts):
    assert statements(";\n".join(parts), {}) == parts
