"""Schedules that a daemon or `catch-up` fires."""

from support.site import FAR_CRON, FAR_MONTH, LOG, task


def test_missed_ticks_are_recovered_by_mode_in_turn_with_variables_and_inputs(site):
    says = LOG | {"message": "{{ inputs.day }} {{ trigger.previous | slice(0, 4) }} {{ trigger.next | slice(0, 4) }}"}
    for mode in ("ALL", "LAST", "NONE"):
        given = {"day": "{{ trigger.date | slice(0, 4) }}"}
        yearly = task("t", "core.trigger.Schedule", cron=FAR_CRON, recoverMissedSchedules=mode, inputs=given)
        site.flow(mode, says, inputs=[{"id": "day", "type": "STRING"}], triggers=[yearly])
    site.cli("catch-up")
    site.sql("UPDATE assetd.triggers SET due = due - interval '2 years'")
    site.cli("catch-up")
    (first, second), [last] = site.executions("acme.ALL"), site.executions("acme.LAST")
    assert first["ended"] <= second["created"]
    year = last["tick"].year
    assert (first["tick"].year, second["tick"].year) == (year - 1, year)
    assert site.messages(last["id"]) == [f"{year} {year - 1} {year + 1}"]
    assert site.executions("acme.NONE") == []


def test_a_ticks_times_carry_the_schedules_zone(site):
    morning = task("t", "core.trigger.Schedule", cron=f"0 6 1 {FAR_MONTH} *", timezone="Asia/Tokyo")
    flow = site.flow("tokyo", LOG | {"message": "{{ trigger.date | slice(5, 10) }}"}, triggers=[morning])
    site.cli("catch-up")
    site.sql("UPDATE assetd.triggers SET due = (due + '9 hours' - interval '1 year') - interval '9 hours'")
    site.cli("catch-up")
    [execution] = site.executions(flow)
    assert site.messages(execution["id"]) == [f"{FAR_MONTH:02}-01"]
    assert {time[4:] for time in execution["trigger"].values()} == {f"-{FAR_MONTH:02}-01T06:00:00.000000+09:00"}
