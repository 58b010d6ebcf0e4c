"""The Flow trigger: one execution for each ending that matches."""

import asyncio

import pytest

from assetd.app import mending
from assetd.flows.triggers import parse_trigger
from assetd.model.errors import BadInput
from assetd.runtime import Runtime
from assetd.service.deploy import deploy
from assetd.storage import endings
from assetd.triggers.endings import EndingsReader
from support.postgres import run
from support.site import LOG, fail, loaded, log, on_events, report, shell, table, task
from support.triggers import write

CONDITION = "io.kestra.plugin.core.condition.Execution"
OLD_CONDITION = "io.kestra.core.models.conditions.types.Execution"


def on_end(id="on", **properties):
    return task(id, "core.trigger.Flow", **properties)


ON_FAILURE = [on_end(states=["FAILED"])]


def store(site):
    run(deploy(site.runtime, loaded(site.home / "flows")))


def read(site):
    reader = EndingsReader(site.runtime)
    assert any(run(reader.step()) for _ in range(50)), "the loop never rests"


def end(site, flow, state="FAILED"):
    """An execution that ends as a worker would end it."""
    execution_id = site.start(flow)
    site.sql("UPDATE assetd.executions SET state = $2, ended = now() WHERE id = $1", execution_id, state)
    return execution_id


def told(site, flow="acme.alert"):
    return [(row["trigger"]["flowId"], row["trigger"]["state"]) for row in site.executions(flow)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": ["RUNNING"]}, r"states\[0\]: must be 'SUCCESS'"),
        ({"states": []}, "states: "),
        ({"window": {"every": "P1D"}}, "window: .*keeps no window"),
        ({"mode": "AT_LEAST"}, "mode: must be 'ALL' or 'ANY'"),
        ({"preconditions": {"id": "a"}}, "takes `dependsOn` in its place"),
        ({"dependsOn": [{"flowId": "a"}, {"flowId": "b"}]}, "add `mode: ANY`"),
        ({"dependsOn": [{"states": ["SUCCESS"]}], "states": ["FAILED"]}, "never fires"),
        ({"dependsOn": [{"labels": {"a": "{{ vars.a }}"}}]}, "is not rendered"),
        ({"dependsOn": [{"when": "{{ hasRetryAttempt }}"}]}, r"dependsOn\[0\].when: .*unknown variable"),
        ({"conditions": [{"type": CONDITION + "Labels", "labels": {}}]}, "For others, use `when`"),
        ({"conditions": [{"type": CONDITION + "Status", "namespace": "a"}]}, "namespace: unknown property"),
        ({"conditions": [{"type": CONDITION + "Flow", "namespace": "a"}]}, "flowId: is required"),
    ],
)
def test_what_assetd_cannot_honour_is_refused(options, message):
    with pytest.raises(BadInput, match=message):
        parse_trigger(on_end(**options))


def test_each_filter_lets_through_what_it_names(site):
    load, clean, other = {"namespace": "acme", "flowId": "load"}, {"namespace": "acme.data"}, {"flowId": "other"}
    wanted = {
        "every": ({}, "load+ load- clean- other+"),
        "states": ({"states": ["failed"]}, "load- clean-"),
        "depends": ({"dependsOn": [load | {"states": ["SUCCESS"]}]}, "load+"),
        "both_lists": ({"dependsOn": [load], "states": ["FAILED"]}, "load-"),
        "any": ({"dependsOn": [clean, other], "mode": "ANY"}, "clean- other+"),
        "once": ({"dependsOn": [load, {"namespace": "acme"}], "mode": "ANY"}, "load+ load-"),
        "labels": ({"dependsOn": [{"labels": {"tier": 1}}]}, "clean-"),
        "bare": ({"dependsOn": [{"when": "{{ namespace == 'acme' and state != 'SUCCESS' }}"}]}, "load-"),
        "upstream": ({"when": "{{ flow.id == 'clean' and labels.tier == '1' }}"}, "clean-"),
        "status": ({"conditions": [{"type": CONDITION + "Status", "notIn": ["FAILED"]}]}, "load+ other+"),
        "exact": ({"conditions": [{"type": CONDITION + "Namespace", "namespace": "acme"}]}, "load+ load-"),
        "prefix": (
            {"conditions": [{"type": CONDITION + "NamespaceCondition", "namespace": "acme", "prefix": True}]},
            "load+ load- clean-",
        ),
        "suffix": (
            {"conditions": [{"type": CONDITION + "Namespace", "namespace": ".data", "comparison": "SUFFIX"}]},
            "clean-",
        ),
        "old": (
            {
                "conditions": [
                    {"type": OLD_CONDITION + "FlowCondition", **load},
                    {"type": OLD_CONDITION + "StatusCondition", "in": ["FAILED", "WARNING"]},
                ]
            },
            "load-",
        ),
    }
    site.flow("alert", triggers=[on_end(name, **filters) for name, (filters, _) in wanted.items()])
    site.flow("load"), site.flow("clean", namespace="acme.data", labels={"tier": 1}), site.flow("other", namespace="b")
    store(site)
    end(site, "acme.load", "SUCCESS"), end(site, "acme.load"), end(site, "acme.data.clean")
    end(site, "b.other", "SUCCESS"), end(site, "acme.alert")
    read(site)
    got = dict.fromkeys(wanted, "")
    for row in (row for row in site.executions("acme.alert") if row["trigger"]):
        got[row["trigger_id"]] += f" {row['trigger']['flowId']}{'+' if row['trigger']['state'] == 'SUCCESS' else '-'}"
    assert got == {name: f" {endings}" for name, (_, endings) in wanted.items()}


def test_an_alert_carries_the_error_and_the_first_failed_task_and_a_retry_ends_again(site):
    site.flow("load", LOG, shell("copy", "echo no such table >&2; exit 3"), errors=[fail("also")])
    says = log("say", "{{ inputs.what }}: {{ trigger.firstFailedTaskId }}")
    given = on_end(states=["FAILED"], inputs={"what": "{{ trigger.namespace }}.{{ trigger.flowId }}"})
    site.flow("alert", says, inputs=[{"id": "what", "type": "STRING"}], triggers=[given])
    failed = site.run("acme.load", status=1)
    site.call(mending.retry, failed["id"])  # Before any daemon has read the first ending.
    site.cli("catch-up", status=1)
    first, second = site.executions("acme.alert")
    assert first["trigger"] == {
        **{name: failed[name] for name in ("namespace", "flowId", "flowRevision", "error", "startDate", "endDate")},
        "executionId": failed["id"],
        "state": "FAILED",
        "firstFailedTaskId": "copy",
        "lastTaskId": "also",
        "outputs": {},
        "executionLabels": {},
    }
    assert "no such table" in first["trigger"]["error"]
    assert second["trigger"]["endDate"] > failed["endDate"]
    assert [site.messages(one["id"]) for one in (first, second)] == [["acme.load: copy"]] * 2


def test_every_way_of_ending_counts(site):
    site.flow("alert", triggers=[on_end(states=["FAILED", "KILLED", "CANCELLED"])])
    site.flow("killed")
    site.flow("limited", concurrency={"limit": 1, "behavior": "FAIL"})
    site.flow("faulty", triggers=[on_events(assetId="a", when="{{ trigger.nothing }}")])
    site.flow("looping", triggers=[on_events(assetId="b")])
    store(site)
    site.kill(site.start("acme.killed"))
    site.start("acme.limited"), site.start("acme.limited")
    write(site, "a", "b", chain=["acme.looping/on"])
    site.cli("catch-up", status=1)
    assert sorted(told(site)) == [
        ("faulty", "FAILED"),
        ("killed", "KILLED"),
        ("limited", "FAILED"),
        ("looping", "CANCELLED"),
    ]
    assert {row["state"] for row in site.executions("acme.alert")} == {"SUCCESS"}


@pytest.mark.parametrize("trigger", [on_end(states=["FAILED"]), on_end(), on_end(when="{{ trigger.nothing }}")])
def test_alerting_flows_that_fail_tell_of_each_other_once(site, trigger):
    site.flow("load", fail(), triggers=[on_events()])
    site.flow("mail", fail(), triggers=[trigger]), site.flow("chat", fail(), triggers=[trigger])
    site.send(report("a"))
    site.cli("catch-up", status=1)
    for flow, other in [("mail", "chat"), ("chat", "mail")]:
        rows = site.executions(f"acme.{flow}")
        assert [(row["trigger"]["flowId"], row["state"]) for row in rows if not row["error"].startswith("stopped")] == [
            ("load", "FAILED"),
            (other, "FAILED"),
        ]
        [stopped] = [row["error"] for row in rows if row["state"] == "CANCELLED"]
        assert stopped.startswith(f"stopped a loop: acme.{flow}/on -> acme.{other}/on -> acme.{flow}/on, through")


def test_many_alerting_flows_that_fail_do_not_multiply_and_a_long_pipeline_is_no_loop(site):
    site.flow("step0", triggers=[on_events()])
    for n in range(1, 4):
        after = on_end(dependsOn=[{"flowId": f"step{n - 1}", "states": ["SUCCESS"]}])
        site.flow(f"step{n}", fail() if n == 3 else LOG, triggers=[after])
    for n in range(5):
        site.flow(f"alert{n}", fail(), triggers=ON_FAILURE)
    site.send(report("a"))
    site.cli("catch-up", status=1)
    ran = [row["trigger"]["flowId"] for row in site.executions("acme.alert0") if row["started"]]
    # Each other alert fails once for the step, and once for each of the three that are left.
    assert sorted(ran) == [*sorted(["alert1", "alert2", "alert3", "alert4"] * 4), "step3"]


def outcomes(site, flow="acme.alert"):
    return [(row["trigger"]["flowId"], row["state"]) for row in site.executions(flow)]


def test_a_failure_downstream_of_an_alert_is_told_and_the_loop_still_ends(site):
    site.flow("load", fail(), triggers=[on_events(assetId="a")])
    site.flow("alert", LOG | {"assets": {"outputs": [table("incidents")]}}, triggers=ON_FAILURE)
    site.flow("export", fail(), triggers=[on_events(assetId="incidents")])
    site.send(report("a"))
    site.cli("catch-up", status=1)
    assert outcomes(site) == [("load", "SUCCESS"), ("export", "SUCCESS")]
    assert [row["state"] for row in site.executions("acme.export")] == ["FAILED", "CANCELLED"]


def test_a_when_that_fails_for_what_an_alert_writes_makes_no_endless_loop(site):
    site.flow("alert", LOG | {"assets": {"outputs": [table("a")]}}, triggers=ON_FAILURE)
    site.flow("export", triggers=[on_events(assetId="a", when="{{ trigger.nothing }}")])
    site.send(report("a"))
    site.cli("catch-up", status=1)
    assert outcomes(site) == [("export", "SUCCESS"), ("export", "CANCELLED")]


def test_the_failed_flows_own_trigger_is_not_counted_as_an_alert(site):
    site.flow("alert", triggers=ON_FAILURE), site.flow("recover", triggers=ON_FAILURE)
    site.flow("audit", triggers=[on_end(dependsOn=[{"namespace": "acme"}])])
    store(site)
    audit = site.start("acme.audit")
    chain = """'["acme.recover/on", "acme.audit/on"]'"""
    site.sql(f"UPDATE assetd.executions SET state = 'FAILED', ended = now(), chain = {chain} WHERE id = $1", audit)
    read(site)
    assert (outcomes(site), outcomes(site, "acme.recover")) == ([("audit", "QUEUED")], [("audit", "CANCELLED")])


def test_an_alert_names_the_task_that_failed_the_execution_and_has_no_colours(site):
    forgiven = task("maybe", "core.flow.If", condition="true", then=[fail("flaky")], allowFailure=True)
    real = fail("real", errorMessage="\x1b[31mno table\x1b[0m")
    site.flow("load", forgiven, real, triggers=[on_events()]), site.flow("alert", triggers=ON_FAILURE)
    site.send(report("a"))
    site.cli("catch-up", status=1)
    [alert] = site.executions("acme.alert")
    assert (alert["trigger"]["firstFailedTaskId"], alert["trigger"]["error"]) == ("real", "real: no table")


def test_of_two_daemons_that_read_the_same_endings_one_starts_each(site, monkeypatch):
    site.flow("load"), site.flow("alert", triggers=ON_FAILURE)
    store(site)
    ended = [end(site, "acme.load") for _ in range(3)]
    readers = [EndingsReader(Runtime(site.config, site.connect())) for _ in range(2)]
    both_have_read, store_endings = asyncio.Barrier(2), endings.store

    async def store_together(*arguments):
        await both_have_read.wait()
        return await store_endings(*arguments)

    async def step_both():
        await asyncio.gather(*(reader.step() for reader in readers))

    monkeypatch.setattr(endings, "store", store_together)
    run(step_both())  # They load the triggers.
    run(step_both())
    assert [row["trigger"]["executionId"] for row in site.executions("acme.alert")] == ended


def test_a_missing_flow_keeps_its_endings_and_a_dropped_trigger_gives_them_up(site):
    site.flow("load"), site.flow("alert", triggers=ON_FAILURE), site.flow("other", triggers=ON_FAILURE)
    store(site)
    (site.home / "flows/acme.alert.yml").unlink()
    store(site)
    end(site, "acme.load")
    site.cli("catch-up")
    assert (told(site), told(site, "acme.other")) == ([], [("load", "FAILED")])
    [missing] = site.json("status", status=None)[0]["missingTriggers"]
    assert (missing["flow"], missing["waiting"]) == ("acme.alert", 1)

    end(site, "acme.load")
    site.flow("alert", triggers=ON_FAILURE), site.flow("other", triggers=ON_FAILURE, disabled=True)
    given_up = site.daemon().wait_for("trigger.endings_given_up")
    assert (given_up["flow"], given_up["endings"]) == ("acme.other", 1)
    site.ended("acme.alert", 2)
    assert site.sql("TABLE assetd.endings") == []


def test_an_unreadable_trigger_keeps_its_endings_and_blocks_no_other(site):
    site.flow("load"), site.flow("alert", triggers=ON_FAILURE), site.flow("other", triggers=ON_FAILURE)
    store(site)
    site.sql("UPDATE assetd.triggers SET source = '{}' WHERE flow = 'acme.alert'")
    end(site, "acme.load")
    read(site)
    assert (told(site), told(site, "acme.other")) == ([], [("load", "FAILED")])
    store(site)
    read(site)
    assert told(site) == [("load", "FAILED")]


def test_an_ending_that_no_trigger_follows_is_not_stored(site):
    site.flow("load"), site.flow("other")
    site.flow("alert", triggers=[on_end(dependsOn=[{"namespace": "acme", "flowId": "load", "states": ["FAILED"]}])])
    store(site)
    end(site, "acme.load", "SUCCESS"), end(site, "acme.other")
    assert site.sql("TABLE assetd.endings") == []
