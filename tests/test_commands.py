"""Schedules, revisions and the commands."""

import json
import signal

from support.site import LOG, on_events, report, shell, task
from support.waiting import is_alive, wait_for


def test_missed_ticks_are_recovered_by_mode_in_turn_with_variables_and_inputs(site):
    says = LOG | {"message": "{{ inputs.day }} {{ trigger.previous | slice(0, 4) }} {{ trigger.next | slice(0, 4) }}"}
    for mode in ("ALL", "LAST", "NONE"):
        given = {"day": "{{ trigger.date | slice(0, 4) }}"}
        yearly = task("t", "core.trigger.Schedule", cron="@yearly", recoverMissedSchedules=mode, inputs=given)
        site.flow(mode, says, inputs=[{"id": "day", "type": "STRING"}], triggers=[yearly])
    site.cli("flow", "list")
    site.sql("UPDATE assetd.triggers SET due = due - interval '2 years'")
    site.cli("catch-up")
    (first, second), [last] = site.executions("acme.ALL"), site.executions("acme.LAST")
    assert first["ended"] <= second["created"]
    year = last["tick"].year
    assert (first["tick"].year, second["tick"].year) == (year - 1, year)
    assert site.messages(last["id"]) == [f"{year} {year - 1} {year + 1}"]
    assert site.executions("acme.NONE") == []


def test_an_edit_keeps_a_triggers_place_and_disabling_it_does_not(site):
    site.flow("edited", triggers=[on_events()])
    site.flow("toggled", triggers=[on_events(disabled=True)])
    wrong = site.cli("report", input=f"oops\n{json.dumps(report('t'))}\n", status=2)
    assert "stdin:1: not valid JSON" in wrong.stderr
    site.cli("flow", "list")
    site.flow("edited", triggers=[on_events(assetId="t")])
    site.flow("toggled", triggers=[on_events()])
    site.cli("catch-up")
    assert [(row["flow"], row["revision"]) for row in site.executions()] == [("acme.edited", 2)]
    site.write("bare.yaml", f"database: {site.database}")
    assert [flow["revision"] for flow in site.json("-c", "bare.yaml", "flow", "list")] == [2, 2]


def test_ctrl_c_kills_what_flow_run_started(site):
    file = site.home / "pid"
    command = site.spawn("flow", "run", site.flow("slow", shell("s", f"echo $$ > {file}", "exec sleep 600")))
    pid = int(wait_for(lambda: file.exists() and file.read_text()))
    command.signal(signal.SIGINT)
    assert command.wait() == 130
    assert [row["state"] for row in site.executions()] == ["KILLED"]
    assert not is_alive(pid)
