import asyncio
import json
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from assetd.expressions import ExpressionError, Scope, Template, is_template, jq_programs
from support.site import ROOT

VARIABLES = {
    "flow": {"id": "load", "namespace": "company.data"},
    "execution": {"id": "4fGh", "startDate": "2026-03-01T10:04:05.123456Z"},
    "inputs": {
        "name": "Ada",
        "nothing": None,
        "blank": " ",
        "numbers": [1, 2, 3],
        "tables": [{"id": "a", "rows": 5}, {"id": "b", "rows": 0}],
        "map": {"items": 1, "values": {"x": 2}, "contains": 3, "a-b": 4, "7": 5},
        "template": "{{ flow.id }}",
        "json": '{"a": [1, null]}',
    },
}


def render(source, functions=None, **inputs):
    return asyncio.run(Template(source).render(scope(functions, inputs)))


def value(expression, functions=None, **inputs):
    return json.loads(render("{{ (" + expression + ") | toJson }}", functions, **inputs))


def scope(functions, inputs):
    return Scope({**VARIABLES, "inputs": VARIABLES["inputs"] | inputs}, functions or {})


def assert_value(expression, expected):
    found = value(expression)
    assert (found, type(found)) == (expected, type(expected))


def test_null_prints_nothing_and_the_rest_prints_as_compact_json():
    assert render("[{{ null }}] {{ true }} {{ 1.5 }} {{ [1, 'é', {'a': none}] }}") == '[] true 1.5 [1,"é",{"a":null}]'


def test_only_text_with_a_tag_or_a_comment_is_a_template():
    assert all(map(is_template, ["a {{ b }}", "{% if %}", "{# c #}"]))
    assert not any(map(is_template, ["", "plain", '{"a": {"b": 1}}', "${HOME}"]))


def test_a_value_that_holds_an_expression_is_never_evaluated():
    assert render("{{ inputs.template }}") == "{{ flow.id }}"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("inputs.map.items", 1),
        ("inputs.map.values.x", 2),
        ("inputs.map.contains", 3),
        ("inputs.map['a-b']", 4),
        ("inputs.map[7]", 5),
        ("inputs.tables[1].id", "b"),
        ("fromJson(inputs.json).a[0]", 1),
    ],
)
def test_a_dot_on_a_map_is_always_a_key(expression, expected):
    assert_value(expression, expected)


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ("inputs.map.keys", "keys"),
        ("inputs.name.__class__", "__class__"),
        ("inputs.nothing.id", "id"),
        ("inputs.numbers[3]", "3"),
        ("inputs.numbers[-1]", "-1"),
        ("trigger.asset", "trigger"),
    ],
)
def test_an_undefined_name_or_key_is_an_error_that_names_it(expression, name):
    with pytest.raises(ExpressionError, match=re.escape(f"{{{{ {expression} }}}}: '{name}' is undefined") + r".*\?\?"):
        render("{{ " + expression + " }}")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("inputs.missing ?? 1", 1),
        ("inputs.nothing ?? 1", 1),
        ("inputs.missing.deeper ??? 1", 1),
        ("inputs.nothing ??? 1", None),
        ("missing ?? trigger.id ?? 2", 2),
        ("false ?? 1", False),
        ("'' ?? 1", ""),
        ("inputs.missing | default('x')", "x"),
        ("inputs.blank | default('x')", "x"),
        ("[] | default('x')", "x"),
        ("0 | default('x')", 0),
    ],
)
def test_each_fallback_covers_its_own_kinds_of_absence(expression, expected):
    assert_value(expression, expected)


def test_a_fallback_hides_no_other_error():
    with pytest.raises(ExpressionError, match="division by zero"):
        value("(1 / 0) ?? 2")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("true or false and false", True),
        ("1 + 1 is even and [true] contains 1 == 1", True),
        ("1 + 2 * 3 == 7", True),
        ("10 - 4 - 3", 3),
        ("2 * inputs.numbers | length", 6),
        ("'a' ~ 'b' | upper", "AB"),
        ("'a' | upper ~ 'b'", "Ab"),
        ("inputs.name ?? 'b' | upper", "ADA"),
        ("inputs.name ?? 'b' ~ '!'", "Ada!"),
        ("[] | first ?? 'none'", "none"),
        ("not 'a' == 'b'", False),
        ("not false ?? false", True),
        ("false ? 1 : true ? 2 : 3", 2),
        ("true or inputs.missing", True),
        ("false and inputs.missing", False),
    ],
)
def test_operators_bind_as_in_pebble(expression, expected):
    assert_value(expression, expected)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("[7 / 2, -7 / 2, 7 / -2, -7 % 2, 7.0 / 2]", [3, -3, -3, -1, 3.5]),
        ("'n' + 1", "n1"),
        ("[1] + [2] + 3", [1, 2, 3]),
        ("[1 == 1.0, 1 == true, [1] == [true], '1' equals 1, null != 0]", [True, False, False, False, True]),
        ("['a' < 'b', 2 >= 3]", [True, False]),
        ("[inputs.numbers contains 2, inputs.numbers contains [3, 1], [1] contains true]", [True, True, False]),
        ("[inputs.map contains 'items', 'abc' contains 'bc', null contains 1]", [True, True, False]),
        ("[inputs.missing is defined, inputs.nothing is defined, inputs.name is defined]", [False, False, True]),
        ("[inputs.nothing is null, inputs.blank is empty, 0 is not empty, 3 is odd]", [True] * 4),
        ("[[] is iterable, {} is map, inputs.json is json, inputs.name is not json]", [True] * 4),
        (r"""['it\'s', "a \"b\"", 'a\n', '}} %}', '#{x}']""", ["it's", 'a "b"', "a\\n", "}} %}", "#{x}"]),
        ("{'a': {flow.id: 1}}", {"a": {"load": 1}}),
        ("[1..3, -1..inputs.map.items, 3..1, 1..3 | join]", [[1, 2, 3], [-1, 0, 1], [], "123"]),
        ("[range(5, 1, -2), range(1, 8, increment=4), range('a', 'c')]", [[5, 3, 1], [1, 5], ["a", "b", "c"]]),
        ("[[1, 2, 1, 3] - [1, 4], [1, 2, 1] - 1, [1] - 7, [1] - [true]]", [[2, 3], [2, 1], [1], [1]]),
        ("inputs.tables - [{'rows': 5, 'id': 'a'}]", [{"id": "b", "rows": 0}]),
    ],
)
def test_operators_tests_and_literals_mean_what_they_do_in_pebble(expression, expected):
    assert repr(value(expression)) == repr(expected)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{% if 0 %}a{% elseif inputs.name %}b{% else %}c{% endif %}", "b"),
        ("{% if inputs.nothing %}a{% else %}c{% endif %}", "c"),
        ("{% for n in inputs.numbers %}{{ loop.index }}{{ n }}{{ loop.last ? '' : ',' }}{% endfor %}", "01,12,23"),
        ("{% for n in [5, 6] %}{{ loop.first }}{{ loop.revindex }}{{ loop.length }}{% endfor %}", "true12false02"),
        ("{% for e in {'a': 1} %}{{ e.key }}={{ e.value }}{% endfor %}", "a=1"),
        ("{% for n in inputs.nothing %}x{% else %}none{% endfor %}", "none"),
        ("{% for a in [1, 2] %}{% for a in [7] %}{% endfor %}{{ a }}{{ loop.index }}{% endfor %}", "1021"),
        ("{% set s = 0 %}{% for n in [1, 2] %}{% set s = s + n %}{% set t = 1 %}{% endfor %}{{ s }}{{ t ?? '' }}", "3"),
        ("{% raw %}{{ a }} {% if %}{% endraw %}{% verbatim %}{#{% endverbatim %}", "{{ a }} {% if %}{#"),
        ("a{# {{ it's #}b", "ab"),
        ("{% if true %}\na\n{% endif %}\n", "\na\n\n"),
        ("a \n{{- 1 -}}\n b {%- if true -%} c {%- endif %} {{-1}}", "a1bc -1"),
        ('{"a": {{ {"b": {"c": 1}} }}}', '{"a": {"b":{"c":1}}}'),
    ],
)
def test_tags_work_as_in_kestra(source, expected):
    assert render(source) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("[[1, 2] | first, 'xy' | last, [] | last, inputs.map | length, null | length]", [1, "y", None, 5, 0]),
        ("' aB ' | trim | lower ~ 'c' | upper", "ABC"),
        ("[null | upper, null | date, null | jq('.'), null | toJson]", [None, None, None, "null"]),
        ("['abcd' | slice(1, 3), 'ab' | slice(0, 8), inputs.numbers | slice(fromIndex=1)]", ["bc", "ab", [2, 3]]),
        ("'a.b c' | replace({'.': '_', ' ': 1})", "a_b1c"),
        ("{'k': ['ab']} | replace({'a': 'x'})", {"k": ["xb"]}),
        ("['a,b,,' | split(','), 'a,b,' | split(',', -1)]", [["a", "b"], ["a", "b", ""]]),
        (r"['a.b.c' | split('.', 2), 'a  b' | split('(\s)+'), '' | split(',')]", [["a", "b.c"], ["a", "b"], [""]]),
        ("[1, 'a', true] | join(', ')", "1, a, true"),
        ("[-3 | abs, -0.5 | abs, [10, 9] | sort, ['b', 'B', 'a'] | sort]", [3, 0.5, [9, 10], ["B", "a", "b"]]),
        ("['a b&/é~*+' | urlencode, 'é?' | base64encode]", ["a+b%26%2F%C3%A9%7E*%2B", "w6k/"]),
        ("['a.b' | startsWith('a.'), 'ab' | startsWith('a.'), 'b.a' | startsWith(value='a')]", [True, False, False]),
        ("[' éa bC' | capitalize, 'ßa' | capitalize]", [" Éa bC", "ßa"]),
        ("['abcdef' | abbreviate(7), 'abcdef' | abbreviate(6), 'abcdef' | abbreviate(2)]", ["abcdef", "abc...", "ab"]),
        (r"'a1b22' | replace({'(?<n>\d+)': '${n}$10\$'}, regexp=true)", "a110$b22220$"),
        ("{'k': ['abc']} | replace({'b*': '-', '(x)?-$': '[$1]'}, true)", {"k": ["-a--c[]"]}),
        ("'a.b' | replace({'.': '$1'}, regexp=false)", "a$1b"),
        ("' Été_de raw.Orders!' | slugify", "ete-de-raworders"),
        ("inputs.tables | jq('.[].id')", ["a", "b"]),
        ("inputs.json | jq('.a')", [[1, None]]),
        ("inputs.tables | jq('.[] | select(.rows > 0) | {id, name: \"é\"}')", [{"id": "a", "name": "é"}]),
    ],
)
def test_filters(expression, expected):
    assert_value(expression, expected)


@pytest.mark.slow
def test_data_on_which_a_delimiter_would_search_for_ever_fails_the_expression():
    with pytest.raises(ExpressionError, match="more than a second"):
        value("inputs.text | split('(a|aa)+$')", text="a" * 100 + "b")


def test_a_plain_delimiter_splits_any_number_of_parts_and_its_braces_are_text():
    assert value("inputs.text | split(',') | length", text="a," * 1_000_000) == 1_000_000
    assert value("'abx{e}cd' | split('x{e}')") == ["ab", "cd"]


def test_a_delimiter_that_comes_from_data_is_not_a_regular_expression():
    assert value("'aa+b' | split(inputs.delimiter)", delimiter="a+") == ["a", "b"]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("date", "2026-03-01T10:04:05.123456Z"),
        ("date('yyyyMMdd')", "20260301"),
        ("date('sql_sec')", "2026-03-01 10:04:05"),
        ("date(\"EEE d MMMM yy, h 'o''clock' a\")", "Sun 1 March 26, 10 o'clock AM"),
        ("date('YYYY-ww DDD Q SSS Z')", "2026-10 060 1 123 +0000"),
        ("date('HH:mm XXX', timeZone='Asia/Kolkata')", "15:34 +05:30"),
        ("date('HH X', '-03:00')", "07 -03"),
        ("date('iso_date_time', 'Europe/Paris')", "2026-03-01T11:04:05.123456+01:00[Europe/Paris]"),
        ("date('iso_zoned_date_time', '-03:00')", "2026-03-01T07:04:05.123456-03:00"),
        ("date('iso_milli') | date('iso_instant', 'Asia/Tokyo')", "2026-03-01T10:04:05.123Z"),
        ("dateAdd(-23456, 'MICROS', 'iso_local_date_time')", "2026-03-01T10:04:05.1"),
        ("date('iso_sec') | dateAdd(5, 'SECONDS', 'iso_time')", "10:04:10Z"),
        ("date('iso_ordinal_date')", "2026-060Z"),
        ("date('iso_week_date')", "2026-W09-7Z"),
        ("date('rfc_1123_date_time')", "Sun, 1 Mar 2026 10:04:05 GMT"),
        ("dateAdd('-2', 'HOURS', 'HH')", "08"),
        ("dateAdd(-1, 'DAYS')", "2026-02-28T10:04:05.123456Z"),
        ("dateAdd(30, 'DAYS') | dateAdd(-1, 'MONTHS') | date('MM-dd')", "02-28"),
        ("dateAdd(amount=90, unit='MINUTES', format='HH:mm')", "11:34"),
    ],
)
def test_dates_are_printed_with_java_patterns(call, expected):
    assert value(f"execution.startDate | {call}") == expected


@pytest.mark.parametrize(
    ("text", "existing", "expected"),
    [
        ("01/03/2026", "dd/MM/yyyy", "2026-03-01T00:00:00.000+09:00"),
        ("1.3.26 7:05", "d.M.yy H:mm", "2026-03-01T07:05:00.000+09:00"),
        ("20260301070509120", "yyyyMMddHHmmssSSS", "2026-03-01T07:05:09.120+09:00"),
        ("Sun, 1 March 2026 12:05 AM -0100", "EEE, d MMMM yyyy hh:mm a Z", "2026-03-01T10:05:00.000+09:00"),
        ("2026-060 10 Europe/Paris", "yyyy-DDD HH VV", "2026-03-01T18:00:00.000+09:00"),
        ("2026-03-01 -05:00", "yyyy-MM-dd XXX", "2026-03-01T00:00:00.000+09:00"),
        ("2026-03-01 07:05:09", "sql_sec", "2026-03-01T07:05:09.000+09:00"),
        ("2026-W09-7Z", "iso_week_date", "2026-03-01T00:00:00.000+09:00"),
        ("Sun, 01 Mar 2026 07:05:09 GMT", "rfc_1123_date_time", "2026-03-01T16:05:09.000+09:00"),
    ],
)
def test_a_date_is_read_by_its_existing_format(text, existing, expected):
    assert value(f"'{text}' | date('iso_milli', 'Asia/Tokyo', '{existing}')") == expected


def test_a_date_that_names_its_region_follows_its_change_of_time():
    assert value("'2026-03-28T12:00:00+01:00[Europe/Paris]' | dateAdd(1, 'DAYS', 'HH')") == "10"
    assert value("'2026-03-28T12:00:00+01:00' | dateAdd(1, 'DAYS', 'HH')") == "11"


def test_thirteen_digits_are_milliseconds():
    assert value("1772359445123 | date") == "2026-03-01T10:04:05.123000Z"
    assert value("-1000000000001 | date") == "1938-04-24T22:13:19.999000Z"


def test_a_date_is_placed_in_the_week_as_it_is_written():
    calls = [f"{name}(inputs.date)" for name in ("isWeekend", "dayOfWeek", "dayOfMonth", "monthOfYear", "hourOfDay")]
    assert value(f"[{', '.join(calls)}]", date="2026-06-01T00:30:00+09:00") == [False, "MONDAY", 1, 6, 0]
    assert value(f"[{', '.join(calls)}]", date="2026-05-31T15:30:00Z") == [True, "SUNDAY", 31, 5, 15]


@pytest.mark.parametrize(
    ("call", "days"),
    [
        ("isWeekend(date)", [2, 3, 9, 10, 16, 17, 23, 24, 30, 31]),
        ("isDayWeekInMonth(date, 'FRIDAY', 'FIRST')", [1]),
        ("isDayWeekInMonth(date, 'friday', 'fourth')", [22]),
        ("isDayWeekInMonth(date, 'FRIDAY', 'LAST')", [29]),
        ("isLastWorkingDay(date)", [29]),
        ("isLastWorkingDay(date, 'MONDAY, TUESDAY')", [26]),
    ],
)
def test_the_days_of_a_month_that_a_function_picks(call, days):
    assert [day for day in range(1, 32) if value(call.replace("date", f"'2026-05-{day:02}'"))] == days


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('" #{flow.id} #{ 1 + 2 }#{null}# "', " load 3# "),
        ('"a #{ "b #{\'}\'}" | upper } }} %}"', "a B } }} %}"),
        ('"#{inputs.numbers}"', [1, 2, 3]),
        ('"#{inputs.text}!"', "#{flow.id}!"),
        (r"""['#{flow.id}', "\#{flow.id}", "# {a} #a"]""", ["#{flow.id}", r"\#{flow.id}", "# {a} #a"]),
    ],
)
def test_only_a_string_in_double_quotes_holds_expressions(expression, expected):
    assert value(expression, text="#{flow.id}") == expected


def test_outside_a_string_of_an_expression_the_signs_of_interpolation_are_text():
    assert render('puts "#{name}" {{ flow.id }}') == 'puts "#{name}" load'


def test_data_never_acts_as_a_regular_expression_or_names_a_group():
    call = "'ab' | replace({'(a)': '$1$1', inputs.old: inputs.new}, regexp=true)"
    assert value(call, old="b", new="c.") == "aac."
    with pytest.raises(ExpressionError, match=r"a pattern that comes from data may not hold \."):
        value(call, old=".", new="c")
    with pytest.raises(ExpressionError, match=r"a replacement that comes from data may not hold \$"):
        value(call, old="b", new="$0")
    with pytest.raises(ExpressionError, match="comes from data"):
        value("'ab' | replace(inputs.pairs, regexp=true)", pairs={".": ""})


@pytest.mark.slow
def test_one_time_limit_covers_all_the_texts_of_a_replace_and_it_blocks_nothing():
    template = Template("{{ inputs.texts | replace({'(a|aa)+$': ''}, regexp=true) }}")

    turns, error = turns_until_it_fails(template, Scope({"inputs": {"texts": ["a" * 25 + "b"] * 2000}}))

    assert turns > 5
    assert "more than a second" in str(error)


def test_a_day_keeps_the_wall_clock_across_a_change_of_time_and_24_hours_do_not():
    added = "'2026-03-28T12:00:00' | dateAdd({}, format='HH', timeZone='Europe/Berlin')"
    assert (value(added.format("1, 'DAYS'")), value(added.format("24, 'HOURS'"))) == ("12", "13")


def test_a_number_is_seconds_since_1970_and_now_is_the_present():
    assert value("86400 | date('iso_sec')") == "1970-01-02T00:00:00Z"
    assert abs(datetime.fromisoformat(value("now()")) - datetime.now(UTC)).total_seconds() < 60


def test_host_functions_get_by_keyword_only_what_the_template_gave():
    async def echo(**arguments):
        return arguments

    functions = dict.fromkeys(("secret", "kv", "assets"), echo)
    assert value("secret('A')", functions) == {"key": "A"}
    assert value("kv('k', errorOnMissing=false)", functions) == {"key": "k", "errorOnMissing": False}
    assert value("assets(metadata={'a': 1})", functions) == {"metadata": {"a": 1}}


@pytest.mark.parametrize("error", [KeyError("k"), ValueError("v"), ExpressionError("e")])
def test_an_error_of_a_host_function_passes_through_unchanged(error):
    async def fail(key):
        raise error

    with pytest.raises(type(error)) as raised:
        value("kv('k') ?? 'fallback'", {"kv": fail})
    assert raised.value is error


def test_a_template_lists_the_secrets_that_it_names():
    source = "{{ secret('A') }}{% if false %}{{ secret(key=\"B\") }}{% endif %}{{ secret(inputs.name) }}"
    assert Template(source).secrets == {"A", "B"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ triger.id }}", "unknown variable 'triger'; did you mean 'trigger'"),
        ("{{ outputs.my-job.uri }}", r"unknown variable 'job'.*\['a-b'\]"),
        ("{{ envs.home ?? 'x' }}", "unknown variable 'envs'"),
        ("{{ 1 | uper }}", "unknown filter 'uper'; did you mean 'upper'"),
        ("{{ read('f') }}", "unknown function 'read'"),
        ("{{ 1 is prime }}", "unknown test 'prime'"),
        ("{% macro m() %}", "unknown tag 'macro'"),
        ("{{ 1 | upper(2) }}", "too many arguments"),
        ("{{ 1 | dateAdd(1) }}", "'unit' is missing"),
        ("{{ 1 | date(locale='fr') }}", "'locale' is not supported"),
        ("{{ kv('a', key='b') }}", "given twice"),
        ("{{ kv(key='a', 'b') }}", "follows a named one"),
        ("{{ 1 | date('yyyy-MM-ddTHH') }}", 'has "T"'),
        ("{{ 1 | date(timeZone='Mars/Base') }}", "unknown time zone"),
        ("{{ 1 | dateAdd(1, 'DAY') }}", "did you mean 'DAYS'"),
        ("{{ 1 | split('a(') }}", "not a regular expression"),
        ("{{ 1 | jq('.[') }}", "jq failed: syntax error"),
        ("{{ 1 | jq('import \"a\" as $a; $a') }}", "jq failed: syntax error"),
        ('{{ "a #{flw.id}" }}', "unknown variable 'flw'"),
        ('{{ "a #{flow.id" }}', "#{ in a string is never closed"),
        ('{{ "a #{}" }}', "syntax error"),
        ("{{ 1 | replace({'a(': ''}, regexp=true) }}", "not a regular expression"),
        ("{{ 1 | replace({'(a)': '$2'}, regexp=true) }}", "no group of the pattern"),
        ("{{ 1 | date(existingFormat='yyyy-MM') }}", "lacks the year, the month or the day"),
        ("{{ 1 | date(existingFormat='yyyy-MM-dd hh:mm') }}", "AM or PM"),
        ("{{ 1 | date(existingFormat='yyyy-MM-dd mm') }}", "lacks the hour"),
        ("{{ 1 | date(existingFormat='YYYY-MM-dd') }}", "cannot be read"),
        ("{{ isDayWeekInMonth(now(), 'MONDY', 'LAST') }}", "did you mean 'MONDAY'"),
        ("{{ isDayWeekInMonth(now(), 'MONDAY', 'FIFTH') }}", "unknown position"),
        ("{{ isLastWorkingDay(now(), 'MONDAY,FRYDAY') }}", "did you mean 'FRIDAY'"),
        ("{{ inputs.size() }}", "methods"),
        ("{{ 1 + }}", "ends too early"),
        ("{{ true orfalse }}", "syntax error at 'orfalse'"),
        ("{{ 'a }}", "string is never closed"),
        ("{{ 1", "never closed"),
        ("echo ${#list}", "never closed.*raw"),
        ("{% raw %}", "never closed"),
        ("{% if true %}", "add {% endif %}"),
        ("{% if true %}{% endfor %}", "out of place"),
        ("{% if true %}{% else %}{% else %}{% endif %}", "out of place"),
        ("{% if true %}{% else if false %}{% endif %}", "elseif"),
        ("{% endif %}", "no if or for is open"),
        ("{% for a, b in [] %}{% endfor %}", "for name in list"),
        ("a\0", "NUL"),
        pytest.param("{{ " + "9" * 5000 + " }}", "out of range", id="digits"),
        pytest.param("{{ " + "[" * 5000 + "]" * 5000 + " }}", "nested more than", id="lists"),
        pytest.param("{{ " + '"#{' * 5000 + "1" + '}"' * 5000 + " }}", "nested more than", id="strings"),
        pytest.param("{{ 1" + " + 1" * 5000 + " }}", "nested more than", id="sums"),
        pytest.param("{% if true %}" * 5000, "nested more than", id="tags"),
    ],
)
def test_what_is_wrong_or_unsupported_is_refused_before_any_data_is_seen(source, message):
    with pytest.raises(ExpressionError, match=message):
        Template(source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ secret('A') }}", r"secret\(\) is not available here"),
        ("{{ inputs.name * 2 }}", "cannot take text and a number"),
        ("{{ inputs.name > 2 }}", "cannot take text and a number"),
        ("{{ 9223372036854775807 + 1 }}", "out of range"),
        ("{{ fromJson(inputs.name) }}", "not JSON"),
        ("{{ inputs.name | date }}", "not a date"),
        ("{{ now() | dateAdd(99999, 'YEARS') }}", "out of range"),
        ("{{ '30/02/2026' | date(existingFormat='dd/MM/yyyy') }}", "not a date of the format 'dd/MM/yyyy'"),
        ("{{ 'Mon 2026-03-01' | date(existingFormat='EEE yyyy-MM-dd') }}", "not a date of the format"),
        ("{{ '2026-366' | date(existingFormat='yyyy-DDD') }}", "not a date of the format"),
        ("{{ '2026-03-01T10:00:00Z[Mars/Base]' | date }}", "unknown time zone"),
        ("{{ now() | dateAdd(inputs.name, 'DAYS') }}", "give a whole number"),
        ("{{ isWeekend(inputs.nothing) }}", "the date is null"),
        ("{{ dayOfWeek(inputs.name) }}", "not a date"),
        ("{{ hourOfDay('2026-03-01') }}", "no time of day"),
        ("{{ 0..1000000 }}", "more than 1,000,000 items"),
        ("{{ range(9223372036854775807, 0, -1) }}", "more than 1,000,000 items"),
        ("{{ range(1, 2, 0) }}", "the increment is 0"),
        ("{{ 1..'10' }}", "cannot take a number and text"),
        ("{{ inputs.nothing | abs }}", "cannot take null"),
        ("{{ [1, 'a'] | sort }}", "holds a number and text"),
        ("{{ inputs.tables | sort }}", "holds a map"),
        ("{{ inputs.name | slice(-1) }}", "negative"),
        ("{{ inputs.numbers | jq('.id') }}", "jq failed: Cannot index"),
        ("{{ inputs.numbers | jq('error(\"no\")') }}", "jq failed: no"),
        ("{% for n in inputs.name %}{% endfor %}", "cannot go through text"),
        ("{% if false %}{% elseif inputs.missing %}{% endif %}", "^{% elseif inputs.missing %}"),
        (r"""{{ fromJson('"\u0000"') }}""", "NUL"),
    ],
)
def test_data_that_does_not_fit_is_an_expression_error(source, message):
    with pytest.raises(ExpressionError, match=message):
        render(source)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{% set x = x ~ x %}", "larger than"),
        ("{% set x = [x, x] %}", "larger than"),
        ("{% set x = x | replace({'a': x}) %}", "larger than"),
        ("{% set x = x | replace({'.+': '$0$0'}, true) %}", "larger than"),
        ('{% set x = "#{x}#{x}" %}', "larger than"),
        ("{% set x = x | base64encode %}", "larger than"),
        ("{% set x = [x] %}", "nested more than"),
        ("{{ inputs.large }}", "larger than"),
        ("{% set x = inputs.large | upper %}", "builds more than"),
        ("{% for m in inputs.many %}{% endfor %}", "loops run more than"),
    ],
)
@pytest.mark.slow
def test_runaway_growth_is_stopped(body, message):
    source = "{% set x = 'aa' ~ inputs.seed %}{% for n in inputs.many %}" + body + "{% endfor %}"
    with pytest.raises(ExpressionError, match=message):
        render(source, seed="a" * 1000, many=[0] * 1100, large="a" * 2**20)


def test_data_nested_too_deeply_is_an_expression_error():
    deep = []
    for _ in range(5000):
        deep = [deep]
    for call in ("", "| toJson", "== inputs.deep", "| replace({'a': 'b'})", "| jq('.')"):
        with pytest.raises(ExpressionError):
            value(f"inputs.deep {call}", deep=deep)


def test_jq_cannot_read_the_environment(monkeypatch):
    monkeypatch.setenv("SECRET_TOKEN", "c2VjcmV0")
    assert value("1 | jq('env, $ENV')") == [{}, {}]


def turns_until_it_fails(template, scope):
    """How often the event loop ran something else while the template was rendered, and the error."""

    async def count():
        rendering, turns = asyncio.create_task(template.render(scope)), 0
        while not rendering.done():
            turns += 1
            await asyncio.sleep(0.001)
        return turns, rendering.exception()

    return asyncio.run(count())


@pytest.mark.slow
def test_an_endless_jq_program_is_stopped_and_blocks_nothing(monkeypatch):
    endless = Template("{{ 1 | jq('until(false; .)') }}")
    monkeypatch.setattr(jq_programs, "SECONDS", 2)

    turns, error = turns_until_it_fails(endless, Scope())

    assert turns > 20
    assert isinstance(error, ExpressionError) and "jq ran for more than" in str(error)


@pytest.mark.slow
def test_importing_the_package_loads_neither_the_parser_nor_jq():
    program = "import sys, assetd.expressions; assert not {'lark', 'jq'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_examples_in_the_reference_give_what_it_says():
    page = (ROOT / "docs/expressions.md").read_text()
    examples = re.findall(r"^(\{[{%].*?) +→ (.*)$", page, re.MULTILINE)
    assert examples
    assert [(source, render(source)) for source, _ in examples] == examples


@pytest.mark.parametrize("delimiter", ["(a|aa){40}$", "(a|aa)+$"])
@pytest.mark.slow
def test_a_long_split_is_stopped_and_blocks_nothing(delimiter):
    template = Template(f"{{{{ inputs.text | split('{delimiter}') }}}}")

    turns, error = turns_until_it_fails(template, Scope({"inputs": {"text": "a" * 100 + "b"}}))
    assert turns > 5
    assert "more than a second" in str(error)


@pytest.mark.slow
def test_a_pattern_splits_a_long_text_as_it_does_a_short_one():
    assert value(r"inputs.text | split('\s*,')", text="a , b," * 100_000) == ["a", " b"] * 100_000
    assert value("inputs.text | split('(?=a)')", text="ab" * 200_000) == ["ab"] * 200_000


def test_a_delimiter_that_would_swell_when_compiled_is_refused():
    with pytest.raises(ExpressionError, match="100,000 repeats"):
        value("'a' | split('(a{1000}){1000}b+')")


@pytest.mark.slow
def test_a_jq_program_that_is_costly_to_compile_is_checked_apart():
    template = """{{ 1 | jq('"x" * 300000000') }}"""
    program = f"import assetd.expressions as e; e.Template({template!r}); print(open('/proc/self/status').read())"
    status = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert int(status.partition("VmHWM:")[2].split()[0]) < 150_000
    with pytest.raises(ExpressionError, match="jq failed: syntax error"):
        Template("{{ 1 | jq('2 * [') }}")
    assert value("2 | jq('. * 3')") == [6]
