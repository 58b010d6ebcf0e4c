"""What an execution knows and gives as it ends: its outputs, its state and its errors. Also its labels and inputs."""

import json
from urllib.request import urlopen

import pytest

from assetd.app import mending
from support.site import LOG, fail, log, shell, task
from support.waiting import wait_for

ERRORS = "{{ execution.state }}{% for line in errorLogs() %}|{{ line.taskId }}:{{ line.message }}{% endfor %}"


@pytest.fixture(scope="module")
def site(module_site):
    module_site.secret("PIN", "73519")
    module_site.configure(limits={"taskLogSize": "200KB", "taskOutputSize": "10KB"}, http={"listen": "127.0.0.1:0"})
    with module_site.serving():
        yield module_site


def output(type, value, id="out", **properties):
    return {"id": id, "type": type, "value": value, **properties}


def outputs_of(site, done):
    return site.sql.value("SELECT outputs FROM assetd.executions WHERE id = $1", done.id)


def test_a_subflow_gives_its_typed_outputs_with_secrets_masked(site):
    values = task("v", "core.output.OutputValues", values={"list": [1, 2], "text": 'a", "b": "c'})
    declared = [
        output("INT", "{{ 1 + 2 }}", "n"),
        output("BOOLEAN", "{{ 1 > 2 }}", "flag"),
        output("ARRAY", "{{ outputs.v.values.list }}", "list"),
        output("JSON", '{"a": "{{ outputs.v.values.text }}"}', "text"),
        output("JSON", {"pin": "{{ secret('PIN') }}"}, "map"),
        output("STRING", "{{ outputs.nothing.value }}", "optional", required=False),
    ]
    site.flow("child", values, outputs=declared)
    done = site.play(task("sub", "core.flow.Subflow", namespace="acme", flowId="child"))
    assert done.outputs["sub"]["outputs"] == {
        "n": 3,
        "flag": False,
        "list": [1, 2],
        "text": {"a": 'a", "b": "c'},
        "map": {"pin": "******"},
        "optional": None,
    }


@pytest.mark.parametrize(
    ("type", "value", "cause"),
    [
        ("STRING", "{{ outputs.nothing.value }}", "nothing"),
        ("INT", "{{ flow.id }}", "'main' is not a valid INT"),
        ("INT", "{{ secret('PIN') }}", "'******' is not a valid INT"),
        ("ARRAY", "{{ 5 }}", "not a valid ARRAY"),
        ("FILE", "{{ flow.id }}", "not a valid FILE"),
        ("STRING", "{{ flow.id }}" + "x" * 11000, "limits.taskOutputSize"),
    ],
    ids=range(6),
)
def test_a_wrong_output_fails_the_execution_and_none_is_stored(site, type, value, cause):
    done = site.play(LOG, outputs=[output("INT", 1, "good"), output(type, value)])
    assert (done.state, outputs_of(site, done), done.log[-1]) == ("FAILED", None, done.error)
    assert done.error.startswith("outputs.out: ") and cause in done.error


def test_a_failed_execution_has_no_outputs_and_keeps_its_own_error(site):
    done = site.play(fail(), outputs=[output("INT", 1)])
    assert (done.error, outputs_of(site, done)) == ("fail: Task failure", None)


def queued(site, flow, column, value, **inputs):
    """Starts a flow with a column of its execution set, as the HTTP API or a retry leaves it."""
    site.sql("UPDATE assetd.flows SET paused = true WHERE key = $1", flow)
    id = site.start(flow, **inputs)
    site.sql(f"UPDATE assetd.executions SET {column} = $2::text::json WHERE id = $1", id, json.dumps(value))
    site.sql("UPDATE assetd.flows SET paused = false WHERE key = $1", flow)
    return id


def test_the_labels_of_an_execution_win_over_those_of_its_flow(site):
    flow = site.load(log("say", "{{ labels.a }} {{ labels.b }} {{ labels.ci.job }}"), labels={"a": "1", "b": "2"})
    assert site.end(queued(site, flow, "labels", {"b": "own", "ci.job": "7"})).log == ["1 own 7"]


def test_a_retry_under_a_newer_revision_resolves_the_inputs_that_it_has_now(site):
    done = site.play(LOG, fail(), inputs=[{"id": "old", "type": "INT", "defaults": 1}])
    site.load(LOG, log("say", "{{ inputs.new }}"), inputs=[{"id": "new", "type": "INT", "defaults": 2}])
    site.call(mending.retry, done.id, latest=True)
    done = site.end(done.id)
    assert (done.state, done.inputs, done.log[-1]) == ("SUCCESS", {"new": 2}, "2")


def test_a_retry_does_not_forgive_a_misspelt_input(site):
    site.flow("loader", inputs=[{"id": "table", "type": "STRING", "defaults": "all"}])
    site.play(task("sub", "core.flow.Subflow", namespace="acme", flowId="loader", inputs={"tabel": "one"}))
    [child] = site.executions("acme.loader")
    site.call(mending.retry, child["id"])
    done = site.end(child["id"])
    assert (done.state, "inputs.tabel: the flow has no such input" in str(done.error)) == ("FAILED", True)


def test_a_retry_converts_the_stored_inputs_to_the_types_of_its_revision(site):
    def declared(*types):
        return [{"id": id, "type": type} for id, type in zip(("dry", "note"), types, strict=True)]

    done = site.play(LOG, fail(), inputs=declared("STRING", "JSON"), given={"dry": "false", "note": '"text"'})
    say = log("say", "{{ inputs.dry ? 'dry' : 'real' }}")
    site.load(LOG, say, inputs=declared("INT", "JSON"))
    site.call(mending.retry, done.id, latest=True)
    assert "inputs.dry: 'false' is not a valid INT" in site.end(done.id).error
    site.load(LOG, say, inputs=declared("BOOL", "JSON"))
    site.call(mending.retry, done.id, latest=True)
    done = site.end(done.id)
    assert (done.state, done.inputs, done.log[-1]) == ("SUCCESS", {"dry": False, "note": "text"}, "real")


def test_a_date_input_is_a_day_within_its_bounds(site):
    day = {"id": "day", "type": "DATE", "after": "2026-01-01", "before": "2026-12-31"}
    done = site.play(log("say", "{{ inputs.day | date('dd.MM.') }}"), inputs=[day], given={"day": "2026-01-01"})
    assert (done.inputs, done.log) == ({"day": "2026-01-01"}, ["01.01."])
    wrong = {"2026-02-30": "not a valid DATE", "2026-03-01T10:00": "as in", "2025-12-31": "early", "2027-01-01": "late"}
    for value, cause in wrong.items():
        with pytest.raises(ValueError, match=cause):
            site.start("acme.main", day=value)


@pytest.mark.parametrize("resumed", [False, True])
def test_errors_and_finally_see_the_state_and_the_error_lines(site, resumed):
    broken = shell("broken", r"printf '\033[31mno {{ secret('PIN') }}\033[0m\n' >&2", "exit 3")
    pause = task("pause", "core.flow.Subflow", namespace="acme", flowId=site.flow("pause").removeprefix("acme."))
    last = {"finally": [log("last", "{{ execution.state }}")]}
    done = site.play(log("first", ERRORS), broken, errors=[*[pause] * resumed, log("alert", ERRORS)], **last)
    alert = "FAILED|broken:no ******|broken:the process exited with status 3: no ******"
    assert (done.log[0], done.log[-2:]) == ("RUNNING", [alert, "FAILED"])


def test_error_logs_has_the_lines_that_are_not_saved_yet(site):
    lines = log("say", ["."] * 5001 + ["last"], level="ERROR")  # More than one save takes.
    done = site.play(lines, fail(errorMessage="{{ (errorLogs() | last).message }}"))
    assert done.error == "fail: last"


def test_error_logs_has_no_progress_bar_and_no_colour_shows_a_secret_in_the_log(site):
    split = "echo pin {{ secret('PIN') }} | grep --color=always 35 >&2"
    broken = shell("t", "echo '[==>   ] 40%' >&2", split, "exit 1")
    done = site.play(broken, errors=[log("alert", "{{ errorLogs()[0].message }}")])
    assert done.log[1] == done.log[-1] == "pin ******"


def test_error_logs_keeps_the_last_lines_and_none_from_before_a_retry(site, tmp_path):
    noisy = shell("t", f"[ -e {tmp_path}/again ] || seq 40 >&2", "exit 1")
    done = site.play(noisy, errors=[log("alert", "{{ errorLogs() | length }} {{ (errorLogs() | last).message }}")])
    assert done.log[-1] == "25 the process exited with status 1: 40"
    # A line's time is the daemon's estimate, so it cannot say on which side of the retry the line is.
    site.sql("UPDATE assetd.logs SET time = time + interval '1 hour' WHERE execution_id = $1", done.id)
    (tmp_path / "again").touch()
    site.cli("execution", "retry", done.id)
    assert site.end(done.id).log[-1] == "1 the process exited with status 1"


def test_finally_sees_a_success_a_warning_and_a_kill(site):
    last = {"finally": [log("last", "{{ execution.state }}")]}
    assert [site.play(one, **last).log[-1] for one in (LOG, fail(allowFailure=True))] == ["SUCCESS", "WARNING"]
    id = site.start(site.load(shell("long", "echo begun", "sleep 600"), **last))
    wait_for(lambda: site.messages(id))
    site.kill(id)
    assert site.end(id).log[-1] == "KILLED"


def test_the_error_of_a_script_is_its_last_real_line(site):
    scripts = {
        "bar": r"printf 'disk full\n\r 10%%|#  | 1/9 [00:01<00:09]\r 20%%|## | 2/9 [00:02<00:08]\n\033[0m\n' >&2",
        "stdout": r"""printf '\033[31mDatabase Error\033[0m\n::{"outputs": {}}::\n'""",
        "flood": "seq 20000 >&2; echo at last >&2",
    }
    done = site.play(*(shell(id, script, "exit 1", allowFailure=True) for id, script in scripts.items()))
    assert [error.partition(": ")[2] for error in done.errors.values()] == ["disk full", "Database Error", "at last"]
    assert done.log[-1] == done.errors["flood"] and "The log is cut" in done.log[-2]


def test_the_metric_of_failures_names_the_flow_and_begins_at_zero(site):
    def count():
        with urlopen(site.process.logged("daemon.ready")[0]["url"] + "/metrics") as response:
            return response.read().decode().partition('assetd_flow_failures_total{flow="acme.counted"} ')[2][:3]

    flow = site.load(fail(), id="counted")
    assert count() == "0.0"
    site.start(flow)
    wait_for(lambda: count() == "1.0")
