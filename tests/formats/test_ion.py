"""Ion files, as Kestra's own reader sees them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kestra import Kestra

from assetd.formats.ion import ion_lines

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"))
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | TEXT
VALUES = st.recursive(
    SCALARS | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


@given(metadata=st.dictionaries(TEXT, VALUES, max_size=4))
@pytest.mark.slow
def test_any_metadata_survives_an_ion_file(tmp_path_factory, metadata):
    file = tmp_path_factory.getbasetemp() / "metadata.ion"
    file.write_bytes(ion_lines([{"metadata": metadata}] * 2))
    assert file.read_bytes().count(b"\n") == 2
    assert json.dumps(Kestra.read(file)) == json.dumps([{"metadata": metadata}] * 2)
