"""`validate` warns where a run must fail, and at most remarks on a flow that may work."""

import json
import re
from contextlib import suppress

import pytest

from assetd.flows.flow import Flow
from assetd.model.errors import BadInput
from assetd.model.problems import validate
from assetd.service.failures import ASSET_FIELDS, failures
from support.site import LOG, ROOT, loaded, log, on_events, report, table, task

REGION = {"id": "region", "type": "STRING", "defaults": "eu"}
DAY = {"id": "day", "type": "INT"}
TYPO = "{{ inputs.regoin }}"
BAD = log("bad", TYPO)
SCHEDULE = task("t", "core.trigger.Schedule", cron="@daily")
WEBHOOK = task("t", "core.trigger.Webhook", key="0123456789abcdef")
ON_ENDING = task("t", "core.trigger.Flow", states=["FAILED"])


def flow(id="main", **properties):
    return validate(Flow, {"id": id, "namespace": "acme", "inputs": [REGION], "tasks": [LOG], **properties})


def found(*others, **properties):
    flows = {one.key: one for one in (*others, flow(**properties))}
    return [
        f"{'warning' if is_certain else 'note'}: {problem}"
        for problem, is_certain in failures(flows["acme.main"], flows)
    ]


def levels(*others, **properties):
    return [line.partition(":")[0] for line in found(*others, **properties)]


def call(**properties):
    return task("call", "core.flow.Subflow", namespace="acme", flowId="child", **properties)


def each(values, *tasks, **properties):
    return task("each", "core.flow.ForEach", values=values, tasks=list(tasks), **properties)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("inputs.regoin", "inputs.regoin: the flow declares no such input. Did you mean region?"),
        ("inputs.db.hosts", "inputs.db.hosts: the flow declares no such input. Did you mean db.host?"),
        ("inputs['db.hots']", "inputs['db.hots']: the flow declares no such input. Did you mean db.host?"),
        ("outputs.extrct.uri", "outputs.extrct: the flow has no such task. Did you mean extract?"),
        ("trigger.asset.metdata.rows", "trigger.asset.metdata: there is no such field. Did you mean metadata?"),
        ("trigger.asset.run.flowID", "trigger.asset.run.flowID: there is no such field. Did you mean run.flowId?"),
    ],
)
def test_a_name_that_is_not_there_gets_one_warning_with_the_closest_that_is(expression, message):
    tasks = [log("extract", "hello"), log("use", f"{{{{ {expression} ?? 1 }}}} {{{{ {expression} }}}}")]

    assert found(inputs=[REGION, REGION | {"id": "db.host"}], tasks=tasks) == [f"warning: tasks[1].message: {message}"]


@pytest.mark.parametrize(
    "text",
    [
        "{{ inputs.db.host }} {{ inputs['db.host'] }} {{ inputs.db }} {{ inputs }} {{ inputs[vars.name] }}",
        "{{ inputs.region.any.key }} {{ trigger.asset.metadata.any }} {{ trigger.date }} {{ trigger.body.asset.x }}",
        "{{ outputs.inner[taskrun.value].value }} {{ outputs.inner.a.value }} {{ outputs.each.iterationCount }}",
        "{% for trigger in [{'asset': {'x': 1}}] %}{{ trigger.asset.x }}{% endfor %}",
    ],
)
def test_what_may_be_there_gets_no_word(text):
    tasks = [each(["a"], log("inner", "hello"), log("use", text))]

    assert found(inputs=[REGION, REGION | {"id": "db.host"}], tasks=tasks) == []


GUARDS = {
    "plain": ({"tasks": [BAD]}, ["warning"]),
    "finally": ({"finally": [BAD]}, ["warning"]),
    "in_run_if": ({"tasks": [LOG | {"runIf": TYPO}]}, ["warning"]),
    "loop": ({"tasks": [each('["a"]', BAD)]}, ["warning"]),
    "condition": ({"tasks": [task("if", "core.flow.If", condition=TYPO, then=[LOG])]}, ["warning"]),
    "output": ({"outputs": [{"id": "o", "type": "STRING", "value": TYPO}]}, ["warning"]),
    "later_input": ({"inputs": [REGION | {"id": "a", "defaults": "{{ inputs.region }}"}, REGION]}, ["warning"]),
    "strict_assets": (
        {"tasks": [LOG | {"assets": {"inputs": {"id": TYPO}, "assetFailureBehavior": "FAIL"}}]},
        ["warning"],
    ),
    "assets": ({"tasks": [LOG | {"assets": {"inputs": {"id": TYPO}}}]}, ["note"]),
    "fallback": ({"tasks": [log("bad", "{{ inputs.regoin ?? 'us' }}")]}, ["note"]),
    "if_tag": ({"tasks": [log("bad", "{% if inputs.region == 'us' %}" + TYPO + "{% endif %}")]}, ["note"]),
    "run_if": ({"tasks": [BAD | {"runIf": "{{ inputs.region == 'us' }}"}]}, ["note"]),
    "allowed": ({"tasks": [BAD | {"allowFailure": True}]}, ["note"]),
    "allowed_loop": ({"tasks": [each(["a"], BAD, allowFailure=True)]}, ["note"]),
    "skipped_loop": ({"tasks": [each(["a"], BAD, runIf=False)]}, ["note"]),
    "empty_loop": ({"tasks": [each("{{ [] }}", BAD)]}, ["note"]),
    "branch": ({"tasks": [task("if", "core.flow.If", condition="{{ false }}", then=[BAD])]}, ["note"]),
    "case": ({"tasks": [task("switch", "core.flow.Switch", value="b", cases={"a": [BAD]})]}, ["note"]),
    "errors": ({"errors": [BAD]}, ["note"]),
    "optional_output": ({"outputs": [{"id": "o", "type": "STRING", "value": TYPO, "required": False}]}, ["note"]),
    "unused_input": ({"inputs": [REGION | {"defaults": TYPO, "dependsOn": {"condition": "{{ false }}"}}]}, ["note"]),
    "disabled": ({"tasks": [LOG, BAD | {"disabled": True}]}, []),
    "disabled_loop": ({"tasks": [LOG, each(["a"], BAD, disabled=True)]}, []),
}
CHILD = [REGION, DAY, {"id": "size", "type": "SELECT", "values": ["S", "L"], "autoSelectFirst": True}]


@pytest.mark.parametrize("name", GUARDS)
def test_a_guard_makes_a_note_of_a_warning(name):
    properties, expected = GUARDS[name]

    assert levels(**properties) == expected


def test_the_flows_that_get_a_warning_are_those_that_fail(site):
    flows = {name: site.flow(name, **({"inputs": [REGION]} | properties)) for name, (properties, _) in GUARDS.items()}
    site.flow("child", inputs=CHILD)
    given = {"fits": {"day": "1"}, "lacks": {}, "unknown": {"day": 1, "dya": 1}, "misfit": {"day": "x"}}
    flows |= {name: site.flow(name, call(inputs=inputs)) for name, inputs in given.items()}
    warned = re.findall(r"^warning: .*/acme\.(\w+)\.yml", site.cli("validate").stderr, re.MULTILINE)

    with site.serving():
        for key in flows.values():
            site.start(key)
        failed = {name for name, key in flows.items() if site.ended(key)[0]["state"] == "FAILED"}

    assert failed == set(warned) > {"plain", "lacks"}


def test_nothing_of_a_disabled_flow_is_a_warning():
    assert levels(disabled=True, inputs=[DAY], tasks=[BAD], triggers=[SCHEDULE]) == ["note", "note"]


def test_a_subflows_wrong_and_missing_inputs_are_named():
    assert found(flow("child", inputs=CHILD), tasks=[call(inputs={"regoin": "us", "size": "M", "day": None})]) == [
        "warning: tasks[0].inputs.regoin: acme.child has no such input. Did you mean region?",
        "warning: tasks[0].inputs.size: 'M' is not among the choices: S, L",
        "warning: tasks[0].inputs: lacks day, which acme.child requires. Add it, or give the input `defaults`",
    ]


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"inputs": {"day": "{{ flow.revision }}"}}, []),
        ({"inputs": {"{{ vars.name }}": 1}}, []),
        ({"inputs": "{{ vars.inputs }}"}, []),
        ({"wait": False}, ["warning"]),
        ({"transmitFailed": False}, ["note"]),
        ({"runIf": "{{ vars.on }}"}, ["note"]),
    ],
)
def test_a_subflow_is_judged_only_by_what_is_written_out(properties, expected):
    assert levels(flow("child", inputs=CHILD), tasks=[call(**properties)]) == expected


@pytest.mark.parametrize("trigger", [SCHEDULE, on_events("t"), WEBHOOK, ON_ENDING], ids=lambda one: one["type"])
def test_a_trigger_must_give_each_required_input_and_no_other(trigger):
    assert found(inputs=[DAY], triggers=[trigger]) == [
        "warning: triggers[0].inputs: lacks day, which acme.main requires. Add it, or give the input `defaults`"
    ]
    assert found(inputs=[DAY], triggers=[trigger | {"inputs": {"day": 1, "days": 2}}]) == [
        "warning: triggers[0].inputs.days: acme.main has no such input. Did you mean day?"
    ]
    assert found(inputs=[DAY], triggers=[trigger | {"disabled": True}]) == []
    assert found(inputs=[DAY | {"required": False}], triggers=[trigger]) == []
    assert levels(inputs=[DAY | {"dependsOn": {"condition": "{{ false }}"}}], triggers=[trigger]) == ["note"]
    assert levels(inputs=[], triggers=[trigger | {"inputs": {"day": TYPO}}]) == ["note"]


def test_a_trigger_that_takes_no_inputs_needs_a_default_for_each():
    stale = {"id": "t", "type": "io.kestra.plugin.kestra.ee.assets.FreshnessTrigger", "maxStaleness": "PT1H"}

    assert found(inputs=[REGION, DAY], triggers=[stale]) == [
        "warning: triggers[0]: this trigger cannot give the required input day. Give the input `defaults`"
    ]


def test_the_expressions_of_a_trigger_are_checked_against_what_it_can_read():
    trigger = on_events(when="{{ inputs.region }}", inputs={"region": "{{ trigger.asset.namespce }}"})

    assert found(triggers=[trigger, ON_ENDING | {"when": "{{ outputs.rows > 0 }}"}]) == [
        "warning: triggers[0].when: inputs.region: a trigger cannot read the flow's inputs",
        "warning: triggers[0].inputs.region: trigger.asset.namespce: there is no such field. Did you mean namespace?",
    ]


def test_the_known_fields_of_trigger_asset_are_those_that_real_events_have(site):
    key = site.flow("watch", triggers=[on_events(events=["SCHEMA_CHANGED", "CHECK_FAILED"])])
    with site.serving():
        for column in ("a", "b"):
            site.send(report(table("orders"), schemas=[{"asset": "orders", "columns": [{"name": column}]}]))
        site.send(report(checks=[{"asset": "orders", "name": "rows", "passed": False}]))
        site.settle()
    assets = [one["trigger"]["asset"] for one in site.executions(key)]

    fields = {name: value for asset in assets for name, value in asset.items()}
    assert fields.keys() == ASSET_FIELDS.keys()
    assert all(fields[name].keys() == inner.keys() for name, inner in ASSET_FIELDS.items() if inner)


def test_strict_fails_for_a_warning_and_not_for_a_note_and_both_have_their_line(site):
    head = "id: main\nnamespace: acme\ninputs: [{id: region, type: STRING}]\ntasks:\n"
    site.write("flows/main.yml", head + f"  - id: a\n    type: {LOG['type']}\n    message: '{TYPO}'\n")
    assert re.fullmatch(r"warning: .*main.yml:7: .* region\?\n", site.cli("validate", "--strict", status=2).stderr)

    site.write("flows/main.yml", head + "  - " + json.dumps(log("a", "{{ inputs.regoin ?? 1 }}")))
    assert re.fullmatch(r"note: .*main.yml:5: .*fallback is always taken.*\n", site.cli("validate", "--strict").stderr)


def test_only_the_first_mistakes_of_a_flow_cost_a_search_for_a_remedy():
    lines = found(tasks=[log(f"task{n}", f"{{{{ outputs.tsk{n} }}}}") for n in range(100)])

    assert (len(lines), sum("Did you mean" in line for line in lines)) == (100, 20)


def certain(flows):
    by_key = {one.flow.key: one.flow for one in flows}
    return [f"{flow.key}: {one.problem}" for flow, *_ in flows for one in failures(flow, by_key) if one.is_certain]


def test_the_starter_flows_and_those_of_the_manual_get_no_warning(tmp_path):
    manual = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    examples = re.findall(r"^```yaml\n(id:.*?)^```", manual, re.MULTILINE | re.DOTALL)
    flows = loaded(ROOT / "config/flows")
    for text in examples:
        (tmp_path / "example.yml").write_text(text)
        flows += loaded(tmp_path / "example.yml")

    assert examples
    assert certain(flows) == []


def test_no_published_flow_gets_a_warning(shared):
    flows = []
    for file in (shared / "kestra/flows").iterdir():
        with suppress(BadInput):
            flows += loaded(file)

    assert flows
    assert certain(flows) == []
