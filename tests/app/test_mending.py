"""Retrying and killing executions, one or many."""

import pytest

from assetd.app import executions, flows, mending, starting
from assetd.model.errors import BadInput, Refused
from support.site import FAR_CRON, fail, log, on_events, report, shell, task
from support.waiting import wait_for


@pytest.fixture(scope="module")
def site(module_site):
    with module_site.serving():
        yield module_site


def states(site, flow):
    return [row["state"] for row in site.executions(flow)]


def test_a_retry_keeps_its_revision_and_its_finished_tasks_unless_told_otherwise(site):
    def retried(**options):
        site.sql("DELETE FROM assetd.logs WHERE execution_id = $1", id)
        site.call(mending.retry, id, **options)
        ended = site.end(id)
        return ended.state, [line for line in ended.log if line.startswith("ran")]

    old = [{"id": "kept", "type": "INT"}, {"id": "gone", "type": "INT"}]
    id = site.play(log("first", "ran first"), fail("second"), inputs=old, given={"kept": 1, "gone": 2}).id
    new = [old[0], {"id": "added", "type": "INT", "defaults": 3}]
    site.load(log("first", "ran first anew"), log("second", "ran with {{ inputs }}"), fail("third"), inputs=new)

    assert retried() == ("FAILED", [])
    assert retried(from_start=True) == ("FAILED", ["ran first"])
    assert retried(latest=True) == ("FAILED", ['ran with {"kept":1,"added":3}'])
    site.load(log("first", "ran mended"), inputs=new)
    assert retried(latest=True, from_start=True) == ("SUCCESS", ["ran mended"])
    assert site.call(executions.get, id)["flowRevision"] == 3


def test_many_are_retried_oldest_first_and_by_default_only_the_failed(site):
    flow, other = site.flow("many", fail()), site.load(fail(), id="other")
    old, first, second, untouched = (site.end(site.start(one)).id for one in (flow, flow, flow, other))
    site.sql("UPDATE assetd.executions SET ended = ended - interval '2 hours' WHERE id = $1", old)
    site.call(flows.pause, flow)
    site.kill(site.start(flow))

    done = site.cli("execution", "retry", "--flow", flow, "--since", "1h")

    assert done.stdout == f"{first} is queued again.\n{second} is queued again.\n2 executions retried.\n"
    assert states(site, flow) == ["FAILED", "QUEUED", "QUEUED", "KILLED"]
    assert site.call(executions.get, untouched)["state"] == "FAILED"


def test_one_that_cannot_be_retried_stops_no_other(site):
    flow = site.load(fail(), id="daily")
    days = ("2026-03-01", "2026-03-01", "2026-03-02")
    ids = [site.end(site.call(starting.start, flow, partition=day)["id"]).id for day in days]
    site.sql("UPDATE assetd.executions SET trigger_id = 'on' WHERE flow = $1", flow)
    site.call(flows.pause, flow)

    done = site.cli("execution", "retry", "--flow", flow, status=1)

    assert done.stderr.startswith(f"error: {ids[1]}: another execution for that partition has not ended")
    assert states(site, flow) == ["QUEUED", "FAILED", "QUEUED"]


def test_a_subflow_that_is_chosen_with_its_parent_is_retried_and_killed_once(site):
    since, marker = site.db.now(), site.home / "tried"
    work = shell("work", f"test -e {marker} || {{ touch {marker}; exit 1; }}", "echo sleeping", "sleep 100")
    child = site.flow("child", work, **{"finally": [log("tidy", "tidied")]})
    parent = site.play(task("call", "core.flow.Subflow", namespace="acme", flowId="child"), id="parent")

    assert [one["id"] for one in site.call(mending.retry_many, since=since)] == [parent.id]
    second = wait_for(lambda: site.executions(child)[1:])[0]["id"]
    wait_for(lambda: "sleeping" in site.messages(second))
    site.call(mending.kill_many, since=since)

    assert (site.end(parent.id).state, site.end(second).log[-1]) == ("KILLED", "tidied")
    assert states(site, child) == ["FAILED", "KILLED"]


def test_a_failed_subflow_that_its_parent_will_not_call_again_is_retried_itself(site):
    since, child = site.db.now(), site.flow("unawaited", fail())
    parent = site.play(task("call", "core.flow.Subflow", namespace="acme", flowId="unawaited", wait=False), fail())
    [failed] = site.ended(child)

    assert [one["id"] for one in site.call(mending.retry_many, since=since)] == [parent.id, failed["id"]]
    site.end(parent.id), site.end(failed["id"])
    assert [one["id"] for one in site.call(mending.retry_many, since=since, from_start=True)] == [parent.id]


def test_a_plain_retry_does_not_pass_over_a_misspelt_input(site):
    child = site.flow("picky", inputs=[{"id": "day", "type": "STRING", "defaults": "today"}])
    site.play(task("call", "core.flow.Subflow", namespace="acme", flowId="picky", inputs={"dya": "monday"}))
    [failed] = site.ended(child)

    site.call(mending.retry, failed["id"])

    assert "inputs.dya: the flow has no such input" in site.end(failed["id"]).error


def test_an_execution_whose_when_failed_is_not_run_blindly(site):
    faulty, since = "{{ kv('open') }}", site.db.now()
    by_event = site.flow("by_event", triggers=[on_events(assetId="gated", when=faulty)])
    by_clock = site.load(id="by_clock", triggers=[task("t", "core.trigger.Schedule", cron=FAR_CRON, when=faulty)])
    site.send(report("gated"))
    site.sql("UPDATE assetd.triggers SET due = now() - interval '1 year' WHERE flow = $1", by_clock)
    [of_event], [of_clock, *_] = site.ended(by_event), site.ended(by_clock)

    outcomes = site.call(mending.retry_many, since=since)

    assert {one["state"] for one in outcomes} == {None}
    with pytest.raises(Refused, match="replay"):
        site.call(mending.retry, of_event["id"])
    site.call(mending.retry, of_clock["id"])
    assert site.end(of_clock["id"]).state == "SUCCESS"


@pytest.mark.parametrize(
    ("action", "given", "cause"),
    [
        (mending.kill_many, {}, "choose the executions"),
        (mending.kill_many, {"flow": ""}, "there is no flow ''"),
        (mending.kill_many, {"state": "FAILED"}, "Use one of: QUEUED, RUNNING"),
        (mending.retry_many, {"state": "SUCCESS"}, "Use one of: FAILED, KILLED, CANCELLED"),
    ],
)
def test_no_mistake_chooses_every_execution(site, action, given, cause):
    with pytest.raises(BadInput, match=cause):
        site.call(action, **given)
