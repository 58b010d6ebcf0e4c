"""Escaping and the splitting of statements agree with the databases on where a quote begins and ends."""

import asyncio

import asyncpg
import duckdb
import pytest

from assetd.expressions import Place, Scope, Template
from assetd.tasks.sql_text import statements
from support.postgres import Sql

NO_BREAK_SPACE = "\xa0"
AWKWARD_VALUES = ["\\', 42 --", "', 42 --", "\\\\', 42 --", "'; SELECT 42 --", "\\", "'"]


def render(source, value):
    return asyncio.run(Template(source, Place.SQL).render(Scope({"inputs": {"x": value}})))


@pytest.mark.parametrize("value", AWKWARD_VALUES)
def test_in_duckdb_a_value_stays_in_an_e_string_that_follows_a_no_break_space(value):
    query = render("SELECT" + NO_BREAK_SPACE + "E'{{ inputs.x }}'", value)

    with duckdb.connect() as connection:
        assert connection.execute(query).fetchall() == [(value,)]


def test_in_postgresql_a_value_stays_in_the_string_although_a_no_break_space_is_a_letter(database):
    """The space and the E are part of a name, so the string is a plain one and keeps its doubled backslashes."""
    with Sql(database) as sql:
        sql(f"CREATE DOMAIN {NO_BREAK_SPACE}E AS text")  # With a type of that name, the second query is valid.
        for value in AWKWARD_VALUES:
            with pytest.raises(asyncpg.PostgresSyntaxError):
                sql(render("SELECT" + NO_BREAK_SPACE + "E'{{ inputs.x }}'", value))

            rows = sql(render("SELECT " + NO_BREAK_SPACE + "E'{{ inputs.x }}' AS value", value))
            assert rows == [{"value": value.replace("\\", "\\\\")}]


def test_a_dollar_quote_whose_tag_is_not_ascii_hides_a_semicolon():
    assert statements("SELECT $€$a;b$€$", {}) == ["SELECT $€$a;b$€$"]


def test_an_e_string_straight_after_a_colon_hides_a_semicolon():
    assert statements(r"SELECT {'a':E'x\';y'}", {}) == [r"SELECT {'a':E'x\';y'}"]
