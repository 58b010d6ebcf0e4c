"""Any text, printed into a program for a real interpreter, arrives as that text or is refused."""

import asyncio
import json
import sqlite3
import subprocess
from contextlib import closing
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree

import asyncpg
import duckdb
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from assetd.expressions import ExpressionError, Place, Scope, Template

# Nothing here names a path or a program, so the text does no harm if a fault lets a shell run it.
PIECES = [*"'\"\\`$(){}[]#;&|<!?*%=-+, \t\n\r\x01\x7f\xa0é😀EOFx1", "$(echo x)", "--", "/*", "$$", "'''", "\\n", "EOF"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
ANY_TEXT = TEXTS | st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e300, 1e300) | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT, inner, max_size=3),
    max_leaves=5,
)
EVERY_SIGN = "".join(PIECES)
few_examples = settings(max_examples=60)


def programs(place, value, sure, unsure=()):
    """Renders each source, with § for the value. Only the unsure ones may be refused."""

    async def render():
        for source in (*sure, *unsure):
            template = Template(source.replace("§", "{{ inputs.value }}"), place)
            try:
                yield await template.render(Scope({"inputs": {"value": value}}))
            except ExpressionError:
                assert source in unsure

    async def collect():
        return [program async for program in render()]

    return asyncio.run(collect())


SURE_SHELL = [
    "show §",
    "show '§'",
    'show "§"',
    'show "$unset§"',
    'v=§; show "$v" # it\'s',
    'v="$(printf %s § .)"; show "${v%.}"',
    'v=$(printf %s "§" .); show "${v%.}"',
    ": <<'EOF'\n\"\nEOF\nshow §",
    ": $((1 << 2)) `: \"'\"` ${v:-'a'} a#b \\' 2>&1; show §",
    "case a in a) show §;; esac",
]
UNSURE_SHELL = [
    'read -r v <<EOF\n§\nEOF\nshow "$v"',
    'show "`printf %s §`"',
    'show "${unset:-§}"',
    "# §\nshow §",
    'show "$(case a in a) printf %s §;; esac)"',
]


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.slow
def test_text_reaches_a_shell_as_one_word(shell, tmp_path):
    @few_examples
    @given(TEXTS)
    @example(EVERY_SIGN)
    @example("EOF")
    def check(text):
        lines = programs(Place.SHELL, text, SURE_SHELL, UNSURE_SHELL)
        script = "\n".join(["PATH=; show() { printf '%s:%s\\0' $# \"$1\"; }", *lines])
        done = subprocess.run([shell, "-c", script], cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
        assert (done.stdout.decode(), done.stderr) == (f"1:{text}\0" * len(lines), b"")

    check()


SURE_SQL = [
    "SELECT '§'",
    "SELECT E'§'",
    "SELECT substr('\\§', 2)",
    "SELECT /* a /* b */ c */ '§' -- '",
    "SELECT '§' AS \"it's\" WHERE $a$'$$$a$ <> ''",
]
UNSURE_SQL = [
    "SELECT substr(E'\\'§', 2)",
    "SELECT /* ' /* \" */ ' */ '§' -- '",
    "SELECT $$§$$",
    "SELECT /* § */ '§'",
    "SELECT -- §\n'§'",
    "SELECT '§' AS t_§",
]


def check_sql(fetch):
    @few_examples
    @given(ANY_TEXT)
    @example(EVERY_SIGN)
    @example("plain")
    def check(text):
        for query in programs(Place.SQL, text, SURE_SQL, [] if "." in text else UNSURE_SQL):
            assert [value for _, value in fetch(query)] == [text]
        [query] = programs(Place.SQL, text, ['SELECT 1 AS "a§"'])
        assert fetch(query) == [(f"a{text}", 1)] or len(text.encode()) > 62  # PostgreSQL cuts longer names.

    check()
    for query in programs(Place.SQL, -3, ["SELECT 1-§", "SELECT 4 WHERE 1!=§"]):
        assert fetch(query)[0][1] == 4


@pytest.mark.slow
def test_text_reaches_duckdb_as_that_text():
    with duckdb.connect() as connection:

        def fetch(query):
            [row] = connection.execute(query).fetchall()
            return [(column[0], value) for column, value in zip(connection.description, row, strict=True)]

        check_sql(fetch)


@few_examples
@given(ANY_TEXT)
@example(EVERY_SIGN)
@example("plain")
def test_text_reaches_sqlite_as_that_text(text):
    values = [
        "SELECT '§'",
        "SELECT '§' FROM (SELECT 1 AS [it's], 2 AS `a \"`)",
        "SELECT /* /* */ '§' -- '",
        "SELECT -- \r'\n'§'",
        "WITH t(e, a$$) AS (SELECT 1, 2) SELECT '§' FROM (SELECT e'\\' FROM t)",
    ]
    with closing(sqlite3.connect(":memory:")) as connection:
        for query in programs(Place.SQLITE, text, values, ["SELECT /* § */ '§'", "SELECT -- §\n'§'"]):
            assert connection.execute(query).fetchall() == [(text,)]
        for query in programs(Place.SQLITE, text, ['SELECT 1 AS "a§"', "SELECT 1 AS `a§`"], ["SELECT 1 AS [a§]"]):
            assert connection.execute(query).description[0][0] == f"a{text}"


def test_text_reaches_postgresql_as_that_text(database):
    loop = asyncio.new_event_loop()
    connection = loop.run_until_complete(asyncpg.connect(database))
    try:
        check_sql(lambda query: list(loop.run_until_complete(connection.fetchrow(query)).items()))
    finally:
        loop.run_until_complete(connection.close())
        loop.close()


SURE_PYTHON = ["§", "'§'", '"§"', "'''§'''", '"""§"""', "f'§'", "f'{\"\"}§'", "b'§'.decode()", "( # '\n'§')"]
UNSURE_PYTHON = ["r'§'", 'R"""§"""', "rb'§'.decode()", "fr'§'", "( # §\n§)", "'§'''"]


@few_examples
@given(ANY_TEXT)
@example(EVERY_SIGN)
def test_text_reaches_python_as_that_text(text):
    for program in programs(Place.PYTHON, text, SURE_PYTHON, UNSURE_PYTHON):
        assert eval(program.encode(), {"__builtins__": {}}) == text


@few_examples
@given(VALUES)
def test_a_bare_value_is_a_literal_of_python_and_of_json(value):
    sources = ["[§]", "[{{ inputs.value | toJson }}]"]
    assert [eval(each, {"__builtins__": {}}) for each in programs(Place.PYTHON, value, sources)] == [[value]] * 2
    assert [json.loads(each) for each in programs(Place.JSON, value, sources)] == [[value]] * 2


@few_examples
@given(ANY_TEXT)
@example(EVERY_SIGN)
@example(EVERY_SIGN.replace("\x01", "]]>"))
def test_text_reaches_xml_as_that_text(text):
    sure = [
        """<a b="§" c='>"'>§</a>""",
        """<?xml version="1.0"?><!DOCTYPE a [<!-- it's <a> -->]><a b='§'><![CDATA[]]>§</a>""",
    ]
    unsure = ['<a b="§"><![CDATA[§]]></a>', '<a b="§"><?note §?>§</a>']
    if {*text} & {*map(chr, range(32)), "\ufffe", "\uffff"} - {*"\t\n\r"}:
        assert programs(Place.XML, text, [], sure + unsure) == []
        return
    for body in programs(Place.XML, text, sure, unsure):
        element = ElementTree.fromstring(body)
        assert (element.get("b"), element.text or "", len(element)) == (text, text, 0)


@few_examples
@given(ANY_TEXT)
@example(EVERY_SIGN)
def test_text_reaches_json_as_that_text(text):
    [body] = programs(Place.JSON, text, ['{"§": ["\\"§", "\\\\", §]}'])
    assert json.loads(body) == {text: [f'"{text}', "\\", text]}


@few_examples
@given(ANY_TEXT)
@example(EVERY_SIGN)
def test_text_is_one_segment_or_one_parameter_of_a_url(text):
    [url] = map(urlsplit, programs(Place.URL, text, ["https://example.com/a§/b?q=§&r=1"]))
    assert (url.netloc, url.fragment) == ("example.com", "")
    assert [unquote(segment) for segment in url.path.split("/")] == ["", f"a{text}", "b"]
    assert parse_qsl(url.query, keep_blank_values=True) == [("q", text), ("r", "1")]
