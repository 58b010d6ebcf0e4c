"""The readers of large JSON and YAML give what those of small input give."""

import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from assetd.config import documents
from assetd.model.errors import BadInput, Interrupted
from assetd.model.values import loads
from assetd.web import pieces
from support.postgres import run

TEXT = st.text('ab"\\[]{},: é\n')
VALUES = st.recursive(
    st.none() | st.integers() | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=15
)
PADDING = "# padding\n" * 4000


def outcome(read, *arguments):
    try:
        return read(*arguments)
    except BadInput:
        return BadInput


@given(
    VALUES,
    st.integers(0, 20),
    st.integers(2, 40),
    st.integers(0, 200),
    st.sampled_from(["", *'",:[]{}\\ 1']),
    st.booleans(),
)
def test_json_read_in_pieces_is_the_same_or_as_wrong(value, depth, piece, place, slip, indented):
    text = "[" * depth + json.dumps(value, indent=1 if indented else None) + "]" * depth
    place %= len(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "PIECE", piece)
        for data in map(
            str.encode, (text, text[:place] + slip + text[place + 1 :], text[:place] + slip + text[place:])
        ):
            assert outcome(run, pieces.Span.of(data).read()) == outcome(loads, data)


@pytest.mark.parametrize(
    "text",
    [
        "[on, no, 12:30, 2026-03-01, 007, 0x1f, 1e3, ~, '1', !!str 1, !!int '2', http://a/b?c]",
        "a: &base {b: 1, c: [2]}\nd: {<<: *base, b: 3}\n&key e: *key",
        'a: |\n  one\n  two\nb: >-\n  three\n  four\n---\nc: "\\u00e9\\t"',
        "- &a:b c\n- *a:b",
        "- &a: b",
        "a: !\nb: [:c]",
        "a: !",
        "a: b\x85c: d",
        "%YAML 1.1\n---\n[on, 1:30]",
        "a: 1\na: 2",
        "a: [1}",
        "a: *nowhere",
    ],
)
def test_large_yaml_means_what_small_yaml_does(text):
    def read(whole):
        try:
            return [(one.value, one.lines) for one in documents.parse(whole.encode(), "in", 10**6, "")]
        except BadInput as error:
            return str(error)

    assert read(f"{text}\n{PADDING}") == read(f"{text}\n# padding\n")


def test_reading_yaml_can_be_stopped():
    stop = threading.Event()
    stop.set()
    with pytest.raises(Interrupted):
        documents.parse(b"a: 1", "in", 100, "", stop=stop)
