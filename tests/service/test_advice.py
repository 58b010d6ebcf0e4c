"""What `validate` remarks on in flows that load."""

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


def test_a_condition_that_is_always_true_gets_a_note(site):
    sound = ("{{ {'a': {'b': 1}}.a.b == 1 }}\n", "{# why #}{{ 1 > 2 }}", "{% if 1 > 2 %}yes{% endif %}")
    branch = task("if", "core.flow.If", condition="{{ 1 > 2 }} and {{ 2 > 3 }}", then=[LOG | {"runIf": "{{ 1 }} > 5"}])
    daily = task("t", "core.trigger.Schedule", cron="@daily", when="{{ trigger.date }} == 1")
    guarded = (LOG | {"id": f"t{n}", "runIf": one} for n, one in enumerate(sound))
    site.flow("load", branch, task("fail", "core.execution.Fail", condition="{{ 1 }} == 2"), *guarded, triggers=[daily])

    places = [note.partition(": is always true")[0] for note in notes(site)]

    assert places == ["tasks[0].condition", "tasks[0].then[0].runIf", "tasks[1].condition", "triggers[0].when"]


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


def test_a_secret_that_only_a_trigger_or_an_output_names_is_missed_too(site):
    hook = task("hook", "core.trigger.Webhook", key="{{ secret('KEY') }}")
    output = {"id": "user", "type": "STRING", "value": "{{ secret('USER') }}"}
    site.flow("load", triggers=[hook, hook | {"id": "off", "disabled": True}], outputs=[output])

    lines = site.cli("validate", "--strict", status=2).stderr.splitlines()

    assert [line.split(": ")[2] for line in lines if "is not set" in line] == ["triggers[0].key", "outputs[0].value"]
