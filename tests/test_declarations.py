"""The rules of Kestra's asset declaration reference, one test each."""

import json

import pytest

from assetd.model.assets import EXTERNAL
from support.site import TABLE, shell, table, task
from support.stage import fail, log, staged
from support.waiting import wait_for

FILE = "io.kestra.plugin.ee.assets.File"
BROKEN = [{"id": "{{ outputs.nowhere.id }}", "type": TABLE}]


@pytest.fixture(scope="module")
def stage(postgres, template, tmp_path_factory):
    namespaces = {"vault": {"allowedNamespaces": ["bank"]}}
    with staged(postgres, template, tmp_path_factory.mktemp("declarations"), namespaces=namespaces) as stage:
        yield stage


def writes(*outputs, id="write", **block):
    return log(id, "ran", assets={"outputs": list(outputs), **block})


def reads(*inputs):
    return log("read", "ran", assets={"inputs": list(inputs)})


def emits(*bundles, **block):
    return shell("emit", *(f"echo '::{json.dumps({'assets': one})}::'" for one in bundles), assets=block)


def events(stage, asset_id):
    return [kind for kind, about in stage.events() if about == asset_id]


def last_lineage(stage):
    event = stage.lineage()[-1]
    return event["state"], [one["id"] for one in event["inputs"]], [one["id"] for one in event["outputs"]]


def locked(stage, asset_id):
    stage.play(writes(table(asset_id, v=1)), task("lock", "kestra.ee.locks.Acquire", assetId=asset_id))


def test_a_successful_task_creates_its_output_with_every_field(stage):
    entry = table("fields", owner="ada") | {"displayName": "Fields", "description": "All of them."}
    assert stage.play(writes(entry)).state == "SUCCESS"
    assert stage.asset("fields").items() >= entry.items()


def test_an_unknown_input_becomes_an_external_placeholder_in_the_flows_namespace(stage):
    stage.play(reads({"id": "unknown"}))
    assert stage.asset("unknown").items() >= {"type": EXTERNAL, "namespace": "acme"}.items()


def test_lineage_and_usage_are_recorded_for_inputs_and_outputs(stage):
    done = stage.play(writes(table("used.out"), inputs=[{"id": "used.in"}]))
    assert last_lineage(stage) == ("SUCCESS", ["used.in"], ["used.out"])
    assert stage.lineage()[-1].items() >= {"executionId": done.id, "flowId": "main", "taskId": "write"}.items()
    assert events(stage, "used.in") == events(stage, "used.out") == ["CREATED", "USED"]


def test_the_block_is_rendered_after_the_task_with_its_own_outputs(stage):
    entry = table("late.{{ outputs.name.value }}", day="{{ execution.startDate | date('yyyy') | length }}")
    stage.play(task("name", "core.debug.Return", format="monday", assets={"outputs": [entry]}))
    assert stage.asset("late.monday")["metadata"] == {"day": "4"}


def test_inputs_and_outputs_fail_to_render_independently(stage):
    done = stage.play(writes(table("alone.out"), inputs=BROKEN), writes(*BROKEN, id="b", inputs=[{"id": "alone.in"}]))
    assert done.states == {"write": "WARNING", "b": "WARNING"}
    assert "'nowhere' is undefined" in done.error
    assert stage.asset("alone.out") and stage.asset("alone.in")


def test_a_failed_task_records_lineage_and_placeholders_but_writes_no_output(stage):
    stage.play(writes(table("kept", v=1)))
    before = stage.asset("kept")
    block = {"inputs": [{"id": "failed.in"}], "outputs": [table("kept", v=2), table("never")]}
    assert stage.play(fail(assets=block)).state == "FAILED"
    assert last_lineage(stage) == ("FAILED", ["failed.in"], ["kept", "never"])
    assert (stage.asset("kept"), stage.asset("never"), events(stage, "never")) == (before, None, ["USED"])
    assert stage.asset("failed.in")["type"] == EXTERNAL


def test_a_task_with_allow_failure_ends_in_warning_and_writes_its_outputs(stage):
    assert stage.play(fail(allowFailure=True, assets={"outputs": [table("allowed")]})).state == "WARNING"
    assert stage.asset("allowed")


def test_only_the_last_attempt_records_its_assets(stage):
    retry = {"type": "constant", "interval": "PT0.01S", "maxAttempts": 3}
    block = {"outputs": [table("retried")]}
    stage.play(fail(condition="{{ taskrun.attemptsCount < 2 }}", retry=retry, assets=block))
    assert events(stage, "retried") == ["CREATED", "USED"]


def test_any_other_key_of_an_entry_is_stored_in_metadata(stage):
    stage.play(writes(table("keys", a=1) | {"system": "postgres"}))
    assert stage.asset("keys")["metadata"] == {"a": 1, "system": "postgres"}


def test_the_id_alone_is_the_identity(stage):
    stage.play(writes(table("same")))
    stage.play(writes({"id": "same", "type": FILE, "namespace": "other"}), namespace="other")
    assert events(stage, "same") == ["CREATED", "USED", "UPDATED", "USED"]
    assert stage.asset("same").items() >= {"type": FILE, "namespace": "other"}.items()


def test_a_write_merges_into_the_stored_asset(stage):
    first = table("merged", a=1, b={"x": 1}) | {"displayName": "Kept"}
    stage.play(writes(first), writes({"id": "merged", "metadata": {"b": {"y": 2}}}, id="again"))
    assert stage.asset("merged").items() >= (first | {"metadata": {"a": 1, "b": {"y": 2}}}).items()


def test_each_write_moves_updated_and_emits_updated_though_nothing_changed(stage):
    stage.play(writes(table("twice")), writes(table("twice"), id="again"))
    assert stage.asset("twice")["updated"] > stage.asset("twice")["created"]
    assert "UPDATED" in events(stage, "twice")


def test_a_new_output_without_a_namespace_is_global(stage):
    stage.play(writes({"id": "global", "type": TABLE}))
    assert stage.asset("global")["namespace"] is None


def test_a_flow_cannot_send_an_empty_namespace(stage):
    done = stage.play(writes(table("empty", namespace="{{ '' }}")))
    assert (done.state, stage.asset("empty")) == ("FAILED", None)
    assert "assets.outputs[0].namespace" in done.error


def test_a_write_to_another_namespace_is_allowed_unless_that_restricts_it(stage):
    done = stage.play(writes(table("open", "elsewhere"), table("shut", "vault")))
    assert (done.state, stage.asset("open")["namespace"], stage.asset("shut")) == ("WARNING", "elsewhere", None)
    assert "namespaces.vault.allowedNamespaces" in done.error
    assert stage.play(writes(table("shut", "vault")), namespace="bank").state == "SUCCESS"


def test_the_cross_namespace_check_covers_the_current_and_the_new_namespace_and_retyping(stage):
    stage.play(writes(table("inside", "vault"), table("outside")), namespace="bank")
    before = stage.asset("inside"), stage.asset("outside")
    done = stage.play(
        writes(table("inside"), id="out"), writes(table("outside", "vault")), reads({"id": "inside", "type": FILE})
    )
    assert set(done.states.values()) == {"WARNING"}
    assert (stage.asset("inside"), stage.asset("outside")) == before
    assert stage.play(reads({"id": "inside"})).state == "SUCCESS"


def test_a_typed_input_is_created_with_that_type_or_retypes_the_asset(stage):
    stage.play(reads({"id": "typed", "type": TABLE}))
    assert stage.asset("typed")["type"] == TABLE
    stage.play(reads({"id": "typed", "type": FILE}))
    assert stage.asset("typed")["type"] == FILE


def test_a_lock_stops_a_retyping_but_no_read(stage):
    locked(stage, "locked.in")
    assert stage.play(reads({"id": "locked.in"})).state == "SUCCESS"
    assert stage.play(reads({"id": "locked.in", "type": FILE})).state == "WARNING"
    assert stage.asset("locked.in")["type"] == TABLE


def test_any_text_is_a_type(stage):
    stage.play(writes({"id": "custom", "type": "AWS_BUCKET"}))
    assert stage.asset("custom")["type"] == "AWS_BUCKET"


def test_emitted_assets_are_discarded_without_enable_auto(stage):
    assert stage.play(emits({"outputs": [table("discarded")]}, outputs=[table("declared")])).state == "SUCCESS"
    assert last_lineage(stage) == ("SUCCESS", [], ["declared"])


def test_an_emitted_asset_is_global_until_a_declaration_moves_it_and_then_stays(stage):
    emit = emits({"outputs": [{"id": "moved", "type": FILE}]}, enableAuto=True)
    stage.play(emit)
    assert stage.asset("moved")["namespace"] is None
    stage.play(writes(table("moved")), emit)
    assert stage.asset("moved").items() >= {"namespace": "acme", "type": FILE}.items()


def test_emitted_and_declared_assets_combine(stage):
    bundle = {"inputs": [{"id": "e.in"}], "outputs": [table("e.out")]}
    stage.play(emits(bundle, {"outputs": [table("e.more")]}, enableAuto=True, inputs=[{"id": "d.in"}]))
    assert last_lineage(stage) == ("SUCCESS", ["e.in", "d.in"], ["e.out", "e.more"])


@pytest.mark.parametrize(
    ("behavior", "properties", "state"),
    [
        (None, {}, "WARNING"),
        ("IGNORE", {}, "SUCCESS"),
        ("FAIL", {}, "FAILED"),
        ("{{ 'fail' | upper }}", {}, "FAILED"),
        ("FAIL", {"allowFailure": True}, "WARNING"),
        ("WARN", {"allowWarning": True}, "SUCCESS"),
    ],
)
def test_asset_failure_behavior_decides_the_state_after_every_other_asset_is_written(
    stage, behavior, properties, state
):
    free = f"free.{len(stage.lineage())}"
    done = stage.play(writes(table("refused", "vault"), table(free), assetFailureBehavior=behavior) | properties)
    assert (done.state, last_lineage(stage)) == (state, (state, [], [free]))
    assert stage.asset(free) and "refused was not written" in done.log[-1]


def test_a_task_that_already_failed_keeps_its_failed_state(stage):
    done = stage.play(fail(errorMessage="own", assets={"outputs": BROKEN, "assetFailureBehavior": "IGNORE"}))
    assert (done.state, done.error) == ("FAILED", "fail: own")


@pytest.mark.parametrize(
    ("entry", "cause"), [(table("{{ 'a space' }}"), "'a space' is not valid"), ({"id": "untyped"}, "has no type")]
)
def test_an_invalid_declaration_fails_the_task_whatever_the_failure_behavior(stage, entry, cause):
    done = stage.play(writes(table("beside"), entry, assetFailureBehavior="IGNORE"))
    assert (done.state, stage.asset("beside")) == ("FAILED", None)
    assert cause in done.error


def test_an_invalid_declaration_on_a_task_that_may_fail_writes_nothing(stage):
    done = stage.play(fail(allowFailure=True, assets={"outputs": [table("beside"), {"id": "untyped"}]}))
    assert (done.state, stage.asset("beside")) == ("WARNING", None)


def test_emitted_assets_that_are_larger_than_a_report_fail_the_task(stage):
    line = json.dumps({"assets": {"outputs": [table("many")]}})
    done = stage.play(shell("flood", f"yes '::{line}::' | head -n 20000", assets={"enableAuto": True}))
    assert "limits.reportSize" in done.error


def test_only_the_execution_that_holds_a_lock_writes_deletes_or_releases(stage):
    gate = stage.home / "gate"
    acquire = task("lock", "kestra.ee.locks.Acquire", assetId="vm", ttl="PT1H")
    release = task("release", "kestra.ee.locks.Release", assetId="vm")
    wait = shell("wait", "echo holding", f"until [ -e {gate} ]; do sleep 0.05; done")
    tasks = writes(table("vm", by="nobody")), acquire, wait, writes(table("vm", by="owner"), id="own")
    owner = stage.start(stage.load(*tasks, id="owner", **{"finally": [release]}))
    wait_for(lambda: "holding" in stage.messages(owner))

    delete = task("delete", "kestra.ee.assets.Delete", assetId="vm", allowFailure=True)
    other = stage.play(release, writes(table("vm", by="other")), delete, acquire)
    assert other.states == {"release": "SUCCESS", "write": "WARNING", "delete": "WARNING", "lock": "FAILED"}
    assert f"locked by execution:{owner}" in other.error

    gate.touch()
    done = stage.end(owner)
    assert (done.state, done.outputs["lock"]["executionId"]) == ("SUCCESS", owner)
    assert stage.asset("vm")["metadata"] == {"by": "owner"}
    assert stage.play(writes(table("vm"))).state == "SUCCESS"
