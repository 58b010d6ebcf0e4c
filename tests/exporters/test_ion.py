"""The exporter's own Ion writer, against amazon-ion."""

import json
from datetime import UTC, datetime

import pytest
from amazon.ion import simpleion
from amazon.ion.equivalence import ion_equals
from hypothesis import example, given
from hypothesis import strategies as st

from assetd.model.times import iso
from assetd.model.values import dumps
from assetd.plugin import ion_lines
from assetd_exporters import ion
from support.shipping import published, shipped, shipper, to_files
from support.site import report, table

TIME = "2026-03-01T06:00:00.000000Z"
WORDS = ["null", "true", "false", "nan", "inf", "null.int", "$0", "$01", "$" + "9" * 30, "$1a", "$", "$ion_1_0"]
PIECES = [
    *WORDS,
    "created",
    TIME,
    *"\\\"'/\a\b\t\n\v\f\r\x01\x1f\x7f\x85\u2028\uffff😀é٣ :,{}1",
    "u0022",
    "'''",
    "//",
    "/*",
]
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.lists(
    st.sampled_from(PIECES), max_size=4
).map("".join)
TIMES = st.datetimes(timezones=st.just(UTC)).map(iso)
NUMBERS = st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT | TIMES,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


def texts(text, *names):
    """A field for each name. No two have the same text, so that a mix-up shows."""
    return {name: text and text + name for name in names}


def asset(metadata, text="a", optional=None, time=TIME):
    names = texts(text, "id") | texts(optional, "namespace") | texts(text, "type")
    names |= texts(optional, "displayName", "description")
    return names | {"metadata": metadata, "created": time, "updated": time and TIME} | texts(text, "tenantId")


def event(inputs, outputs, text="a", optional=None, revision=None, start=TIME, end=TIME):
    run = {"position": 1} | texts(text, "tenantId", "namespace", "flowId") | {"flowRevision": revision}
    run |= texts(optional, "executionId") | texts(text, "taskId") | texts(optional, "taskRunId")
    run |= {"state": "FAILED"} | texts(optional, "errorMessage")
    return run | {"startDate": start, "endDate": end, "inputs": inputs, "outputs": outputs, "timestamp": TIME}


ASSETS = st.lists(
    st.builds(asset, st.dictionaries(TEXT, VALUES, max_size=4), TEXT, st.none() | TEXT, st.none() | TIMES), max_size=2
)
EVENTS = st.builds(event, ASSETS, ASSETS, TEXT, st.none() | TEXT, st.none() | st.integers(1, 99), TIMES, TIMES)


def by_amazon_ion(body):
    def with_times(fields, *names):
        return fields | {name: fields[name] and datetime.fromisoformat(fields[name]) for name in names}

    sides = {side: [with_times(one, "created", "updated") for one in body[side]] for side in ("inputs", "outputs")}
    return ion_lines([with_times(body, "startDate", "endDate", "timestamp") | sides])


@given(EVENTS)
@example(event([asset({piece: piece for piece in [*PIECES, "", "a\n", "\\\"'", "x" * 100 + "'"]})], []))
@example(event([asset({"n": [0.0, -0.0, 1.0, 0.1, 1e16, 1e20, 1e-7, 5e-324, 1.7e308, 2**64 - 1, -(2**63)]})], []))
@example(event([asset({"an asset": asset({}), **event([asset({})], [])})], []))
@example(event([], [asset({}) | {"partitions": [TIME]}]) | {"relayed": {"via": ["urn:a"], "timestamp": TIME}})
@pytest.mark.slow
def test_any_event_is_written_as_amazon_ion_writes_it(body):
    ours, theirs = ion.line(dumps(body)), by_amazon_ion(body)

    assert ion_equals(simpleion.loads(ours.encode()), simpleion.loads(theirs))
    assert ours.encode() == theirs
    assert ion.line(json.dumps(body)) == ours  # This spells what is not ASCII as escapes, with surrogate pairs.


def test_stored_events_are_shipped_as_amazon_ion_writes_them(site):
    shipper(site, to_files(), to_files("ion", format="ION"))
    rich = table("a", share=0.1, note='"größer"\n', created=TIME, columns=[{"it's": None}])
    site.report(report(rich | {"partition": "2026-03-01"}, startDate="2026-03-01T07:00+01:00"))
    site.report(report("b", inputs=[{"id": "a"}]), report("never", state="FAILED", errorMessage="no\troom"))

    site.cli("ship")

    [file], events = published(site, "ion"), shipped(site)
    assert (events[0]["outputs"][0]["partitions"], events[2]["outputs"][0]["created"]) == (["2026-03-01"], None)
    assert file.read_bytes() == b"".join(map(by_amazon_ion, events))
