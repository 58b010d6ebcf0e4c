"""What `validate` remarks on without counting it as a warning."""

from support.site import LOG, table, task


def notes(site):
    done = site.cli("validate", "--strict")
    assert "0 warnings" in done.stdout
    return [line.split(": ", 2)[2] for line in done.stderr.splitlines() if line.startswith("note: ")]


def test_kestras_newer_asset_fields_get_a_note_that_strict_lets_pass(site):
    outputs = [table("a") | {"ttl": "P1D", "partOf": [{"id": "lake"}], "owner": "data"}, table("b", status="done")]
    site.flow("load", LOG | {"assets": {"inputs": {"id": "raw", "status": "READY"}, "outputs": outputs}})

    fields = [note.partition(": means something in Kestra")[0] for note in notes(site)]

    assert fields == [f"tasks[0].assets.{path}" for path in ("inputs.status", "outputs[0].ttl", "outputs[0].partOf")]


def test_a_tick_of_a_zoned_schedule_that_is_printed_in_utc_gets_a_note(site):
    days = [
        "{{ trigger.date | date('yyyy-MM-dd') }}",
        "{{ trigger.date | dateAdd(-1, 'DAYS') | date('yyyy-MM-dd', timeZone='Asia/Tokyo') }}",
        "{{ trigger.date | slice(0, 10) }}",
    ]
    for name, zone in (("tokyo", "Asia/Tokyo"), ("utc", "UTC")):
        schedule = task("t", "core.trigger.Schedule", cron="@daily", timezone=zone)
        site.flow(name, LOG | {"message": days}, triggers=[schedule])

    [note] = notes(site)

    assert note.startswith("tasks[0].message[0]: ") and note.endswith("add timeZone='Asia/Tokyo'")
