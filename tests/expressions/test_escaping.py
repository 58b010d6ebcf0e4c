import asyncio

import pytest

from assetd.expressions import ExpressionError, Place, Scope, Template

SHELL, SQL, PYTHON, JSON, URL = Place.SHELL, Place.SQL, Place.PYTHON, Place.JSON, Place.URL


async def quoted_word(**arguments):
    return "it's"


def render(place, source, value="it's", other=""):
    """In the source, § stands for the value and ¶ for the other one."""
    source = source.replace("§", "{{ inputs.value }}").replace("¶", "{{ inputs.other }}")
    names = ("flow", "vars", "execution", "task", "taskrun", "item", "trigger", "labels", "outputs")
    variables = {name: {"x": "a b"} for name in names}
    variables |= {"workingDir": "/a b", "inputs": {"value": value, "other": other}}
    functions = dict.fromkeys(("secret", "kv", "assets"), quoted_word)
    return asyncio.run(Template(source, place).render(Scope(variables, functions)))


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'a b' }}",
        "{{ flow.x }}",
        "{{ vars.x | trim }}",
        "{{ workingDir | slice(1) }}",
        "{{ trigger.x | raw }}",
        "{% set y = vars.x %}{{ y }}",
        "{% for y in [vars.x] %}{{ y }}{% endfor %}",
        "{% set y = trigger.x %}{% set y = 'a b' %}{{ y }}",
        "{% if trigger.x %}a b{% endif %}",
    ],
)
def test_what_the_author_controls_is_printed_as_it_is(source):
    assert render(SHELL, source) == "a b"


@pytest.mark.parametrize(
    "source",
    [
        *("{{ " + name + ".x }}" for name in ("execution", "task", "taskrun", "item", "trigger", "labels", "outputs")),
        "{{ vars.missing ?? trigger.x }}",
        "{{ vars.x | replace({'z': trigger.x}) }}",
        "{{ trigger.x | raw | trim }}",
        "{{ true ? trigger.x : trigger.x | raw }}",
        "{{ kv('k') ? 'a b' : '' }}",
        "{{ assets() ? 'a b' : '' }}",
        "{% set y = trigger.x %}{% set z = [y] %}{{ z[0] }}",
        "{% set vars = trigger %}{{ vars.x }}",
        "{% for flow in [trigger] %}{{ flow.x }}{% endfor %}",
        "{% set y = '' %}{% for n in [1, 2] %}{{ y }}{% set y = trigger.x %}{% endfor %}",
        "{% set y = trigger.x %}{% for y in ['z'] %}{% endfor %}{{ y }}",
    ],
)
def test_whatever_reads_data_is_escaped(source):
    assert render(SHELL, source) == "'a b'"


def test_plain_text_is_never_escaped():
    assert render(Place.TEXT, "'§'") == "'it's'"


def test_a_secret_is_escaped_only_inside_quotes():
    assert render(SQL, "'{{ secret('A') }}' {{ secret('A') }}") == "'it''s' it's"
    assert render(URL, "{{ secret('A') }}/{{ secret('A') }}") == "it's/it's"
    assert render(SHELL, "{{ secret(trigger.x) }}") == r"'it'\''s'"


@pytest.mark.parametrize(
    "source",
    [
        "{% if true %}'{% endif %}§'",
        "{% if false %}'{% endif %}'§'",
        "{% for n in [1, 2, 3] %}'{% endfor %}§'",
        "{{ \"'\" }}§'",
        "{{ inputs.value | raw }} §'",
        "{{ secret('A') }} §'",
    ],
)
def test_the_scanner_follows_the_text_that_was_really_printed(source):
    assert render(SQL, source).endswith("it''s'")


@pytest.mark.parametrize(
    ("place", "source", "value", "expected"),
    [
        (SHELL, "echo §", "a b", "echo 'a b'"),
        (SHELL, "echo § x", None, "echo '' x"),
        (SHELL, "echo §>f", 2, "echo '2'>f"),
        (SHELL, "echo §", [1, "a"], """echo '[1,"a"]'"""),
        (SHELL, """echo '::{"assets": [{"id": "§"}]}::'""", "a.b", """echo '::{"assets": [{"id": "a.b"}]}::'"""),
        (SHELL, 'echo "\\$§ $(echo §)"', "$a", "echo \"\\$\\$a $(echo '$a')\""),
        (SHELL, 'echo "$HOME§"', "x", 'echo "$HOME""x"'),
        (SHELL, "echo $((§ + 1)) 2>&1 §", -3, "echo $((-3 + 1)) 2>&1 '-3'"),
        (SHELL, "cat <<E\n§\nE\n# §\n`a §` ${a:-§}", "a.b", "cat <<E\na.b\nE\n# a.b\n`a a.b` ${a:-a.b}"),
        (SHELL, "[[ § == a ]]", "it's", r"[[ 'it'\''s' == a ]]"),
        (SQL, "'§' \"§\"", "O'B\"\\", "'O''B\"\\' \"O'B\"\"\\\""),
        (SQL, "e'§' date'§'", "\\'", r"e'\\''' date'\'''"),
        (SQL, "FROM §", "main.Été_1", "FROM main.Été_1"),
        (SQL, 'FROM "s".§, s.§', "t", 'FROM "s".t, s.t'),
        (SQL, "CREATE TABLE t_§ (a int)", "4fGh", "CREATE TABLE t_4fGh (a int)"),
        (SQL, "LIMIT §", "10", "LIMIT 10"),
        (SQL, "a = §", True, "a = true"),
        (SQL, "1 -§ !=§ (§)", -1.5, "1 - -1.5 != -1.5 (-1.5)"),
        (SQL, "'{{ workingDir }}/x.csv'", None, "'/a b/x.csv'"),
        (SQL, "$f$ § $f$ /* § */ -- §", "a.b", "$f$ a.b $f$ /* a.b */ -- a.b"),
        (PYTHON, "x = §", {"a": [True, None, "null"]}, 'x = {"a":[True,None,"null"]}'),
        (PYTHON, "x = {{ inputs.value | toJson }}", [False, "a"], 'x = [False,"a"]'),
        (PYTHON, "x = § ** 2", -3, "x = (-3) ** 2"),
        (PYTHON, "frame_§ = 1", 7, "frame_7 = 1"),
        (PYTHON, "f'{a[\"k\"]} §' b'§'", "{é}", "f'{a[\"k\"]} {{é}}' b'{\\xc3\\xa9}'"),
        (PYTHON, "r'§'", "a\\b", "r'a\\b'"),
        (JSON, '{"a": §, "b": "§"}', 'x"\n', r'{"a": "x\"\n", "b": "x\"\n"}'),
        (JSON, '[§, "§"]', None, '[null, ""]'),
        (JSON, "{% set j = inputs.value | toJson %}[§, {{ j }}]", {"a": 1}, '[{"a":1}, {"a":1}]'),
        (JSON, '"{{ inputs.value | toJson }}"', ["a"], r'"[\"a\"]"'),
        (JSON, "{{ inputs.value | toJson | slice(1) }}", ["a"], r'"\"a\"]"'),
        (URL, "§", "https://example.com/a?b=c", "https://example.com/a?b=c"),
        (URL, "§/x?q={{ trigger.x }}", "https://example.com", "https://example.com/x?q=a%20b"),
        (URL, "https://example.com/§?q=§", "a/b&é", "https://example.com/a%2Fb%26%C3%A9?q=a%2Fb%26%C3%A9"),
    ],
)
def test_a_value_is_written_for_the_context_in_which_it_stands(place, source, value, expected):
    assert render(place, source, value) == expected


@pytest.mark.parametrize(
    ("place", "source", "value"),
    [
        *((SQL, "FROM §", value) for value in ("a b", "a;", "a-b", "1a", "a.", "$1", "a$", "", None, [1])),
        (SQL, "t_§", -1),
        (SQL, "1§", "or"),
        (SQL, "$§$", "a"),
        (SQL, "§'a\\' ", "E"),
        (SQL, "E'\\§'", "n"),
        (SQL, "E'\\x4§'", "1"),
        (SQL, "E'a'\n'§'", "\\"),
        (SQL, "E'\\'§'", "a\xa0b"),
        (SQL, "/* it's */ '§'", "a\u3000b"),
        (SQL, "$$$$, '§'", "a\xa0b"),
        (SQL, "U&'§'", "\\0041"),
        (SQL, "-- §", "a\nb"),
        (SQL, "/* /* */ '§' */", "*/"),
        (SQL, "/*§*/", "/"),
        (SQL, "/* *§/ */", ""),
        (SQL, "$$ '§' $$", "$$"),
        (SQL, "$$ 1-§ $$", -1),
        (SHELL, "echo $§", "a"),
        (SHELL, 'echo "$§"', "a"),
        (SHELL, 'echo "$\\\n§"', "HOME"),
        (SHELL, "echo \\§", "a"),
        (SHELL, "echo `echo '§'`", "a`"),
        (SHELL, "echo $'§'", "a\\"),
        (SHELL, "echo $'\\'' '§'", "a b"),
        (SHELL, 'echo "${a:-§}"', "}"),
        (SHELL, "echo $((§))", "PATH"),
        (SHELL, "((§))", "PATH"),
        (SHELL, "[[ § -gt 1 ]]", "PATH=0"),
        (SHELL, '[[ -v "§" ]]', "a[$(b)]"),
        (SHELL, "a[§]=1", "$(b)"),
        (SHELL, "echo >&§", "$(b)"),
        (SHELL, 'echo >&"§"', "$(b)"),
        (SHELL, "# §", "a\nb"),
        (SHELL, "cat <<E\n'§'\nE", "$(b)"),
        (SHELL, "cat <<E\n$§\nE", "HOME"),
        (SHELL, "cat <<E\n§\nb\nE", "E"),
        (SHELL, "cat <<END\nE§D\nb\nEND", "N"),
        (SHELL, 'echo "$(case a in a) echo §;; esac)"', "a b"),
        (SHELL, "a=`cat <<E\n§\nb\nE\n`", "E"),
        (PYTHON, "f§", "{a}"),
        (PYTHON, "§¶", ""),
        (PYTHON, "'\\§'", "n"),
        (PYTHON, "'\\x4§'", "1"),
        (PYTHON, "r'§'", "a'"),
        (PYTHON, "r'§'", "a\\"),
        (PYTHON, "f'{ § }'", "a"),
        (PYTHON, "'§''a'", ""),
        (PYTHON, "# §", "a\rb"),
        (PYTHON, "# §\nx = 1", "coding:utf-7"),
        (JSON, '"\\§"', "n"),
        (JSON, '"\\u00§"', "22"),
        (URL, "https://example.com/a/§/b", ".."),
        (URL, "https://example.com/a/.§", "."),
        (URL, "https://example.com/%§", "2f"),
        *((place, "'§'", "a\0b") for place in Place),
    ],
)
def test_a_value_that_could_become_code_is_refused_by_name(place, source, value):
    with pytest.raises(ExpressionError, match=r"^\{\{ inputs\.value \}\}: .*(\| raw|NUL)"):
        render(place, source, value)


def test_a_refusal_does_not_show_the_value():
    with pytest.raises(ExpressionError, match=r"identifier.*parameters") as raised:
        render(SQL, "FROM §", "s3cret text")
    assert "s3cret" not in str(raised.value)


def test_neighbouring_values_are_judged_together():
    assert render(SQL, "§¶", "t_", 1) == "t_1"
    for place, source, value, other in [(SQL, "§¶", 1, "or"), (SHELL, "cat <<AB\n§¶\nb\nAB", "A", "B")]:
        with pytest.raises(ExpressionError):
            render(place, source, value, other)


@pytest.mark.parametrize("place", [SHELL, SQL, PYTHON, JSON, URL])
@pytest.mark.slow
def test_many_values_take_linear_time(place):
    assert render(place, '{% for n in inputs.value %} "a{{ n }}"{% endfor %}', [1] * 20_000).count("a1") == 20_000


@pytest.mark.parametrize(
    "expression",
    [
        '"#{inputs.value}"',
        '"#{inputs.value | raw}"',
        '"#{""}#{inputs.value}"',
        "inputs.value | abbreviate(99) | capitalize",
        "([inputs.value] - [1]) | sort | first",
        "'x' | replace({'.': inputs.value}, regexp=true)",
        "('' | urlencode) ~ inputs.value",
        "\"#{'' | urlencode}#{inputs.value}\" | capitalize",
        "'x' | urlencode | replace({'x': inputs.value})",
    ],
)
@pytest.mark.parametrize(("place", "around"), [(SHELL, "echo §"), (SQL, "'§'"), (JSON, "§"), (URL, "/a/§?q=§")])
def test_data_is_escaped_whatever_it_passed_through(expression, place, around):
    passed = render(place, around.replace("§", "{{ " + expression + " }}"), 'It\'s "a/b&c" 5%2F+')
    assert passed == render(place, around, 'It\'s "a/b&c" 5%2F+')


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ inputs.value | urlencode }}", "a+b%26%25"),
        ("{% set v = inputs.value | urlencode %}{{ v ?? 'none' }}", "a+b%26%25"),
        ("{{ inputs.value | urlencode | replace({'+': '%20'}) }}", "a%20b%26%25"),
        ("{{ inputs.value | urlencode | replace({'+': inputs.other}) }}", "a%26b%2526%2525"),
        ("{{ inputs.other | urlencode | replace({'%26': inputs.value}) }}", "a%20b%26%25"),
        ('{{ "#{inputs.value | urlencode}/x" | upper }}', "A+B%26%25%2FX"),
        ('{{ "#{inputs.value | urlencode}-#{inputs.value}" }}', "a+b%26%25-a%20b%26%25"),
        ("{{ [inputs.value | urlencode, 1] | join(inputs.other) }}", "a+b%26%25%261"),
        ("{{ inputs.other | urlencode | urlencode }}", "%2526"),
        ("{{ inputs.other | base64encode }}", "Jg%3D%3D"),
    ],
)
@pytest.mark.parametrize("place", [URL, Place.FORM])
def test_what_urlencode_has_encoded_is_not_encoded_again(place, source, expected):
    assert render(place, "?q=" + source, "a b&%", "&") == "?q=" + expected


@pytest.mark.parametrize("expression", ["inputs.value | urlencode", "inputs.value | urlencode | replace({'.': '%2e'})"])
def test_encoded_data_cannot_climb_a_path(expression):
    with pytest.raises(ExpressionError, match="a part of the path"):
        render(URL, "https://example.com/a/{{ " + expression + " }}/b", "..")


def test_json_that_a_filter_has_cut_is_text_again():
    assert render(JSON, "{{ inputs.value | toJson | abbreviate(6) }}", [1, 2, 3, 4]) == '"[1,..."'
