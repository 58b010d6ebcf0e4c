"""Config, flows and reports as people write and save them."""

import io
import json
import sys

import pytest

from assetd.cli.records import read_records
from assetd.config.documents import parse
from assetd.config.settings import load_config
from assetd.flows.loading import load_flows
from assetd.model.errors import BadInput
from assetd.model.limits import Limits
from assetd.model.reports import parse_report
from assetd.model.times import iso, parse_duration, parse_time
from support.postgres import run
from support.site import ROOT, report, table

FLOW = """\
id: hello
namespace: acme
tasks:
  - id: log
    type: io.kestra.plugin.core.log.Log
    message: |
      one
      two
triggers:
  - id: daily
    type: io.kestra.plugin.core.trigger.Schedule
    cron: "@daily"
"""
SAVED = {
    "plain": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: f"\n  \n{text}\n\n",
    "no last newline": lambda text: text.rstrip("\n"),
}
A, B = {"a": 1}, {"b": {"c": [2]}}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def load(home, flow=FLOW, config="flows: [flow.yml]\n"):
    for name, text in (("flow.yml", flow), ("assetd.yaml", config)):
        (home / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_flows(run(load_config(home / "assetd.yaml")))


def refusal(home, **files):
    with pytest.raises(BadInput) as caught:
        load(home, **files)
    return str(caught.value).replace(f"{home}/", "")


def records(text, longest=1000, largest=10_000):
    return list(read_records(io.BytesIO(text.encode()), "in", longest, largest))


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_config_and_flows_mean_the_same_however_they_were_saved(tmp_path, save):
    assert load(tmp_path, save(FLOW), save("flows:\n  - flow.yml\n"))[0].source == load(tmp_path)[0].source


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ('"@daily"', "@daily", 12, "begins with @ needs quotes"),
        ('"@daily"', "*/5 * * * *", 12, "begins with * needs quotes"),
        ('"@daily"', "* * * * *", 12, "begins with * needs quotes"),
        ("|\n      one\n      two", "{{ flow.id }}", 6, "begins with {{ needs quotes"),
        ("|\n      one\n      two", "{{ flow.id }} ran", 6, "begins with {{ needs quotes"),
        ("|\n      one\n      two", "note: this", 6, "a colon and a space"),
        ("    cron", "\tcron", 12, "tab here. Use spaces"),
        ("namespace: acme", "```", 2, "Remove the Markdown code fence"),
        ("namespace: acme", "namespace:\xa0acme", 3, "Line 2 has a no-break space"),
        ("namespace: acme", "namespace: acme\nid: again", 3, "'id' appears twice"),
        ("namespace: acme", "namespace: !env X", 2, "tag !env is not supported"),
        ("namespace: acme", "namespace: a\x1bcme", 2, "control character U+001B"),
        ("namespace: acme", "namespace: 1.10", 2, "Put quotes around it"),
        ("namespace: acme", "namespace: &me [*me]", 2, "alias of itself"),
        ("namespace: acme", "namespace: " + "[" * 200, 2, "nested more than 100 deep"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_slip_in_yaml_is_named_with_its_line(tmp_path, old, new, line, cause):
    message = refusal(tmp_path, flow=FLOW.replace(old, new))
    assert message.startswith(f"flow.yml:{line}: ")
    assert cause in message


def test_another_encoding_is_named(tmp_path):
    assert "flow.yml:2: is not UTF-8" in refusal(tmp_path, flow=FLOW.replace("acme", "acmé").encode("latin-1"))
    assert "flow.yml:1: is not UTF-8" in refusal(tmp_path, flow=FLOW.encode("utf-16"))


def test_yaml_keeps_as_text_what_only_looks_like_another_type():
    [document] = parse(b"[on, no, 12:30, 2026-03-01, 007, 2026_03, 0, 0.5, -3, true, null]", "x", 100, "")
    assert document.value == ["on", "no", "12:30", "2026-03-01", "007", "2026_03", 0, 0.5, -3, True, None]


def test_every_mistake_of_a_config_is_told_at_once(tmp_path):
    config = "worker: 3\nlease: 10\ndatabase: mysql://db\nhttp:\n  listen: 0.0.0.0:80\nlimits: {flowsize: 1}\n"
    expected = [
        ("1: worker:", "Did you mean workers?"),
        ("2: lease:", "such as PT30S"),
        ("3: database:", "such as postgresql://"),
        ("5: http.listen:", "only loopback"),
        ("6: limits.flowsize:", "Did you mean flowSize?"),
    ]
    for line, (where, remedy) in zip(refusal(tmp_path, config=config).splitlines(), expected, strict=True):
        assert line.startswith(f"assetd.yaml:{where}")
        assert remedy in line


def test_every_mistake_of_every_flow_file_is_told_at_once_with_exit_2(site):
    site.write("flows/a.yml", FLOW.replace("acme", "Acme").replace("message", "mesage").replace("@daily", "61 * * * *"))
    site.write("flows/b.yml", FLOW.replace("log.Log", "log.Logg"))
    site.write("flows/c.yml", f"{FLOW}---\n{FLOW}")
    for command in ("validate", "run"):
        errors = site.cli(command, status=2).stderr
        for expected in (
            "a.yml:2: namespace: 'Acme' is not valid. Use 1 to 150 lower-case",
            "a.yml:6: tasks[0].mesage: unknown property. Did you mean message?",
            "a.yml:12: triggers[0].cron:",
            "b.yml:5: tasks[0].type:",
            "c.yml:14: id: acme.hello is defined in",
        ):
            assert expected in errors
    assert site.sql("TABLE assetd.flows") == []


def test_a_flow_file_is_read_once_however_it_is_reached_and_the_config_is_no_flow(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(load(tmp_path, config="flows: [., flow.yml]")) == 1


def test_the_commented_settings_of_the_starter_config_are_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET_DBT_TOKEN", "dG9rZW4=")
    lines = (ROOT / "config/assetd.yaml").read_text().splitlines()[2:]
    settings = [line.removeprefix("# ") for line in lines if not line.removeprefix("# ")[:1].isupper()]
    (tmp_path / "assetd.yaml").write_text("\n".join(settings))
    config = run(load_config(tmp_path / "assetd.yaml"))
    assert (config.http.tokens[0].token, config.state_dir, config.limits) == ("token", tmp_path / "state", Limits())


@pytest.mark.parametrize("flow", [BOMB, FLOW + "#" * 2**20], ids=["aliases", "bytes"])
def test_a_flow_past_its_limit_is_refused_by_name(tmp_path, flow):
    assert "limits.flowSize" in refusal(tmp_path, flow=flow)


def test_reports_past_a_limit_are_refused_by_name():
    deep = 1
    for _ in range(31):
        deep = [deep]
    assert parse_report(report(table("t", deep=deep)), 2**20, Limits())
    with pytest.raises(BadInput, match=r"limits\.metadataDepth"):
        parse_report(report(table("t", deep=[deep])), 0, Limits())
    with pytest.raises(BadInput, match=r"limits\.reportSize"):
        parse_report(report("t"), 2**20 + 1, Limits())
    for text in (BOMB, "[\n" + "{},\n" * 10_000):
        with pytest.raises(BadInput, match=r"limits\.httpBodySize"):
            records(text)


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (f"{json.dumps(A)}\n\n# note\n{json.dumps(B)}\n", [1, 4]),
        (json.dumps([A, B]), [1, 1]),
        (json.dumps([A, B], indent="\t"), [2, 5]),
        (f"[\n{json.dumps(A)},\n{json.dumps(B)}\n]\n", [2, 3]),
        (f"{json.dumps(A, indent=2)}\n{json.dumps(B, indent=2)}\n", [1, 4]),
        ("a: 1\n---\nb: {c: [2]}\n", [1, 3]),
        ("# note\n- a: 1\n- b:\n    c: [2]\n", [2, 3]),
        (f"---\n{json.dumps(A)}\n---\n{json.dumps(B)}\n", [2, 4]),
        ("[{a: 1}, {b: {c: [2]}}]\n", [1, 1]),
    ],
    ids=["lines", "array", "tabs", "unindented", "jq", "yaml", "yaml list", "json in yaml", "flow style"],
)
def test_reports_are_found_with_their_lines_in_every_form(text, lines, save):
    found, above = records(save(text)), 2 * (save is SAVED["blank lines"])
    assert [(record.line - above, record.value) for record in found] == list(zip(lines, [A, B], strict=True))


@pytest.mark.parametrize("wrong", ['{"a": ', "[INFO] starting", "- x", "a: 1", '{"a": None}', "{'a': 1}"])
def test_wrong_lines_cost_no_good_one_wherever_they_stand(wrong):
    found = records("\n".join([*[wrong] * 30, json.dumps(A), wrong, "\ufeff" + json.dumps(B), wrong]))
    assert [(one.line, one.value) for one in found if not isinstance(one.value, BadInput)] == [(31, A), (33, B)]
    assert len(found) == 34


@pytest.mark.parametrize("length", [2000, 50_000])
def test_a_line_too_long_is_skipped_unparsed(length):
    long, good = records(json.dumps({"pad": "x" * length}) + "\n" + json.dumps(A))
    assert (long.value, long.size > 1000, good.line, good.value) == (None, True, 2, A)


def test_a_json_line_is_handed_on_before_the_next_is_read():
    stream = io.BytesIO(b'{"a": 1}\n{"a": 2}\n')
    assert next(read_records(stream, "in", 100, 100)).value == A
    assert stream.tell() == 9


@pytest.mark.parametrize("text", ['[\n{"a": 1},\n{"a": 2', '[\n{"a": 1}\n{"a": 2}\n]', '{\n"a": 1,\n"b"}'])
def test_a_broken_json_document_gives_its_line_and_no_report(text):
    [record] = records(text)
    assert record.explain(record.value)[0].startswith("in:3: not valid JSON")


def test_a_trailing_comma_in_a_json_document_gives_its_line():
    [record] = records('{\n"a": 1,\n}')
    line = 2 if sys.version_info >= (3, 13) else 3  # The comma's own line, or that of the brace after it.
    assert record.explain(record.value)[0].startswith(f"in:{line}: not valid JSON")


@pytest.mark.parametrize(
    "text", ["2026-03-01T06:30:00Z", "2026-03-01 06:30", "2026/3/1 06:30 UTC", "2026-03-01T07:30+01:00[Europe/Berlin]"]
)
def test_a_time_may_be_spelled_in_the_usual_ways(text):
    assert iso(parse_time(text)) == "2026-03-01T06:30:00.000000Z"


def test_an_ambiguous_time_or_duration_is_refused():
    for text in ("01/02/2026", "1772346600", "2026-03-01T06:30[Europe/Berlin]"):
        with pytest.raises(BadInput, match="is not a time"):
            parse_time(text)
    for text in ("P1M", "30", "-PT5S"):
        with pytest.raises(BadInput, match="is not a duration"):
            parse_duration(text)
    with pytest.raises(BadInput, match="minutes or months"):
        parse_duration("1M")
    assert parse_duration("1m") == parse_duration("PT1M") == parse_duration("1MIN")


def test_a_config_saved_as_yml_is_not_passed_over_in_silence(site):
    (site.home / "assetd.yaml").rename(site.home / "assetd.yml")
    assert "Rename it to assetd.yaml" in site.cli("validate", status=2).stderr
