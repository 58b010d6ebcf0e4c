import pytest

from assetd.app import lineage
from assetd.model.actors import Actor
from assetd.model.errors import BadInput
from assetd.storage import executions
from assetd.triggers.by_hand import Cue, execution_for
from support.postgres import run
from support.site import FAR_CRON, OPERATOR, loaded, on_events, table, task
from support.triggers import age, drain, load_triggers, starts, tick, write


def by_hand(site, actor=OPERATOR, **cue):
    [mart] = loaded(site.home / "flows")
    return run(execution_for(site.runtime, actor, mart.flow, 1, Cue(**cue)))


def schedule(id="daily", cron="0 6 * * *", **properties):
    return task(id, "core.trigger.Schedule", cron=cron, **properties)


def day_of(asset_id, day, **metadata):
    return table(asset_id, **metadata) | {"partition": day}


def test_an_event_gives_what_the_trigger_gave_for_the_latest_one_that_it_matches(site):
    load_triggers(site, on_events(assetId="orders", metadataQuery=[{"field": "tier", "value": "gold"}]))
    write(site, table("orders", tier="gold", n=1), table("orders", n=2), chain=["acme.other/on"])
    write(site, *(table("orders", tier="lead", n=n) for n in range(3, 300)))
    drain(site)
    real, execution = starts(site)[-1], by_hand(site, event="orders")
    assert (execution.trigger_id, execution.trigger) == (real["trigger_id"], real["trigger"])
    assert execution.trigger["asset"]["metadata"]["n"] == 2
    assert execution.chain == ("acme.mart/on",) and execution.origin > real["origin"]


def test_without_a_match_it_takes_the_latest_write_and_without_any_event_it_makes_one_up(site):
    query = [{"field": "a.b", "type": "GREATER_THAN", "value": 5}]
    load_triggers(site, on_events(events=["DELETED"], namespace="shop", metadataQuery=query))
    write(site, table("orders", n=1), table("orders", n=2))
    asset = by_hand(site, event="orders").trigger["asset"]
    assert (asset["event"], asset["metadata"]) == ("UPDATED", {"n": 2})
    asset = by_hand(site, event="unheard_of").trigger["asset"]
    assert (asset["event"], asset["namespace"], asset["metadata"]) == ("DELETED", "shop", {"a": {"b": 6}})


def test_an_alias_leads_to_its_asset_unless_the_actor_does_not_see_that(site):
    load_triggers(site, on_events("by_alias", assetId="old"), on_events("other", assetId="payments"))
    write(site, table("orders", namespace="vault", rows=3))
    site.call(lineage.alias, "orders", "old")
    for name in ("old", "orders"):
        execution = by_hand(site, event=name)
        assert (execution.trigger_id, execution.trigger["asset"]["metadata"]) == ("by_alias", {"rows": 3})
    hidden = by_hand(site, Actor("token:ci", scope=("acme",), access="operate"), event="old").trigger["asset"]
    assert (hidden["id"], hidden["namespace"], hidden["metadata"]) == ("old", "acme", {})


def test_a_join_gets_its_other_inputs_for_the_partition_of_the_event(site):
    load_triggers(site, on_events(allOf=["orders", "payments"], partitionBy="DAY"))
    write(site, day_of("orders", "2026-03-01"), day_of("payments", "2026-03-01"), day_of("payments", "2026-03-02"))
    execution = by_hand(site, event="orders")
    assert execution.partition == execution.trigger["partition"] == "2026-03-01"
    assert [(one["id"], one["partitions"]) for one in execution.trigger["assets"]] == [
        ("payments", ["2026-03-01"]),
        ("orders", ["2026-03-01"]),
    ]
    assert [one["id"] for one in by_hand(site, partition="2026-03-02").trigger["assets"]] == ["payments"]


def test_no_partition_is_made_up_for_a_real_run(site):
    load_triggers(site, on_events(assetId="orders", partitionBy="DAY"))
    with pytest.raises(BadInput, match=r"orders has no event that names one. Use --partition"):
        by_hand(site, event="orders")
    write(site, "orders")
    with pytest.raises(BadInput, match=r"it names no partition. Use --partition"):
        by_hand(site, event="orders")


def test_a_date_is_in_the_schedules_zone_and_a_day_is_its_first_tick(site):
    load_triggers(site, schedule(timezone="Asia/Tokyo"))
    for typed in ("2026-03-01", "2026/3/1 06:00", "2026-02-28T21:00Z"):
        assert by_hand(site, date=typed).trigger == {
            "date": "2026-03-01T06:00:00.000000+09:00",
            "previous": "2026-02-28T06:00:00.000000+09:00",
            "next": "2026-03-02T06:00:00.000000+09:00",
        }
    assert by_hand(site, date="2026-03-01T07:30").trigger["date"] == "2026-03-01T07:30:00.000000+09:00"


def test_a_date_does_not_use_up_its_tick(site):
    load_triggers(site, schedule(cron=FAR_CRON))
    age(site, days=366)
    execution = by_hand(site, date=site.sql.value("SELECT due FROM assetd.triggers").isoformat())
    run(executions.enqueue(site.db, [execution]))
    tick(site)
    assert [row["trigger"] for row in site.executions()] == [execution.trigger] * 2


def test_a_deadline_says_what_was_missing_at_that_date(site):
    load_triggers(site, schedule(allOf=["orders"]) | {"type": "assetd.trigger.Deadline"})
    assert by_hand(site, date="2020-03-01").trigger["missing"] == ["orders"]


def test_cues_that_conflict_or_do_not_fit_are_refused(site):
    load_triggers(site, on_events("a"), on_events("b"))
    assert by_hand(site).trigger is None
    for cue, message in [
        ({"event": "orders", "date": "2026-03-01"}, "--event and --date each say"),
        ({"trigger": "a"}, "Add --event, --date or --partition"),
        ({"event": "orders"}, "Add --trigger with one of: a, b"),
        ({"event": "orders", "trigger": "c"}, "has no EventTrigger 'c'"),
        ({"event": "not an id", "trigger": "a"}, "event: .*not an id"),
        ({"date": "2026-03-01"}, "has no Schedule, so --date does not fit"),
        ({"partition": "2026-03-01", "trigger": "a"}, "no trigger with `partitionBy`"),
    ]:
        with pytest.raises(BadInput, match=message):
            by_hand(site, **cue)
    load_triggers(site, schedule())
    for typed in ("tomorrow-ish", "", "0001-01-01", "9999-12-31T23:00"):
        with pytest.raises(BadInput, match="--date"):
            by_hand(site, date=typed)
