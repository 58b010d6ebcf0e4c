import json
import os
import re
import signal
from textwrap import dedent

import pytest

from assetd.app import kv
from assetd.service.flow_test import FlowTest, for_reading
from assetd.triggers.by_hand import Cue
from support.postgres import run
from support.site import ROOT, TABLE, fail, loaded, log, on_events, report, shell, table, task
from support.snapshots import everything_stored
from support.triggers import write
from support.waiting import free_port, wait_for

FILE = "flows/acme.main.yml"
SCHEDULE = task("daily", "core.trigger.Schedule", cron="0 6 * * *", timezone="Asia/Tokyo")


def tried(site, *tasks, cue=None, given=None, then_run=False, **properties):
    """Tests a flow in this process. Afterwards the database must be as it was."""
    site.flow("main", *tasks, **properties)
    before = everything_stored(site)

    async def test():
        async with for_reading(site.config, print) as runtime:
            one, lines = FlowTest(runtime, loaded(site.home / FILE)[0]), []
            result = await one.render(Cue(**cue or {}), given or {})
            if then_run:
                assert result["errors"] == []
                result["run"] = await one.run(lambda line: lines.append(line["message"])) | {"log": lines}
            return result

    result = run(test())
    assert everything_stored(site) == before
    return result


def messages(result):
    return [one["properties"]["message"] for one in result["tasks"] if "message" in one["properties"]]


def errors(result):
    return [error.split(": ", 1)[1] for error in result["errors"]]


def filters(result):
    return {one["filter"]: one["holds"] for one in result["trigger"]["filters"]}


@pytest.fixture(params=["an empty database", "none"])
def bare(request, site):
    if request.param == "none":
        del site.settings["database"]
    return site


def test_the_trigger_is_judged_filter_by_filter_on_the_latest_event_that_it_takes(site):
    write(site, table("orders", rows=5), table("orders", rows=0))
    says = log("say", "{{ trigger.asset.metadata.rows }}")
    for when, namespace, holds, rows in [
        ("> 0", "acme", {"namespace": True, "when": True}, "5"),
        ("> 9", "acme", {"namespace": True, "when": False}, "0"),
        ("> 0", "shop", {"namespace": False}, "0"),
    ]:
        trigger = on_events(namespace=namespace, when=f"{{{{ trigger.asset.metadata.rows {when} }}}}")
        result = tried(site, says, triggers=[trigger], cue={"event": "orders"})
        assert filters(result) == {"events": True} | holds
        assert (result["trigger"]["matches"], result["errors"], messages(result)) == (all(holds.values()), [], [rows])


def test_with_no_cue_it_takes_an_asset_that_passes_the_filters(site):
    write(site, table("a", namespace="shop"), "b")
    result = tried(site, log("say", "{{ trigger.asset.id }}"), triggers=[on_events(namespace="acme")])
    assert (messages(result), result["trigger"]["madeUp"]) == (["b"], False)


def test_a_key_that_a_real_event_lacks_is_an_error_and_one_that_a_made_up_event_lacks_is_not(site):
    write(site, "orders")
    says, trigger = log("say", "{{ trigger.asset.metadata.rows }}"), on_events(when="{{ trigger.asset.written.n > 0 }}")
    real = tried(site, says, triggers=[trigger], cue={"event": "orders"})
    assert [error.split(":")[0] for error in errors(real)] == ["triggers[0].when", "tasks[0].message"]
    made_up = tried(site, says, log("typo", "{{ trigger.asset.idd }}"), triggers=[trigger], cue={"event": "new"})
    assert [error.split(":")[0] for error in errors(made_up)] == ["tasks[1].message"]
    assert (made_up["trigger"]["matches"], made_up["tasks"][0]["atRunTime"]) == (None, ["message"])


def test_what_needs_an_earlier_task_is_left_as_written_and_hides_no_error(site):
    result = tried(
        site,
        shell("first", "true", assets={"outputs": [table("t", rows="{{ outputs.first.vars.rows }}")]}),
        log("a", "{{ flow.id }} {{ outputs.first.vars.n ?? 0 }} {{ outputs | toJson }}"),
        log("b", "{% set n = outputs.first.vars.n %}{{ n + 1 }} {% if n %}x{% endif %} {{ 1 + 1 }}"),
        task("c", "core.http.Request", uri="{{ outputs.a.url }}/x", timeout="{{ outputs.a.t }}"),
        log("behind", "{{ outputs.first.vars.n }} {{ inputs.typo }}"),
        log("early", "{{ outputs.late.x }}"),
        log("late", "x", level="{{ flow.id }}"),
    )
    assert messages(result)[:2] == [
        "main {{ outputs.first.vars.n ?? 0 }} {{ outputs | toJson }}",
        "{% set n = outputs.first.vars.n %}{{ n + 1 }} {% if n %}… 2",
    ]
    assert result["tasks"][0]["atRunTime"] == ["assets.outputs.0.metadata.rows"]
    assert [error.split(":")[0] for error in errors(result)] == [
        "tasks[4].message",
        "tasks[5].message",
        "tasks[6].level",
    ]


def test_every_branch_is_rendered_and_only_one_that_may_run_can_have_errors(site):
    def wrong(id, **properties):
        return log(id, "{{ vars.typo }}", **properties)

    result = tried(
        site,
        task("sure", "core.flow.If", condition="false", then=[wrong("a")], **{"else": [log("b", "x")]}),
        wrong("c", runIf="{{ 1 > 2 }}"),
        wrong("d", disabled=True),
        task("unsure", "core.flow.Switch", value="{{ outputs.b.x }}", cases={"x": [wrong("e")]}),
        task("each", "core.flow.ForEach", values=[2, 0], tasks=[log("f", "{{ 6 / fromJson(taskrun.value) }}")]),
        task("loop", "core.flow.Loop", values="{{ outputs.b.x }}", tasks=[log("g", "{{ item.value }}")]),
        errors=[log("h", "{{ execution.state }} {{ errorLogs()[0].message }}"), wrong("i")],
    )
    assert [one["id"] for one in result["tasks"] if one["skipped"]] == ["a", "c", "d"]
    assert [error.split(":")[0] for error in errors(result)] == [
        "tasks[3].cases.x[0].message",
        "tasks[4].tasks[0].message",
        "errors[1].message",
    ]
    assert messages(result)[-4:-1] == ["3", "{{ item.value }}", "FAILED {{ errorLogs()[0].message }}"]


def test_inputs_by_hand_win_over_the_triggers_and_a_missing_one_is_one_error(site):
    flow = {
        "inputs": [{"id": name, "type": "STRING"} for name in ("a", "b", "c")],
        "triggers": [on_events(assetId="orders", inputs={"a": "{{ trigger.asset.id }}", "b": "trigger's"})],
    }
    says = log("say", "{{ inputs.a }} {{ inputs.b }} {{ inputs.c }}")
    assert errors(tried(site, says, **flow)) == [
        "inputs[2]: c: is required. Give it a value, or give the input `defaults`"
    ]
    result = tried(site, says, given={"b": "mine", "c": "too"}, then_run=True, **flow)
    assert messages(result) == result["run"]["log"] == ["orders mine too"]
    assert "has no input 'd'" in errors(tried(site, says, given={"c": "1", "d": "1"}, **flow))[0]


@pytest.mark.parametrize(
    ("trigger", "cue", "message", "rendered"),
    [
        (on_events(anyOf=["raw.*"]), {}, "{{ trigger.asset.id }}", "raw.example"),
        (
            on_events(allOf=["a", "b"], partitionBy="DAY"),
            {"partition": "2026-03-01"},
            "{{ trigger.asset.id }} {{ trigger.assets | length }} {{ trigger.partition }}",
            "a 2 2026-03-01",
        ),
        (SCHEDULE, {"date": "2026-03-01"}, "{{ trigger.date }}", "2026-03-01T06:00:00.000000+09:00"),
        (
            SCHEDULE | {"type": "assetd.trigger.Deadline", "allOf": ["a"], "partition": "x"},
            {},
            "{{ trigger.missing }} {{ trigger.partition }}",
            '["a"] x',
        ),
        (task("t", "kestra.ee.assets.FreshnessTrigger", maxStaleness="PT1M"), {}, "{{ trigger.staleCount }}", "1"),
        (task("t", "core.trigger.Flow", states=["KILLED"]), {}, "{{ trigger.state }}", "KILLED"),
        (task("t", "core.trigger.Webhook", key="hidden-key"), {}, "{{ trigger.body.a }}", "{{ trigger.body.a }}"),
    ],
    ids=["event", "partition", "schedule", "deadline", "freshness", "flow", "webhook"],
)
def test_each_type_of_trigger_can_be_made_up(bare, trigger, cue, message, rendered):
    result = tried(bare, log("say", message), triggers=[trigger], cue=cue)
    assert (result["trigger"]["matches"], messages(result), result["errors"]) == (True, [rendered], [])
    assert "hidden-key" not in json.dumps(result)


def test_a_task_is_rendered_with_the_variables_that_the_runner_gives_it(site):
    names = "{{ [flow, vars, labels, inputs, trigger, task, execution.state, item ?? 0] }}"
    names += "{% for map in [execution, taskrun] %}{% for one in map %} {{ one.key }}{% endfor %}{% endfor %}"
    inner = task("loop", "core.flow.Loop", values=["b"], tasks=[log("inner", names)])
    each = task("each", "core.flow.ForEach", values=["a"], tasks=[inner])
    result = tried(site, log("outer", names), each, triggers=[SCHEDULE], labels={"a.b": "c"}, then_run=True)
    assert messages(result) == result["run"]["log"]


def test_a_run_gives_the_assets_that_it_would_record(site):
    write(site, table("known", rows=1))
    outputs = [{"id": "known", "metadata": {"rows": "{{ outputs.count.vars.rows }}"}}, table("new")]
    checks = [{"asset": "new", "name": "full", "passed": False}]
    result = tried(
        site,
        shell("count", """echo '::{"outputs": {"rows": 7}}::'""", assets={"outputs": outputs}),
        log("again", "x", assets={"inputs": [{"id": "known"}], "outputs": [{"id": "new"}], "checks": checks}),
        outputs=[{"id": "rows", "type": "INT", "value": "{{ outputs.count.vars.rows }}"}],
        then_run=True,
    )["run"]
    assert (result["state"], result["outputs"]) == ("SUCCESS", {"rows": 7})
    assert [(one["event"], one["id"]) for one in result["assets"]] == [
        ("UPDATED", "known"),
        ("CREATED", "new"),
        ("UPDATED", "new"),
        ("CHECK_FAILED", "new"),
        ("USED", "known"),
    ]
    assert result["assets"][0]["written"] == {"rows": "7"}
    assert not (site.home / "state").exists()


def test_a_run_leaves_out_what_would_change_assetd_and_what_depends_on_that(site):
    write(site, "orders")
    site.call(kv.put, "acme", "mark", value="old")
    exporter = task("file", "ee.assets.FileAssetExporter")
    changing = [
        task("set", "kestra.ee.assets.Set", assetId="new", assetType=TABLE),
        task("lock", "kestra.ee.locks.Acquire", assetId="orders"),
        task("unlock", "kestra.ee.locks.Release", assetId="orders"),
        task("delete", "kestra.ee.assets.Delete", assetId="orders"),
        task("purge", "kestra.ee.assets.PurgeAssets", endDate="2999-01-01T00:00:00Z"),
        task("mark", "core.kv.Set", key="mark", value="new"),
        task("ship", "ee.assets.AssetShipper", assetExporters=[exporter]),
        task("call", "core.flow.Subflow", namespace="acme", flowId="other"),
    ]
    depending = [
        log("until", "{{ outputs.lock.lockedUntil }}"),
        log("read", "{{ kv('mark') }}"),
        task("get", "core.kv.Get", key="mark"),
    ]
    result = tried(
        site,
        log("before", "{{ kv('mark') }}"),
        task("each", "core.flow.ForEach", values=["a"], tasks=changing),
        *depending,
        log("after", "still runs"),
        outputs=[{"id": "child", "type": "STRING", "value": "{{ outputs.call.a.executionId }}"}],
        then_run=True,
    )["run"]
    assert [one["taskId"] for one in result["leftOut"]] == [one["id"] for one in changing + depending]
    assert (result["state"], result["log"], result["assets"]) == ("SUCCESS", ["old", "still runs"], [])


def test_a_run_retries_and_then_runs_errors_with_the_error_logs(bare):
    retry = {"type": "constant", "interval": "PT0.05S", "maxAttempts": 2}
    result = tried(
        bare,
        log("once", "first"),
        fail(errorMessage="broke {{ taskrun.attemptsCount }}", retry=retry),
        log("unreached", "x", assets={"outputs": [table("t")]}),
        errors=[log("alert", "{{ execution.state }}: {{ errorLogs()[1].message }}")],
        then_run=True,
    )["run"]
    assert (result["state"], result["error"]) == ("FAILED", "fail: broke 1")
    assert (result["log"].count("first"), result["log"][-1]) == (1, "FAILED: broke 1")


def test_secrets_are_masked_and_an_unset_one_is_only_a_note(site):
    site.secret("TOKEN", "hunter2-hunter2")
    site.flow(
        "main",
        shell("use", "echo {{ secret('TOKEN') }}", env={"B": "{{ secret('TOKEN') | upper }}"}),
        errors=[
            log("alert", "{{ secret('UNSET') }}"),
            task("call", "core.http.Request", uri="http://me:hunter2@127.0.0.1", headers={"Authorization": "hunter2"}),
        ],
    )
    for flags in ([], ["--run"], ["--run", "--json"]):
        done = site.cli("flow", "test", FILE, *flags)
        assert "echo ******" in done.stdout and "hunter2" not in (done.stdout + done.stderr).lower()
        assert "not set here: UNSET" in done.stdout + done.stderr


def test_an_error_gives_status_1_and_runs_nothing_and_bad_input_gives_2(site):
    site.flow("main", shell("touch", f"touch {site.home}/ran"), log("say", "{{ vars.typo }}"))
    done = site.cli("flow", "test", FILE, "--run", status=1)
    assert re.search(r"error: \S*acme.main.yml:\d+: tasks\[1\].message: .*'typo' is undefined", done.stderr)
    assert not (site.home / "ran").exists()
    site.flow("main", fail())
    assert site.cli("flow", "test", FILE, "--run", status=1).stdout.endswith("FAILED acme.main: fail: Task failure\n")
    assert "has no Schedule" in site.cli("flow", "test", FILE, "--date", "2026-03-01", status=2).stderr
    assert "missing.yml" in site.cli("flow", "test", "missing.yml", status=2).stderr


def test_it_goes_on_without_a_database_that_it_cannot_read_and_migrates_none(site):
    site.flow("main", log("say", "{{ kv('mark') }}"), triggers=[on_events(assetId="orders")])
    site.sql("DELETE FROM assetd.migrations WHERE version > 4")
    before = everything_stored(site)
    for database, cause in [
        (site.database, "has schema 4"),
        (f"postgresql://nobody@127.0.0.1:{free_port()}/none", "database"),
        ("{{ secret('UNSET') }}", "needs a secret"),
        (None, "no database yet"),
    ]:
        site.configure(database=database)
        done = site.cli("flow", "test", FILE, "--json")
        assert cause in done.stderr and json.loads(done.stdout)["trigger"]["madeUp"]
    assert everything_stored(site) == before and not (site.home / "state").exists()


def test_a_signal_ends_the_task_that_is_running(site):
    pid = site.home / "pid"
    site.flow("main", shell("slow", f"echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 600"))
    process = site.spawn("flow", "test", FILE, "--run")
    wait_for(pid.exists)
    process.signal(signal.SIGTERM)
    assert process.wait() == 130 and "Traceback" not in process.output()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)


def test_the_manuals_example_prints_what_it_shows(site):
    page = (ROOT / "docs/trying.md").read_text()
    site.write("mart.yml", re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    site.report(report(table("orders", rows=120)))
    site.sql("UPDATE assetd.asset_events SET time = '2026-03-01T06:30Z'")
    [(command, lines)] = re.findall(r"^    \$ assetd (flow test .*)\n((?:    .*\n|\n(?=    ))*)", page, re.M)
    assert site.cli(*command.split()).stdout == dedent(lines)
