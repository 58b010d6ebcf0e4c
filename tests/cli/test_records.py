"""Reports as people write and save them."""

import io
import json
import sys

import pytest

from assetd.cli.records import read_records
from assetd.model.errors import BadInput
from assetd.model.limits import Limits
from assetd.model.reports import parse_report
from support.site import report, table
from support.texts import BOMB, SAVED

A, B = {"a": 1}, {"b": {"c": [2]}}


def records(text, longest=1000, largest=10_000):
    return list(read_records(io.BytesIO(text.encode()), "in", longest, largest))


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
    assert (record.line, str(record.value)[:14]) == (3, "not valid JSON")


def test_a_trailing_comma_in_a_json_document_gives_its_line():
    [record] = records('{\n"a": 1,\n}')
    line = 2 if sys.version_info >= (3, 13) else 3  # The comma's own line, or that of the brace after it.
    assert (record.line, str(record.value)[:14]) == (line, "not valid JSON")
