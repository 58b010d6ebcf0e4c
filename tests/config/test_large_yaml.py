"""The reader of large YAML gives what that of small YAML gives."""

import threading

import pytest

from assetd.config import documents
from assetd.model.errors import BadInput, Interrupted

PADDING = "# padding\n" * 4000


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
