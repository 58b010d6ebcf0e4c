"""Escaping and the splitting of statements agree with the databases on where a quote begins and ends."""

import asyncio

import asyncpg
import duckdb
import pytest

from assetd.expressions import ExpressionError, Place, Scope, Template
from assetd.tasks.sql_text import statements
from support.postgres import Sql

NO_BREAK_SPACE = "\xa0"
WITH_QUOTES = ["', 42 --", "'; SELECT 42 --", "'"]
WITH_BACKSLASHES = ["\\', 42 --", "\\\\', 42 --", "\\"]


def render(source, value):
    return asyncio.run(Template(source, Place.SQL).render(Scope({"inputs": {"x": value}})))


@pytest.mark.parametrize("value", WITH_QUOTES)
def test_in_duckdb_a_value_stays_in_an_e_string_that_follows_a_no_break_space(value):
    query = render("SELECT" + NO_BREAK_SPACE + "E'{{ inputs.x }}'", value)

    with duckdb.connect() as connection:
        assert connection.execute(query).fetchall() == [(value,)]


def test_in_postgresql_a_value_stays_in_the_string_although_a_no_break_space_is_a_letter(database):
    """The space and the E are part of a name, so the string is a plain one."""
    with Sql(database) as sql:
        sql(f"CREATE DOMAIN {NO_BREAK_SPACE}E AS text")  # With a type of that name, the second query is valid.
        for value in WITH_QUOTES:
            with pytest.raises(asyncpg.PostgresSyntaxError):
                sql(render("SELECT" + NO_BREAK_SPACE + "E'{{ inputs.x }}'", value))

            rows = sql(render("SELECT " + NO_BREAK_SPACE + "E'{{ inputs.x }}' AS value", value))
            assert rows == [{"value": value}]


@pytest.mark.parametrize("value", WITH_BACKSLASHES)
def test_a_backslash_is_refused_there_since_it_is_an_escape_to_duckdb_alone(value):
    with pytest.raises(ExpressionError, match="would change how the text around it is read"):
        render("SELECT" + NO_BREAK_SPACE + "E'{{ inputs.x }}'", value)


@pytest.mark.parametrize("rest", ["E'\\'{{ inputs.x }}'", "$$ ' $$, '{{ inputs.x }}'"])
def test_a_value_is_refused_where_the_two_databases_disagree_on_whether_it_is_quoted(rest):
    with pytest.raises(ExpressionError, match="after a Unicode space"):
        render("SELECT a" + NO_BREAK_SPACE + rest, "(SELECT 42) --")


def test_a_dollar_quote_whose_tag_is_not_ascii_hides_a_semicolon():
    assert statements("SELECT $€$a;b$€$", {}) == ["SELECT $€$a;b$€$"]


def test_an_e_string_straight_after_a_colon_hides_a_semicolon():
    assert statements(r"SELECT {'a':E'x\';y'}", {}) == [r"SELECT {'a':E'x\';y'}"]
