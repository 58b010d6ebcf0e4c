"""The reader of large JSON gives what that of small JSON gives."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from assetd.model.errors import BadInput
from assetd.model.values import loads
from assetd.web import pieces
from support.postgres import run

TEXT = st.text('ab"\\[]{},: é\n')
VALUES = st.recursive(
    st.none() | st.integers() | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=15
)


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
