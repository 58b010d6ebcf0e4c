"""The merge rules, events and locks, on a ledger with no database."""

from datetime import UTC, datetime, timedelta

import pytest

from assetd.catalog import reports
from assetd.catalog.ledger import Ledger
from assetd.model.actors import Actor
from assetd.model.assets import EXTERNAL, Declaration
from assetd.model.errors import BadInput, Exists, Forbidden, Locked, NotFound
from assetd.model.problems import validate
from assetd.model.reports import Report
from assetd.model.times import iso
from support.site import TABLE, report, table

START = datetime(2026, 3, 1, tzinfo=UTC)
ANYONE, ANN, BEN = Actor(), Actor("user:ann"), Actor("user:ben")
TTL = timedelta(minutes=5)


def new_ledger(allowed=None):
    return Ledger(START, "main", allowed or {}, {}, set(), 0, 0, 10**9)


def later(ledger, minutes=1):
    """The next transaction."""
    now = ledger.now + timedelta(minutes=minutes)
    positions = ledger.event_position, ledger.lineage_position
    return Ledger(now, "main", ledger.allowed_namespaces, ledger.entries, ledger.seen, *positions, 10**9)


def record(ledger, *outputs, actor=ANYONE, **fields):
    return reports.record(ledger, validate(Report, report(*outputs, **fields)), actor)


def holding(*outputs, **fields):
    ledger = new_ledger()
    record(ledger, *outputs, **fields)
    return later(ledger)


def events(ledger):
    return [(event.kind, event.asset["id"]) for event in ledger.events]


def asset(ledger, id):
    return ledger.entries[id].asset


def test_a_run_gives_its_writes_then_its_uses_then_one_lineage_event():
    ledger = new_ledger()
    receipt = record(ledger, "mart", inputs=[{"id": "raw"}])
    assert events(ledger) == [("CREATED", "raw"), ("CREATED", "mart"), ("USED", "raw"), ("USED", "mart")]
    assert [event.position for event in ledger.events] == [1, 2, 3, 4]
    [lineage] = ledger.lineage
    assert (lineage["inputs"], lineage["outputs"]) == ([asset(ledger, "raw")], [asset(ledger, "mart")])
    assert receipt.position == lineage["position"] == 1


def test_a_write_replaces_what_it_gives_keeps_the_rest_and_merges_metadata_shallowly():
    ledger = holding(table("t", rows=1, owner="ann", nested={"a": 1}) | {"displayName": "T", "description": "old"})
    record(ledger, {"id": "t", "description": "new", "metadata": {"rows": 2, "owner": "ann", "nested": {"b": 2}}})
    assert asset(ledger, "t") == {
        "id": "t",
        "namespace": "acme",
        "type": TABLE,
        "displayName": "T",
        "description": "new",
        "metadata": {"rows": 2, "owner": "ann", "nested": {"b": 2}},
        "created": iso(START),
        "updated": iso(ledger.now),
        "tenantId": "main",
    }
    assert ledger.events[0].changed == ["rows", "nested"]


def test_a_write_that_changes_nothing_is_still_an_update():
    ledger = holding("t")
    record(ledger, "t")
    assert events(ledger) == [("UPDATED", "t"), ("USED", "t")]


def test_an_event_keeps_the_asset_as_it_stood():
    ledger = new_ledger()
    record(ledger, table("t", rows=1))
    record(ledger, table("t", rows=2))
    assert [event.asset["metadata"]["rows"] for event in ledger.events] == [1, 1, 2, 2]


@pytest.mark.parametrize("metadata", [{"owner": "ann"}, '{"owner": "ann"}'])
def test_unknown_keys_of_an_entry_become_metadata(metadata):
    ledger = holding({"id": "t", "type": TABLE, "system": "pg", "owner": "ben", "metadata": metadata})
    assert asset(ledger, "t")["metadata"] == {"system": "pg", "owner": "ann"}


def test_null_removes_a_key_only_in_a_write_by_hand():
    ledger = holding(table("t", a=1, b=2))
    record(ledger, table("t", a=None))
    assert ledger.put(Declaration(id="t", metadata={"b": None}), ANN)["metadata"] == {"a": None}


def test_an_unknown_input_is_a_placeholder_whose_first_real_write_is_an_update():
    ledger = holding(inputs=[{"id": "raw"}], namespace="acme.sales")
    assert (asset(ledger, "raw")["type"], asset(ledger, "raw")["namespace"]) == (EXTERNAL, "acme.sales")
    record(ledger, "raw")
    assert events(ledger)[0] == ("UPDATED", "raw")
    record(ledger, {"id": "raw", "type": EXTERNAL})
    assert asset(ledger, "raw")["type"] == TABLE


def test_reading_changes_an_asset_only_if_it_gives_another_type():
    ledger = holding("t")
    record(ledger, inputs=[table("t", rows=9), {"id": "t"}])
    assert events(ledger) == [("USED", "t")]
    record(ledger, inputs=[{"id": "t", "type": "View"}])
    assert events(ledger)[1:] == [("UPDATED", "t"), ("USED", "t")]
    assert (asset(ledger, "t")["type"], asset(ledger, "t")["metadata"]) == ("View", {})


@pytest.mark.parametrize("state", ["FAILED", "KILLED"])
def test_a_failed_run_uses_its_outputs_and_writes_none(state):
    ledger = holding(table("old", rows=1))
    record(ledger, table("old", rows=2), table("new", rows=3), state=state)
    failures = [("FAILED", "old"), ("FAILED", "new")] if state == "FAILED" else []
    assert events(ledger) == [*failures, ("USED", "old"), ("USED", "new")]
    assert [event.asset["metadata"]["rows"] for event in ledger.events[-2:]] == [1, 3]
    assert list(ledger.entries) == ["old"]
    assert ledger.entries["old"].failed == ledger.now
    record(ledger, "old")
    assert ledger.entries["old"].failed is None


def test_a_new_output_without_a_type_refuses_the_whole_report():
    ledger = new_ledger()
    with pytest.raises(BadInput, match="untyped is new and has no type"):
        record(ledger, "fine", {"id": "untyped"}, taskRunId="1")
    assert (ledger.entries, ledger.events, ledger.seen) == ({}, [], set())


def test_an_id_named_twice_in_a_run_is_written_and_used_once():
    ledger = new_ledger()
    record(ledger, table("t", a=1), table("t", b=2), inputs=[{"id": "t"}])
    assert events(ledger) == [("CREATED", "t"), ("USED", "t")]
    assert asset(ledger, "t")["metadata"] == {"a": 1, "b": 2}


def test_a_run_with_no_assets_leaves_no_lineage():
    ledger = new_ledger()
    assert record(ledger).position is None
    assert ledger.lineage == []


def test_a_repeat_has_the_same_job_run_and_state():
    ledger = holding("t", taskRunId="1")
    assert record(ledger, "other", taskRunId="1").duplicate
    assert ledger.events == []
    for other in ({"state": "FAILED"}, {"taskId": "x"}, {"flowId": "x"}, {"namespace": "x"}, {"taskRunId": "2"}):
        assert not record(ledger, "t", **{"taskRunId": "1"} | other).duplicate
    assert [record(ledger, "t").duplicate for _ in range(2)] == [False, False]


def test_deleting_carries_the_last_state_and_the_next_write_creates_afresh():
    ledger = holding(table("t", rows=1))
    with pytest.raises(Exists):
        ledger.create(Declaration(id="t", type=TABLE), ANN)
    ledger.delete("t", ANN)
    with pytest.raises(NotFound):
        ledger.delete("t", ANN)
    record(ledger, "t")
    assert [(event.kind, event.asset["metadata"]) for event in ledger.events[:2]] == [
        ("DELETED", {"rows": 1}),
        ("CREATED", {}),
    ]


def test_a_lock_refuses_others_writes_deletes_and_locks_but_no_read():
    ledger = holding("t")
    ledger.lock("t", TTL, ANN)
    assert list(record(ledger, "t", "free", actor=BEN).refused) == ["t"]
    assert [output["id"] for output in ledger.lineage[-1]["outputs"]] == ["free"]
    assert ("UPDATED", "t") not in events(ledger)
    assert record(ledger, inputs=[{"id": "t"}], actor=BEN).refused == {}
    with pytest.raises(Locked, match="locked by user:ann until 2026-03-01T00:06"):
        ledger.delete("t", BEN)
    with pytest.raises(Locked):
        ledger.lock("t", TTL, BEN)
    assert not ledger.unlock("t", BEN, anyones=False)
    assert ledger.unlock("t", BEN, anyones=True)


def test_its_owners_writes_extend_a_lock_until_it_runs_out():
    ledger = holding("t")
    ledger.lock("t", TTL, ANN)
    ledger = later(ledger, 4)
    assert not record(ledger, "t", actor=ANN).refused
    assert record(later(ledger, 4), "t", actor=BEN).refused
    assert not record(later(ledger, 5), "t", actor=BEN).refused


@pytest.mark.parametrize(
    ("writer", "allowed"),
    [("bank", True), ("bank.loans", True), ("data.etl", True), ("database", False), ("acme", False)],
)
def test_a_ruled_namespace_takes_writes_only_from_itself_and_those_allowed(writer, allowed):
    ledger = new_ledger({"bank": ["data"]})
    record(ledger, table("held", "bank"), namespace="bank")
    receipt = record(ledger, table("new", "bank.loans"), table("held", "elsewhere"), namespace=writer)
    assert list(receipt.refused) == ([] if allowed else ["new", "held"])


def test_a_token_reports_and_writes_only_within_its_namespaces():
    ledger, token = holding(table("theirs", "bank")), Actor(scope=("acme",))
    assert list(record(ledger, "ours", "theirs", actor=token).refused) == ["theirs"]
    with pytest.raises(Forbidden):
        record(ledger, "ours", namespace="bank", actor=token)
