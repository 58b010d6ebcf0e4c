"""What the client takes and refuses before it sends anything."""

import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal

import numpy
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from assetd import client
from assetd.client import Client, Run
from assetd.model.assets import BUILT_IN_TYPES
from assetd.model.errors import BadInput
from assetd.model.limits import Limits
from assetd.model.partitions import is_key
from assetd.model.reports import parse_report
from support.site import report

LOOP = {}
LOOP["again"] = LOOP


def test_the_client_imports_only_the_standard_library():
    code = "import sys; before = set(sys.modules); import assetd.client; print(*set(sys.modules) - before)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert {name for name in imported if name.split(".")[0] not in sys.stdlib_module_names} == {
        "assetd",
        "assetd.client",
    }


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (float("nan"), ValueError, "metadata['x'] is nan"),
        ([1, numpy.float32("inf")], ValueError, "metadata['x'][1] is inf"),
        (Decimal("NaN"), ValueError, "metadata['x'] is NaN"),
        (2**64, ValueError, "metadata['x'] is an integer past 64 bits"),
        ({"y": "a\0"}, ValueError, "metadata['x']['y'] holds a NUL"),
        ({"\ud800": 1}, ValueError, "a key of metadata['x'] holds a NUL or half a surrogate pair"),
        (LOOP, ValueError, "is nested more than 32 deep, or holds itself"),
        ({1}, TypeError, "metadata['x'] is a set"),
        (b"x", TypeError, "metadata['x'] is a bytes"),
        (timedelta(1), TypeError, "metadata['x'] is a timedelta"),
        (numpy.timedelta64(1, "ns"), TypeError, "metadata['x'] is a duration"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_metadata_that_cannot_be_stored_fails_at_its_call(value, error, message):
    with pytest.raises(error) as raised:
        Run().writes("a", metadata={"x": value})
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.reads("s3://lake/a"), "asset cannot be 's3://lake/a'. Use 1 to 150"),
        (lambda run: run.writes("a", namespace="Acme"), "namespace cannot be 'Acme'"),
        (lambda run: run.writes("a", metadata=[1]), "metadata must be a dict"),
        (lambda run: run.writes("a", partition=[]), "partition lists no key"),
        (lambda run: run.writes("a", partition=[date(2026, 3, 1), None]), "partition cannot be None"),
        (lambda run: run.writes("a", partition=1.5), "partition cannot be 1.5"),
        (lambda run: run.check("a", "rows", passed="false"), "passed must be True or False"),
        (lambda run: run.check("a", "rows", passed=True, severity="INFO"), "Use ERROR or WARN"),
    ],
)
def test_a_wrong_argument_fails_at_its_call(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(Run())


def takes(call):
    try:
        call()
    except (ValueError, BadInput):
        return False
    return True


@given(st.text("aZ0._:- /\n\0é", max_size=3), st.sampled_from([1, 150, 151, 250, 251, 500, 501]))
@example("a", 150)
@example("a", 151)
@example("a", 251)
@example("a", 501)
def test_the_clients_rules_for_names_are_the_daemons(text, times):
    text *= times

    def daemon_takes(**entry):
        return takes(lambda: parse_report(report({"id": "a"} | entry), 0, Limits()))

    assert takes(lambda: Run().writes(text)) == daemon_takes(id=text)
    assert takes(lambda: Run().writes("a", namespace=text)) == daemon_takes(namespace=text)
    assert takes(lambda: Run().writes("a", type=text)) == daemon_takes(type=text)
    assert takes(lambda: Run().writes("a", partition=text)) == is_key(text)


@pytest.mark.parametrize("depth", [32, 33])
def test_the_clients_types_and_depth_are_the_daemons(depth):
    nested = 1
    for _ in range(depth):
        nested = {"a": nested}

    by_daemon = takes(lambda: parse_report(report({"id": "a", "metadata": nested}), 0, Limits()))
    assert takes(lambda: Run().writes("a", metadata=nested)) == by_daemon == (depth == 32)
    assert client._TYPES == BUILT_IN_TYPES


@pytest.mark.parametrize(
    ("url", "token", "message"),
    [
        ("localhost:8470", "s3cret", "the URL 'localhost:8470' is not of the form"),
        ("http://localhost:84x", None, "the URL 'http://localhost:84x'"),
        ("http://local..host", None, "the URL 'http://local..host'"),
        ("http://me:s3cret@localhost", None, "the URL '***@localhost'"),
        ("http://localhost?token=s3cret", None, "the URL 'http://localhost?***'"),
        ("s3cret", "http://localhost", "Call Client(url, token)"),
        ("http://localhost", "s3cret\nX: y", "holds a control character"),
    ],
)
def test_a_malformed_url_or_token_is_named_at_once_and_without_the_token(url, token, message):
    with pytest.raises(ValueError) as raised:
        Client(url, token)
    assert message in str(raised.value)
    assert "s3cret" not in str(raised.value)
