"""What is wrong, by cause: what stands, what has recovered, and what follows from what."""

import json
import re

import pytest

from assetd.app import mending, readiness, troubles
from assetd.model.actors import Actor
from support.api import event
from support.intake import RULES
from support.lineage import store_flows
from support.readiness import JOIN, build, check, checked, finish, mart, part, sent, writing, wrote
from support.site import FAR_CRON, OPERATOR, feeds, on_events, report, table, task
from support.triggers import age, drain, tick

TEAM = Actor("token:team", scope=("acme",))
DAYS = [f"2026-03-{day:02}" for day in range(1, 31)]
_END = """
    INSERT INTO assetd.executions (id, flow, revision, state, error, partition, depth, origin, chain, ended)
    SELECT left(md5(random()::text), 22), $1, 1, $2, $3, key, 0, now(), '[]', clock_timestamp()
    FROM unnest($4::text[]) key RETURNING id
"""


def ended(site, flow, state="FAILED", keys=(None,), error="boom"):
    """Stores an execution that has ended for each partition key, and gives the id of the last."""
    return site.sql(_END, flow, state, error, list(keys))[-1]["id"]


def deployed(site, *ids, **properties):
    flows = [site.flow(id, **properties) for id in ids]
    store_flows(site)
    return flows


def wrong(site, actor=OPERATOR):
    """For the words of each trouble, those of what it holds up."""
    found = site.call(troubles.current, actor=actor)["troubles"]
    return {one["summary"]: [held["summary"] for held in one["holdsUp"]] for one in found}


def pass_deadline(site, *all_of, **properties):
    deadline = {"id": "by", "type": "assetd.trigger.Deadline", "cron": FAR_CRON, "allOf": all_of}
    site.flow("late", triggers=[deadline | properties])
    store_flows(site)
    site.sql("UPDATE assetd.triggers SET due = now() WHERE id = 'by'")
    tick(site)
    finish(site, "acme.late")


def test_a_noisy_flow_is_one_entry_and_pushes_out_no_other(site):
    quiet, noisy = deployed(site, "quiet", "noisy")
    ended(site, quiet)
    ended(site, noisy, keys=[None] * 3000)

    assert list(wrong(site)) == ["acme.noisy has failed 100+ times", "acme.quiet has failed"]


def test_a_flow_that_has_succeeded_since_is_recovered_and_counts_anew(site):
    [flow] = deployed(site, "load")
    ended(site, flow, keys=[None] * 3)
    ended(site, flow, "SUCCESS")
    found = site.call(troubles.current)
    assert (found["troubles"], [one["flow"] for one in found["recovered"]]) == ([], [flow])

    ended(site, flow, keys=[None] * 2)
    ended(site, flow, "CANCELLED")
    assert (wrong(site), site.call(troubles.current)["recovered"]) == ({"acme.load has failed 2 times": []}, [])


def test_a_success_that_ended_before_a_slow_failure_does_not_mend_it(site):
    [flow] = deployed(site, "load")
    slow = ended(site, flow)
    ended(site, flow, "SUCCESS")
    site.sql("UPDATE assetd.executions SET ended = now() WHERE id = $1", slow)

    assert list(wrong(site)) == ["acme.load has failed"]


def test_only_its_own_flow_and_partition_mend_a_failed_partition(site):
    flow, other = deployed(site, "load", "other")
    ended(site, flow, "SUCCESS", DAYS)
    ended(site, flow, keys=DAYS)
    assert list(wrong(site)) == ["30 partitions of acme.load have failed"]

    ended(site, flow, "SUCCESS", [*DAYS[1:], None])
    ended(site, other, "SUCCESS", DAYS)
    assert list(wrong(site)) == ["acme.load has failed for 2026-03-01"]

    ended(site, flow, "WARNING", DAYS[:1])
    assert wrong(site) == {}


def test_it_says_so_if_a_flow_has_too_many_failed_partitions_to_read(site):
    [flow] = deployed(site, "load")
    keys = [f"key{number:04}" for number in range(2100)]
    ended(site, flow, keys=keys)
    assert list(wrong(site)) == ["100+ partitions of acme.load have failed"]

    ended(site, flow, "SUCCESS", keys[1:])
    assert site.call(troubles.current)["leftOut"] == [
        "acme.load has failed for so many partitions that not all were read"
    ]


def failed_to_write(site, flow_id, asset_id):
    """Stores a failed execution with the report of its task, and gives its id."""
    execution = ended(site, f"acme.{flow_id}")
    wrote(site, asset_id, flowId=flow_id, state="FAILED", executionId=execution)
    site.sql("DELETE FROM assetd.jobs")  # A report from outside has also counted as a job's.
    return execution


def remedies(site):
    return [one["remedy"] for trouble in site.call(troubles.current)["troubles"] for one in trouble["findings"]]


@pytest.mark.parametrize("retire", ["remove", "disable"])
def test_the_failure_of_a_retired_flow_counts_only_while_it_holds_something_up(site, retire):
    deployed(site, "load")
    mart(site, allOf=["orders", "payments"])
    failed_to_write(site, "load", "orders")
    assert wrong(site) == {"acme.load has failed": ["orders was not written"]}

    site.flow("load", disabled=True) if retire == "disable" else (site.home / "flows/acme.load.yml").unlink()
    store_flows(site)
    assert wrong(site) == {}

    wrote(site, "payments")
    [held_up] = wrong(site).values()
    assert "acme.mart waits for orders" in held_up and remedies(site) != ["RUN"]


def test_no_remedy_is_offered_that_would_be_refused_or_is_under_way(site):
    mart(site, assetId="orders", when="{{ trigger.asset.metadata.rows > 1 }}")
    wrote(site, "orders")
    assert remedies(site) == [None]
    ended(site, "acme.mart", "SUCCESS")

    deployed(site, "load")
    execution = failed_to_write(site, "load", "payments")
    assert remedies(site) == ["RETRY"]
    site.call(mending.retry, execution)
    assert "acme.load has failed to write payments, and is trying again" in wrong(site)
    assert not any(remedies(site))


def test_a_subflow_that_has_failed_as_often_as_its_parent_is_retried_through_that(site):
    child, parent = deployed(site, "child", "parent")
    for _ in range(2):
        ended(site, parent, error=f"call: the subflow {child} ({ended(site, child)}) ended FAILED")

    assert wrong(site) == {"acme.child has failed 2 times": ["acme.parent has failed 2 times"]}
    assert remedies(site) == [None]


def test_a_job_that_fails_for_one_partition_is_not_mended_by_writing_another(site):
    wrote(site, "orders", DAYS[0], state="FAILED", errorMessage="no file")
    assert wrong(site) == {"The task load of acme.outside has failed": ["orders was not written"]}

    wrote(site, "orders", DAYS[1])
    [trouble] = site.call(troubles.current)["troubles"]
    assert trouble["summary"] == "acme.outside has failed to write orders"
    assert (trouble["findings"][0]["partitions"], trouble["findings"][0]["error"]) == (DAYS[:1], "no file")

    wrote(site, "orders", DAYS[0])
    assert wrong(site) == {}


def test_a_failed_check_has_under_it_the_groups_that_it_holds_and_the_deadline_that_they_miss(site):
    mart(site, writing("revenue", inputs=["orders"]), assetId="orders", partitionBy="DAY", checks="NOT_FAILED")
    sent(site, report(part("orders", DAYS), checks=[check("orders", False, partition=DAYS)]))
    pass_deadline(site, "revenue", partition=DAYS[0])

    assert wrong(site) == {
        "30 checks have failed on orders: no_nulls": [
            "revenue has missed the deadline of acme.late",
            "30 groups of acme.mart wait for orders to pass its checks",
        ]
    }

    checked(site, check("orders", partition=DAYS))
    finish(site)
    assert wrong(site) == {"revenue has missed the deadline of acme.late": []}
    wrote(site, "revenue", DAYS[1])
    assert len(wrong(site)) == 1
    wrote(site, "revenue", DAYS[0])
    assert wrong(site) == {}


def test_a_group_is_under_the_failure_of_its_own_partition_and_else_counts_only_after_long(site):
    mart(site, writing("revenue", inputs=["orders", "payments"]), **JOIN)
    wrote(site, "orders", DAYS[:3])
    assert wrong(site) == {}

    wrote(site, "payments", DAYS[0], state="FAILED", flowId="pay")
    wrote(site, "payments", "2026-04-01", flowId="pay")
    failure = {"acme.pay has failed to write payments": ["acme.mart waits for payments"]}
    assert wrong(site) == failure

    age(site, hours=7)
    pass_deadline(site, "revenue", partition=DAYS[1])
    long = {"2 groups of acme.mart wait for payments": ["revenue has missed the deadline of acme.late"]}
    assert wrong(site) == failure | long | {"acme.mart waits for orders": []}


def test_the_groups_that_a_failure_holds_are_found_among_thousands(site):
    mart(site, allOf=["orders", "payments"], partitionBy="KEY", checks="NOT_FAILED")
    keys = [f"key{number:04}" for number in range(1000)]
    wrote(site, "payments", keys)
    sent(site, report(part("orders", keys[500]), checks=[check("orders", False, partition=keys[500])]))

    found = site.call(troubles.current)
    assert [held["partitions"] for one in found["troubles"] for held in one["holdsUp"]] == [keys[500:501]]
    assert found["leftOut"] == ["So many groups wait in acme.mart that not all were read"]


def test_a_deadline_without_a_partition_is_made_up_by_any_write(site):
    pass_deadline(site, "orders", "payments")
    wrote(site, "orders")

    assert wrong(site) == {"payments has missed the deadline of acme.late": []}


def answer(site, asset_id):
    """The root cause that `why` gives for a whole asset."""
    cause = site.call(readiness.why, asset_id)[-1]
    return cause["asset"], cause["partition"], cause["reason"]


def test_a_group_that_has_expired_is_wrong_until_its_partition_has_run(site):
    mart(site, writing("revenue", inputs=["orders", "payments"]), **JOIN, expireAfter="PT1H")
    wrote(site, "orders", DAYS[0])
    age(site, hours=2)
    drain(site)
    sent(site, report(part("orders", DAYS[1]), part("payments", DAYS[1])))
    finish(site)
    wrote(site, "revenue", DAYS[1], flowId="mart")

    assert wrong(site) == {"acme.mart has given up waiting for 2026-03-01": []}
    assert answer(site, "revenue") == ("revenue", DAYS[0], "FAILED")

    wrote(site, "payments", DAYS[0])
    finish(site)
    assert wrong(site) == {}


def test_an_asset_is_not_up_to_date_while_the_overview_has_a_trouble_upstream_of_it(site):
    fresh = task("fresh", "kestra.ee.assets.FreshnessTrigger", assetId="orders", maxStaleness="PT1H")
    deployed(site, "watch", triggers=[fresh])

    def load(day):
        wrote(site, "orders", day)
        sent(site, feeds("orders", "revenue", flowId="sum"))

    wrote(site, "orders", DAYS[0], state="FAILED")
    load(DAYS[1])
    assert answer(site, "revenue") == ("orders", DAYS[0], "FAILED")

    load(DAYS[0])
    assert answer(site, "revenue") == ("revenue", None, "UP_TO_DATE")

    age(site, hours=2)
    assert answer(site, "revenue") == ("orders", None, "NOT_WRITTEN")


def test_a_limited_token_learns_that_a_foreign_partition_upstream_has_failed_but_not_whose(site):
    theirs = {"namespace": "hidden", "flowId": "hidden"}
    for day, state in zip(DAYS, ("FAILED", "SUCCESS"), strict=False):
        sent(site, report(table("hidden.pay", "hidden") | {"partition": day}, state=state, **theirs))
    sent(site, feeds("hidden.pay", "revenue"))

    steps = site.call(readiness.why, "revenue", actor=TEAM)
    assert steps[-1]["reason"] == "HIDDEN" and "hidden" not in str(steps)


def test_an_asset_is_late_for_any_deadline_that_the_overview_counts_as_missed(site):
    wrote(site, "orders", DAYS[5])
    pass_deadline(site, "orders", partition=DAYS[0], checks="PASSED")
    pass_deadline(site, "orders", partition=DAYS[1], checks="PASSED")
    sent(site, report(part("orders", DAYS[1]), checks=[check("orders", partition=DAYS[1])]))
    missed = {"orders has missed the deadline of acme.late": []}
    assert (wrong(site), answer(site, "orders")) == (missed, ("orders", DAYS[0], "NOT_WRITTEN"))

    wrote(site, "orders", DAYS[0])
    assert (wrong(site), answer(site, "orders")) == (missed, ("orders", DAYS[0], "NOT_WRITTEN"))

    checked(site, check("orders", partition=DAYS[0]))
    assert (wrong(site), answer(site, "orders")) == ({}, ("orders", None, "UP_TO_DATE"))


def test_an_asset_is_stale_until_it_is_written_even_if_its_trigger_does_not_repeat(site):
    fresh = task("fresh", "kestra.ee.assets.FreshnessTrigger", assetId="orders", maxStaleness="PT1H", repeat=False)
    deployed(site, "watch", triggers=[fresh])
    wrote(site, "orders")
    for _ in range(2):
        age(site, hours=2)
        tick(site)
        finish(site, "acme.watch")
        assert wrong(site) == {"orders is older than acme.watch allows": []}

    wrote(site, "orders")
    assert wrong(site) == {}


def test_a_dbt_build_and_its_test_fail_under_the_check_and_many_checks_of_one_run_are_one_entry(site):
    site.configure(openlineage=RULES)
    sent(site, *build("first", "orders", passed=False))
    [(check_failed, held_up)] = wrong(site).items()
    assert check_failed.endswith("has failed on orders")
    assert sorted(held_up) == ["acme.app has failed", "acme.orders.test has failed"]

    sent(site, *build("second", "orders", *"abcd", passed=False))
    assert list(wrong(site)) == ["Checks have failed on 5 assets"]

    sent(site, *build("third", "orders", *"abcd", passed=True))
    assert wrong(site) == {}


def test_many_failed_checks_of_one_asset_or_of_one_job_push_out_no_other(site):
    checked(site, check("zebras", False), flowId="other")
    checked(site, *(check("orders", False, name=f"c{number:03}") for number in range(500)))
    assert [words[:30] for words in wrong(site)] == ["100+ checks have failed on ord", "The check no_nulls has failed "]

    checked(site, *(check(f"t{number}", False) for number in range(500)))
    found = site.call(troubles.current)
    assert len(found["troubles"]) == 2 and "only 200 were read" in found["leftOut"][0]


def test_many_failed_checks_of_other_namespaces_push_out_none_of_a_limited_token(site):
    sent(site, *(report(table(f"t{number}", "other"), namespace="other") for number in range(250)))
    checked(site, *(check(f"t{number}", False) for number in range(250)), namespace="other")
    checked(site, check("zebras", False))
    checked(site, check("zithers", False), namespace="acme.music")

    found = site.call(troubles.current, actor=TEAM)["troubles"]
    assert {one["findings"][0]["asset"] for one in found} == {"zebras", "zithers"}


def test_the_recorded_airflow_run_is_one_entry_with_the_errors_of_its_tasks(site, shared):
    sent(site, *map(json.loads, (shared / "openlineage/events/airflow-sql.jsonl").read_text().splitlines()))

    [trouble] = site.call(troubles.current)["troubles"]
    assert trouble["summary"] == "airflow.d has failed"
    assert sorted(one["error"][:16] for one in trouble["findings"]) == ["Bash command fai", "division by zero"]
    assert all(one["runId"] for one in trouble["findings"])


def test_a_failing_source_explains_what_waits_for_it_and_the_problems_of_status_are_there(site):
    mart(site, allOf=["orders", "payments"])
    deployed(site, "broken", triggers=[on_events()])
    site.sql("UPDATE assetd.triggers SET suspended = true, error = 'odd' WHERE flow = 'acme.broken'")
    wrote(site, "orders")
    site.sql.script("""
        INSERT INTO assetd.sources (asset_id, url, watched_until, period, last_poll, error)
        VALUES ('payments', 's3://drop/payments', now() + '1 hour', '1 hour', now(), 'access denied');
        INSERT INTO assetd.parked (source, reason, body) VALUES ('inbox', 'bad', '{}');
    """)
    site.send(report("other"))

    assert {re.sub(r"\d+ s\b", "N s", words): held for words, held in wrong(site).items()} == {
        "The source of payments has an error": ["acme.mart waits for payments"],
        "The trigger on of acme.broken has failed, and starts nothing until a reload": [],
        "1 report or lineage event is parked": [],
        "1 report waiting in the inbox, for N s, and no daemon is alive": [],
    }
    assert "s3://" not in str(site.call(troubles.current, actor=TEAM))


def test_a_limited_token_gets_its_own_troubles_and_nothing_of_the_others(site):
    [theirs] = deployed(site, "payroll", namespace="hidden")
    sent(site, report(table("hidden.salaries", "hidden"), namespace="hidden"))
    ours = mart(site, allOf=["orders", "hidden.salaries"])
    child = ended(site, theirs, error="hidden error")
    ended(site, ours, error=f"call: the subflow {theirs} ({child}) ended FAILED: hidden error")
    foreign = {"namespace": "hidden", "errorMessage": "hidden error"}
    sent(site, report("orders", table("shared", None)))
    lost = [table("hidden.salaries", "hidden"), table("hidden.new", "hidden"), table("shared", None)]
    sent(site, report(*lost, state="FAILED", **foreign))
    sent(site, event("FAIL", job="hidden", namespace="hidden"))
    age(site, hours=7)
    pass_deadline(site, "hidden.salaries", partition=DAYS[0])

    assert "hidden" not in json.dumps(site.call(troubles.current, actor=TEAM))
    assert sorted(wrong(site, TEAM)) == [
        "A run of another namespace has failed to write shared",
        "acme.mart has failed",
        "acme.mart waits for an asset of another namespace",
        "an asset of another namespace has missed the deadline of acme.late",
    ]
    assert wrong(site)["hidden.payroll has failed"] == ["acme.mart has failed"]
