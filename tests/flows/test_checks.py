"""What loading refuses, what `validate` warns of, and the JSON Schemas."""

import json
import re

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from assetd.flows.schema import config_schema, flow_schema
from assetd.model.errors import BadInput
from assetd.service.advice import warnings
from support.site import LOG, ROOT, TABLE, loaded, on_events, shell, table, task

FILES = task("files", "ee.assets.FileAssetExporter")
STAGING = [{"field": "layer", "type": "EQUAL_TO", "value": "staging"}]


def flow(*tasks, id="a", **properties):
    return {"id": id, "namespace": "acme", "tasks": list(tasks or [LOG]), **properties}


def writes(*outputs):
    return LOG | {"assets": {"outputs": list(outputs)}}


@pytest.fixture
def load(tmp_path):
    def load(*flows, **settings):
        for one in flows:
            (tmp_path / f"{one['id']}.yml").write_text(json.dumps(one, indent=1))
        return loaded(tmp_path, **settings)

    return load


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (flow(task("a", "core.log.Logg")), "Did you mean io.kestra.plugin.core.log.Log?"),
        (flow(LOG | {"levl": "WARN"}), "tasks[0].levl: unknown property. Did you mean level?"),
        (flow(LOG | {"message": "{{ a. }}"}), "tasks[0].message: {{ a. }}"),
        (flow(LOG | {"timeout": "soon"}), "tasks[0].timeout"),
        (flow(LOG, errors=[LOG]), "'log' is used twice"),
        (flow(LOG | {"assets": {"output": []}}), "Did you mean outputs?"),
        (flow(writes(table("a b"))), "tasks[0].assets.outputs[0].id"),
        (flow(task("a", "core.flow.Loop", values=[1])), "tasks[0].tasks: is required"),
        (flow(shell("a", "true", containerImage="{{ vars.image }}")), "not in an image"),
        (flow(shell("a", "true", taskRunner={"type": "Docker"})), "assetd.kestra.StartFlow"),
        (flow(shell("a", {"echo Table": "is {{ inputs.x }}"})), "commands[0]: must be text"),
        (flow(shell("a", "cat <<END", "{{ inputs.x }}", "END")), "commands[0]: may leave a quote or a heredoc open"),
        (flow(shell("a", 'echo {{ inputs.x }}"', beforeCommands='echo "')), "may leave a quote"),
        (flow(inputs=[{"id": "n", "type": "INT", "defaults": "x"}]), "inputs[0].defaults: 'x' is not a valid INT"),
        (flow(inputs=[{"id": "n", "type": "SELECT"}]), "needs `values` or `expression`"),
    ],
)
def test_a_mistake_is_refused_with_its_file_line_and_cause(load, source, message):
    with pytest.raises(BadInput, match=r"a\.yml:\d+: .*" + re.escape(message)):
        load(source)


def test_commands_that_close_their_quotes_may_come_before_an_expression(load):
    closed = "cat <<END\n'\nEND", "echo 'a' # it's", "for a in 1; do", "echo {{ inputs.x }}", "done"
    assert len(load(flow(shell("a", *closed)))) == 1


def test_a_task_beats_the_flows_defaults_which_beat_the_configs_unless_forced(load):
    def default(forced=False, **env):
        return {"type": "io.kestra.plugin.scripts", "forced": forced, "values": {"env": env}}

    source = flow(shell("a", "true", env={"A": "task", "D": "task"}), pluginDefaults=[default(A="flow", B="flow")])
    [one] = load(source, pluginDefaults=[default(B="config", C="config"), default(True, D="forced")])
    assert one.flow.tasks[0].task.source["env"] == {"A": "task", "B": "flow", "C": "config", "D": "forced"}


@pytest.mark.parametrize(
    ("flows", "message"),
    [
        ([flow(triggers=[on_events(events=[])])], "never fires"),
        ([flow(triggers=[on_events(events=["USED"])])], "USED fires on every read"),
        ([flow(triggers=[on_events(assetType="TABLE")])], f"Did you mean {TABLE}?"),
        ([flow(task("a", "ee.assets.AssetShipper", assetTypes=["TABLE"], assetExporters=[FILES]))], f"mean {TABLE}?"),
        ([flow(triggers=[on_events(assetId=None)])], "assetId: is empty"),
        ([flow(triggers=[on_events(allOf=[])])], "allOf: is empty"),
        ([flow(triggers=[on_events(metadataQuery=[{"field": "version", "value": 1.10}])])], "the number 1.1,"),
        ([flow(writes(table("t", layer="staging")), triggers=[on_events(metadataQuery=STAGING)])], "start itself"),
        (
            [
                flow(writes(table("x")), triggers=[on_events(assetId="y")]),
                flow(writes(table("y")), id="b", triggers=[on_events(assetId="x")]),
            ],
            "acme.a writes x, which starts acme.b, which writes y, which starts acme.a",
        ),
        ([flow(task("a", "core.flow.Subflow", namespace="acme", flowId="b"))], "there is no flow acme.b"),
        ([flow(task("a", "jdbc.postgresql.Query", sql="SELECT 1"))], "has no `url`"),
        ([flow(LOG | {"message": "{{ secret('NOT_SET') }}"})], "the secret NOT_SET is not set"),
        ([flow(variables={"a": "{{ flow.id }}"})], "is never rendered"),
    ],
)
def test_a_common_mistake_gets_a_warning(load, flows, message):
    assert message in next(warnings(load(*flows)))


def test_an_output_that_the_trigger_leaves_out_gets_no_warning(load):
    source = flow(writes(table("t", layer="mart")), triggers=[on_events(metadataQuery=STAGING)])
    assert list(warnings(load(source))) == []


@pytest.mark.slow
def test_the_schemas_accept_the_example_config_and_flows():
    configs, flows = Draft202012Validator(config_schema()), Draft202012Validator(flow_schema())
    for validator in (configs, flows):
        validator.check_schema(validator.schema)
    configs.validate(YAML(typ="safe").load(ROOT / "config/assetd.yaml"))
    examples = [one for file in (ROOT / "config/flows").iterdir() for one in YAML(typ="safe").load_all(file)]
    assert examples
    lenient = LOG | {"level": "{{ vars.level }}", "message": ["a", 1]}
    loop = task("c", "core.flow.Loop", values=[{"a": 1}], tasks=[lenient])
    for example in [*examples, flow(loop, task("b", "core.http.Request", uri="{{ vars.a }}", body={"a": 1}))]:
        flows.validate(example)


def test_the_schemas_reject_what_is_wrong():
    configs, flows = Draft202012Validator(config_schema()), Draft202012Validator(flow_schema())
    wrong = [
        {"id": "a", "tasks": [LOG]},
        flow(task("a", "no.Such")),
        flow(task("a", "core.log.Log")),
        flow(LOG | {"levl": "WARN"}),
        flow(LOG | {"level": "LOUD"}),
        flow(writes({"type": TABLE})),
        flow(task("a", "core.flow.Loop", values=[1], tasks=[LOG | {"levl": "WARN"}])),
        flow(triggers=[on_events(events=["TOUCHED"])]),
    ]
    assert [one for one in wrong if flows.is_valid(one)] == []
    assert not any(map(configs.is_valid, [{"worker": 1}, {"workers": "many"}, {"http": {"port": 1}}]))
