"""The properties of flows and of every task, and what keeps executions apart."""

import signal
import sys

import pytest

from support.site import fail, log, on_events, report, shell, table, task
from support.waiting import is_alive, wait_for

QUICKLY = {"type": "constant", "interval": "PT0.01S", "maxAttempts": 3}


@pytest.fixture(scope="module")
def site(module_site):
    module_site.configure(limits={"taskLogSize": "200KB", "taskMemory": "300MB"})
    with module_site.serving():
        yield module_site


def subflow(id, flow, **properties):
    return task(id, "core.flow.Subflow", namespace="acme", flowId=flow, **properties)


def until(file):
    return f"until [ -e {file} ]; do sleep 0.05; done"


def family(file, **properties):
    """A task that hangs and ignores TERM, as does its child. Both write their process ids."""
    return shell("hang", "trap '' TERM", "sleep 600 &", f"echo $$ $! > {file}", "wait", **properties)


def pids_in(file):
    return wait_for(lambda: file.exists() and file.read_text().split())


def test_expressions_read_the_flow_its_variables_labels_and_execution(site):
    message = "{{ flow.id }} {{ vars.a }} {{ labels.team }} {{ execution.id }} {{ kv('k') }}"
    site.cli("kv", "set", "acme", "k", "kept")
    done = site.play(log("say", message), variables={"a": 1}, labels=[{"key": "team", "value": "data"}])
    assert done.log == [f"main 1 data {done.id} kept"]
    assert done.id.isalnum() and len(done.id) == 22


def test_inputs_and_labels_with_dots_are_read_nested_or_flat_and_print_flat(site):
    inputs = [
        {"id": "db.main.host", "type": "STRING"},
        {"id": "url", "type": "STRING", "defaults": "pg://{{ inputs.db.main.host }}"},
    ]
    lines = {
        "{{ inputs.db.main.host }} {{ inputs['db.main.host'] }} {{ inputs.url }}": "h h pg://h",
        "{{ inputs.db }} {{ inputs }}": '{"main":{"host":"h"}} {"db.main.host":"h","url":"pg://h"}',
        "{{ labels.team.name }} {{ labels.team.no ?? '-' }} {{ labels.a }} {{ labels['a.b'] }}": "data - 1 2",
        "{{ labels.team }}": '{"name":"data"}',
    }
    labels = {"team.name.short": "d", "team.name": "data", "a": "1", "a.b": "2"}
    done = site.play(log("say", list(lines)), inputs=inputs, labels=labels, given={"db.main.host": "h"})
    assert (done.log, list(done.inputs)) == (list(lines.values()), ["db.main.host", "url"])


def test_for_each_runs_a_repeated_value_again_and_says_so(site):
    done = site.play(task("each", "core.flow.ForEach", values=list("aba"), tasks=[log("say", "{{ taskrun.value }}")]))
    assert (done.state, done.log[1:]) == ("SUCCESS", ["a", "b", "a"])
    assert done.log[0].startswith("values repeats ['a']")


def test_inputs_are_converted_to_their_types_and_take_defaults(site):
    given = {"INT": "5", "FLOAT": "1.5", "BOOL": "TRUE", "JSON": '{"a": 1}', "DATETIME": "2026-03-01T11:00:00+01:00"}
    inputs = [
        *({"id": type, "type": type} for type in given),
        {"id": "text", "type": "STRING", "defaults": "{{ inputs.INT + 1 }}"},
        {"id": "optional", "type": "STRING", "required": False},
        {"id": "first", "type": "SELECT", "expression": "{{ ['a', 'b'] }}", "autoSelectFirst": True},
        {"id": "many", "type": "MULTISELECT", "values": ["a", "b", "c"]},
        {"id": "off", "type": "STRING", "dependsOn": {"inputs": ["BOOL"], "condition": "{{ not inputs.BOOL }}"}},
    ]
    done = site.play(inputs=inputs, given=given | {"many": "a, c"})
    assert done.inputs.pop("DATETIME").startswith("2026-03-01T10:00:00")
    assert list(done.inputs.values()) == [5, 1.5, True, {"a": 1}, "6", None, "a", ["a", "c"], None]

    refusal = site.cli("flow", "run", "acme.main", "-i", "INT=x", "-i", "many=z", "-i", "txt=1", status=2).stderr
    for cause in ("'x' is not a valid INT", "not among the choices", "FLOAT: is required", "no such input"):
        assert cause in refusal


def test_tasks_are_skipped_or_softened_as_their_properties_say(site):
    done = site.play(
        fail("disabled", disabled=True),
        fail("skipped", runIf="{{ 1 > 2 }}", assets={"outputs": [table("skipped")]}),
        fail("allowed", allowFailure=True),
        fail("both", allowFailure=True, allowWarning=True),
    )
    assert (done.state, done.states) == ("WARNING", {"skipped": "SUCCESS", "allowed": "WARNING", "both": "SUCCESS"})
    assert site.asset("skipped") is None


def test_errors_run_after_a_failure_and_finally_always(site):
    sections = {"errors": [log("e", "errors")], "finally": [log("f", "finally")]}
    assert site.play(**sections).log == ["ran", "finally"]
    done = site.play(fail(errorMessage="no"), **sections)
    assert (done.state, done.log) == ("FAILED", ["no", "errors", "finally"])


def test_max_attempts_counts_the_first_attempt(site):
    twice = fail("twice", condition="{{ taskrun.attemptsCount < 1 }}", retry=QUICKLY | {"warningOnRetry": True})
    done = site.play(twice, fail(retry=QUICKLY))
    assert [(run["state"], run["attempts"]) for run in done.runs] == [("WARNING", 2), ("FAILED", 3)]


def test_loop_gives_item_and_for_each_keys_its_outputs_by_value(site):
    inner = task("inner", "core.flow.Loop", values=[1, 2], tasks=[log("a", "{{ item.parent.index }}{{ item.value }}")])
    upper = task("upper", "core.debug.Return", format="{{ taskrun.value | upper }}")
    done = site.play(
        task("outer", "core.flow.Loop", values=[{"k": "v"}], tasks=[log("b", "{{ fromJson(item.value).k }}"), inner]),
        task("each", "core.flow.ForEach", values="{{ ['x', 'y'] }}", tasks=[upper]),
        log("after", "{{ outputs.upper.x.value }}{{ outputs.upper.y.value }}"),
        task("stops", "core.flow.Loop", values=[1, 2], tasks=[fail(errorMessage="at {{ item.value }}")]),
    )
    assert (done.log[:4], done.error) == (["v", "01", "02", "XY"], "stops: fail: at 1")


def test_a_subflow_gets_inputs_and_passes_its_failure_on_unless_told_otherwise(site):
    site.flow("child", fail(condition="{{ inputs.n > 1 }}"), inputs=[{"id": "n", "type": "INT"}])
    done = site.play(
        subflow("good", "child", inputs={"n": "{{ 1 }}"}),
        subflow("quiet", "child", inputs={"n": 2}, transmitFailed=False),
        subflow("detached", "child", inputs={"n": 2}, wait=False),
        subflow("missing", "nobody", allowFailure=True),
        subflow("bad", "child", inputs={"n": 2}),
    )
    assert list(done.states.values()) == ["SUCCESS", "SUCCESS", "SUCCESS", "WARNING", "FAILED"]
    assert done.outputs["quiet"]["state"] == site.end(done.outputs["detached"]["executionId"]).state == "FAILED"


@pytest.mark.parametrize(("behavior", "state"), [("QUEUE", "SUCCESS"), ("CANCEL", "CANCELLED"), ("FAIL", "FAILED")])
def test_an_execution_past_the_concurrency_limit_waits_or_ends(site, tmp_path, behavior, state):
    hold = shell("hold", f"mkdir {tmp_path}/held", until(tmp_path / "gate"), f"rmdir {tmp_path}/held")
    flow = site.load(hold, id=behavior, concurrency={"limit": 1, "behavior": behavior})
    first = site.start(flow)
    wait_for((tmp_path / "held").exists)
    second = site.start(flow)
    site.play()  # It was queued later, so the second has been looked at.
    (tmp_path / "gate").touch()
    assert (site.end(first).state, site.end(second).state) == ("SUCCESS", state)


def test_a_disabled_flow_does_not_start(site):
    assert "is disabled" in site.cli("flow", "run", site.load(id="off", disabled=True), status=2).stderr


def test_a_time_out_ends_the_whole_process_group(site, tmp_path):
    file = tmp_path / "pids"
    for seconds in (1.5, 6, 24):  # On a busy machine the time may be up before the shell has started its child.
        done = site.play(family(file, timeout=f"PT{seconds}S"))
        assert (done.state, done.error) == ("FAILED", f"hang: timed out after {seconds} s")
        if file.exists() and file.read_text():
            break
    wait_for(lambda: not any(map(is_alive, pids_in(file))))


def test_execution_kill_ends_a_subflows_processes_and_runs_finally(site, tmp_path):
    site.flow("hangs", family(tmp_path / "pids", assets={"outputs": [table("killed")]}))
    parent = site.start(site.load(subflow("sub", "hangs"), log("no", "no"), **{"finally": [log("f", "tidied")]}))
    pids = pids_in(tmp_path / "pids")
    site.cli("execution", "kill", parent)
    done = site.end(parent)
    assert (done.state, done.log[-1], site.ended("acme.hangs")[0]["state"]) == ("KILLED", "tidied", "KILLED")
    wait_for(lambda: not any(map(is_alive, pids)))
    assert (site.lineage()[-1]["state"], site.asset("killed")) == ("KILLED", None)


def test_a_child_left_in_the_background_ends_with_its_task(site):
    done = site.play(shell("fork", "sleep 600 &", "echo $!"))
    assert done.state == "SUCCESS"
    wait_for(lambda: not is_alive(done.log[0]))


def test_a_task_that_runs_out_of_memory_fails_alone(site):
    assert "MemoryError" in site.play(shell("eat", f"{sys.executable} -c 'bytearray(2**30)'")).error
    assert site.play().state == "SUCCESS"


def test_other_flows_run_while_tasks_flood_their_output_and_the_log_is_cut(site):
    floods = [
        site.start(site.load(shell("flood", command), id=f"flood{n}"))
        for n, command in enumerate(["yes", "cat /dev/zero", 'yes \'::{"outputs": {"a": 1}}::\''])
    ]
    wait_for(lambda: all("The log is cut here" in "".join(site.messages(one)[-1:]) for one in floods[:2]))
    lease_end = "SELECT due FROM assetd.executions WHERE id = $1"
    before = site.sql.value(lease_end, floods[0])
    site.sql("NOTIFY assetd, 'leases'")
    wait_for(lambda: site.sql.value(lease_end, floods[0]) > before)
    assert site.play().state == "SUCCESS"
    for one in floods:
        site.kill(one)
    ended = [site.end(one) for one in floods]
    assert {done.state for done in ended} == {"KILLED"}
    assert max(len("".join(done.log)) for done in ended) < 200_000
    assert not site.process.logged("execution.lease_lost")


def test_after_kill_9_a_flow_with_loops_retries_and_subflows_repeats_only_the_interrupted_task(new_site, tmp_path):
    site = new_site()
    trail, gate = tmp_path / "trail", tmp_path / "gate"
    hang = "{% if item.value == 'b' %}" + f"echo $$ > {tmp_path}/pid; {until(gate)}" + "{% endif %}"
    site.flow("child", shell("c", f"echo child {{{{ inputs.v }}}} >> {trail}"), inputs=[{"id": "v", "type": "STRING"}])
    body = [
        shell(
            "flaky", f"echo try {{{{ item.value }}}} >> {trail}", "[ {{ taskrun.attemptsCount }} = 1 ]", retry=QUICKLY
        ),
        subflow("sub", "child", inputs={"v": "{{ item.value }}"}),
        shell(
            "work", f"echo work {{{{ item.value }}}} >> {trail}", hang, assets={"outputs": [table("{{ item.value }}")]}
        ),
    ]
    flow = site.flow(
        "parent",
        shell("first", f"echo first >> {trail}", """echo '::{"outputs": {"n": 7}}::'"""),
        task("loop", "core.flow.Loop", values=["a", "b"], tasks=body),
        shell("last", f"echo last {{{{ outputs.first.vars.n }}}} >> {trail}"),
        triggers=[on_events(assetId="go")],
    )
    daemon = site.daemon()
    site.send(report("go"))
    [pid] = pids_in(tmp_path / "pid")

    daemon.signal(signal.SIGKILL)
    wait_for(lambda: not is_alive(pid))
    site.expire_leases()
    gate.touch()
    site.daemon()

    assert [row["state"] for row in site.ended(flow)] == ["SUCCESS"]
    assert ", ".join(trail.read_text().splitlines()) == (
        "first, try a, try a, child a, work a, try b, try b, child b, work b, work b, last 7"
    )
    assert [event for event in site.events() if event[1] == "b"] == [("CREATED", "b"), ("USED", "b")]
