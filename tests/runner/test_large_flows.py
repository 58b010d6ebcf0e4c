"""Flows that read or repeat much."""

import signal

import pytest

from support.site import SHORT_LEASE, fail, log, report, table, task
from support.waiting import wait_for


def subflow(target="child"):
    return task("child", "core.flow.Subflow", namespace="acme", flowId=target)


def test_a_loop_of_subflows_does_not_read_its_finished_tasks_or_store_its_values_again_after_each_wait(site):
    site.flow("child")
    flow = site.flow("parent", task("each", "core.flow.ForEach", values=list(range(100)), tasks=[subflow()]))
    site.run(flow)

    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'assetd'"
    wait_for(lambda: not site.sql.value(others))  # A session hands in its counts as it ends.
    assert len(site.executions("acme.child")) == 100
    assert site.sql.value("SELECT idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'task_runs'") < 2000
    assert site.sql.value("SELECT n_tup_upd FROM pg_stat_user_tables WHERE relname = 'task_runs'") < 150


def test_a_loop_does_not_work_out_its_values_again_after_a_wait(site):
    site.flow("child", task("spoil", "core.kv.Set", key="items", value="no list"))
    loop = task("each", "core.flow.ForEach", values="{{ kv('items') }}", tasks=[subflow()])
    flow = site.flow("parent", task("set", "core.kv.Set", key="items", value='["a", "b"]'), loop)

    assert (site.run(flow)["state"], len(site.executions("acme.child"))) == ("SUCCESS", 2)


def test_a_loop_that_moves_between_daemons_keeps_its_place_its_outputs_and_its_warning(site):
    site.configure(lease=SHORT_LEASE)
    child, early, late = map(site.flow, ("child", "early", "late"))
    target = "{{ taskrun.value == '15' ? 'early' : (taskrun.value == '25' ? 'late' : 'child') }}"
    items = [log("item", "{{ taskrun.value }}"), fail(runIf="{{ taskrun.value == '1' }}", allowFailure=True)]
    loop = task("each", "core.flow.ForEach", values=list(range(30)), tasks=[*items, subflow(target)])
    flow = site.flow("parent", loop, log("last", "{{ outputs.child | length }} {{ outputs.child['0'].state }}"))
    first = site.daemon()
    for held in (early, late):
        site.cli("flow", "pause", held)
    site.cli("flow", "run", flow, "--no-wait")
    wait_for(lambda: site.executions(early))

    first.signal(signal.SIGSTOP)  # What it remembers of the execution goes out of date.
    second = site.daemon()
    site.cli("flow", "resume", early)
    wait_for(lambda: site.executions(late))
    assert second.stop() == 0
    first.signal(signal.SIGCONT)
    site.cli("flow", "resume", late)

    [parent] = site.ended(flow)
    assert parent["state"] == "WARNING"
    printed = [line for line in site.messages(parent["id"]) if line[0].isdigit()]
    assert printed == [*map(str, range(30)), "30 SUCCESS"]
    assert len(site.executions(child)) == 28


@pytest.mark.parametrize("before", [0, 25], ids=["read again", "remembered"])
def test_an_item_that_waits_to_retry_still_sees_the_outputs_of_the_item_before(site, before):
    text = "{{ item.value == 'c' and taskrun.attemptsCount == 0 ? vars.no : outputs.all.value ?? '' }}{{ item.value }}"
    gather = task("all", "core.debug.Return", format=text, retry={"type": "constant", "interval": "PT0.1S"})
    loop = task("each", "core.flow.Loop", values=list("abcd"), tasks=[gather])
    flow = site.flow("loop", *(log(f"t{n}", "x") for n in range(before)), loop, log("last", "{{ outputs.all.value }}"))

    assert site.messages(site.run(flow)["id"])[-1] == "abcd"


def test_assets_refuses_more_than_an_expression_may_hold(site):
    site.report(*(report(table(f"t{n}", text="x" * 1_000_000)) for n in range(17)))
    flow = site.flow("count", log("one", "{{ assets(id='t1') | length }}"), log("all", "{{ assets() | length }}"))

    execution = site.run(flow, status=1)

    assert site.messages(execution["id"])[0] == "1"
    assert "more than 16 MiB of assets match" in execution["error"]
