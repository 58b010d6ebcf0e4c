"""The rules of Kestra's asset declaration reference, one test each."""

import json

import pytest

from assetd.model.assets import EXTERNAL
from support.site import TABLE, fail, log, shell, table, task
from support.waiting import wait_for

FILE = "io.kestra.plugin.ee.assets.File"
BROKEN = [{"id": "{{ outputs.nowhere.id }}", "type": TABLE}]


@pytest.fixture(scope="module")
def site(module_site):
    module_site.configure(namespaces={"vault": {"allowedNamespaces": ["bank"]}})
    with module_site.serving():
        yield module_site


def writes(*outputs, id="write", **block):
    return log(id, "ran", assets={"outputs": list(outputs), **block})


def reads(*inputs):
    return log("read", "ran", assets={"inputs": list(inputs)})


def emits(*bundles, **block):
    return shell("emit", *(f"echo '::{json.dumps({'assets': one})}::'" for one in bundles), assets=block)


def events(site, asset_id):
    return [kind for kind, about in site.events() if about == asset_id]


def last_lineage(site):
    event = site.lineage()[-1]
    return event["state"], [one["id"] for one in event["inputs"]], [one["id"] for one in event["outputs"]]


def locked(site, asset_id):
    site.play(writes(table(asset_id, v=1)), task("lock", "kestra.ee.locks.Acquire", assetId=asset_id))


def test_a_successful_task_creates_its_output_with_every_field(site):
    entry = table("fields", owner="ada") | {"displayName": "Fields", "description": "All of them."}
    assert site.play(writes(entry)).state == "SUCCESS"
    assert site.asset("fields").items() >= entry.items()


def test_an_unknown_input_becomes_an_external_placeholder_in_the_flows_namespace(site):
    site.play(reads({"id": "unknown"}))
    assert site.asset("unknown").items() >= {"type": EXTERNAL, "namespace": "acme"}.items()


def test_lineage_and_usage_are_recorded_for_inputs_and_outputs(site):
    done = site.play(writes(table("used.out"), inputs=[{"id": "used.in"}]))
    assert last_lineage(site) == ("SUCCESS", ["used.in"], ["used.out"])
    assert site.lineage()[-1].items() >= {"executionId": done.id, "flowId": "main", "taskId": "write"}.items()
    assert events(site, "used.in") == events(site, "used.out") == ["CREATED", "USED"]


def test_the_block_is_rendered_after_the_task_with_its_own_outputs(site):
    entry = table("late.{{ outputs.name.value }}", day="{{ execution.startDate | date('yyyy') | length }}")
    site.play(task("name", "core.debug.Return", format="monday", assets={"outputs": [entry]}))
    assert site.asset("late.monday")["metadata"] == {"day": "4"}


def test_inputs_and_outputs_fail_to_render_independently(site):
    done = site.play(writes(table("alone.out"), inputs=BROKEN), writes(*BROKEN, id="b", inputs=[{"id": "alone.in"}]))
    assert done.states == {"write": "WARNING", "b": "WARNING"}
    assert "'nowhere' is undefined" in done.error
    assert site.asset("alone.out") and site.asset("alone.in")


def test_a_failed_task_records_lineage_and_placeholders_but_writes_no_output(site):
    site.play(writes(table("kept", v=1)))
    before = site.asset("kept")
    block = {"inputs": [{"id": "failed.in"}], "outputs": [table("kept", v=2), table("never")]}
    assert site.play(fail(assets=block)).state == "FAILED"
    assert last_lineage(site) == ("FAILED", ["failed.in"], ["kept", "never"])
    assert (site.asset("kept"), site.asset("never"), events(site, "never")) == (before, None, ["FAILED", "USED"])
    assert site.asset("failed.in")["type"] == EXTERNAL


def test_a_task_with_allow_failure_ends_in_warning_and_writes_its_outputs(site):
    assert site.play(fail(allowFailure=True, assets={"outputs": [table("allowed")]})).state == "WARNING"
    assert site.asset("allowed")


def test_only_the_last_attempt_records_its_assets(site):
    retry = {"type": "constant", "interval": "PT0.01S", "maxAttempts": 3}
    block = {"outputs": [table("retried")]}
    site.play(fail(condition="{{ taskrun.attemptsCount < 2 }}", retry=retry, assets=block))
    assert events(site, "retried") == ["CREATED", "USED"]


def test_any_other_key_of_an_entry_is_stored_in_metadata(site):
    site.play(writes(table("keys", a=1) | {"system": "postgres"}))
    assert site.asset("keys")["metadata"] == {"a": 1, "system": "postgres"}


def test_the_id_alone_is_the_identity(site):
    site.play(writes(table("same")))
    site.play(writes({"id": "same", "type": FILE, "namespace": "other"}), namespace="other")
    assert events(site, "same") == ["CREATED", "USED", "UPDATED", "USED"]
    assert site.asset("same").items() >= {"type": FILE, "namespace": "other"}.items()


def test_a_write_merges_into_the_stored_asset(site):
    first = table("merged", a=1, b={"x": 1}) | {"displayName": "Kept"}
    site.play(writes(first), writes({"id": "merged", "metadata": {"b": {"y": 2}}}, id="again"))
    assert site.asset("merged").items() >= (first | {"metadata": {"a": 1, "b": {"y": 2}}}).items()


def test_each_write_moves_updated_and_emits_updated_though_nothing_changed(site):
    site.play(writes(table("twice")), writes(table("twice"), id="again"))
    assert site.asset("twice")["updated"] > site.asset("twice")["created"]
    assert "UPDATED" in events(site, "twice")


def test_a_new_output_without_a_namespace_is_global(site):
    site.play(writes({"id": "global", "type": TABLE}))
    assert site.asset("global")["namespace"] is None


def test_a_flow_cannot_send_an_empty_namespace(site):
    done = site.play(writes(table("empty", namespace="{{ '' }}")))
    assert (done.state, site.asset("empty")) == ("FAILED", None)
    assert "assets.outputs[0].namespace" in done.error


def test_a_write_to_another_namespace_is_allowed_unless_that_restricts_it(site):
    done = site.play(writes(table("open", "elsewhere"), table("shut", "vault")))
    assert (done.state, site.asset("open")["namespace"], site.asset("shut")) == ("WARNING", "elsewhere", None)
    assert "namespaces.vault.allowedNamespaces" in done.error
    assert site.play(writes(table("shut", "vault")), namespace="bank").state == "SUCCESS"


def test_the_cross_namespace_check_covers_the_current_and_the_new_namespace_and_retyping(site):
    site.play(writes(table("inside", "vault"), table("outside")), namespace="bank")
    before = site.asset("inside"), site.asset("outside")
    done = site.play(
        writes(table("inside"), id="out"), writes(table("outside", "vault")), reads({"id": "inside", "type": FILE})
    )
    assert set(done.states.values()) == {"WARNING"}
    assert (site.asset("inside"), site.asset("outside")) == before
    assert site.play(reads({"id": "inside"})).state == "SUCCESS"


def test_a_typed_input_is_created_with_that_type_or_retypes_the_asset(site):
    site.play(reads({"id": "typed", "type": TABLE}))
    assert site.asset("typed")["type"] == TABLE
    site.play(reads({"id": "typed", "type": FILE}))
    assert site.asset("typed")["type"] == FILE


def test_a_lock_stops_a_retyping_but_no_read(site):
    locked(site, "locked.in")
    assert site.play(reads({"id": "locked.in"})).state == "SUCCESS"
    assert site.play(reads({"id": "locked.in", "type": FILE})).state == "WARNING"
    assert site.asset("locked.in")["type"] == TABLE


def test_any_text_is_a_type(site):
    site.play(writes({"id": "custom", "type": "AWS_BUCKET"}))
    assert site.asset("custom")["type"] == "AWS_BUCKET"


def test_emitted_assets_are_discarded_without_enable_auto(site):
    assert site.play(emits({"outputs": [table("discarded")]}, outputs=[table("declared")])).state == "SUCCESS"
    assert last_lineage(site) == ("SUCCESS", [], ["declared"])


def test_an_emitted_asset_is_global_until_a_declaration_moves_it_and_then_stays(site):
    emit = emits({"outputs": [{"id": "moved", "type": FILE}]}, enableAuto=True)
    site.play(emit)
    assert site.asset("moved")["namespace"] is None
    site.play(writes(table("moved")), emit)
    assert site.asset("moved").items() >= {"namespace": "acme", "type": FILE}.items()


def test_emitted_and_declared_assets_combine(site):
    bundle = {"inputs": [{"id": "e.in"}], "outputs": [table("e.out")]}
    site.play(emits(bundle, {"outputs": [table("e.more")]}, enableAuto=True, inputs=[{"id": "d.in"}]))
    assert last_lineage(site) == ("SUCCESS", ["e.in", "d.in"], ["e.out", "e.more"])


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
def test_asset_failure_behavior_decides_the_state_after_every_other_asset_is_written(site, behavior, properties, state):
    free = f"free.{len(site.lineage())}"
    done = site.play(writes(table("refused", "vault"), table(free), assetFailureBehavior=behavior) | properties)
    assert (done.state, last_lineage(site)) == (state, (state, [], [free]))
    assert site.asset(free) and "refused was not written" in done.log[-1]


def test_a_task_that_already_failed_keeps_its_failed_state(site):
    done = site.play(fail(errorMessage="own", assets={"outputs": BROKEN, "assetFailureBehavior": "IGNORE"}))
    assert (done.state, done.error) == ("FAILED", "fail: own")


@pytest.mark.parametrize(
    ("entry", "cause"), [(table("{{ 'a space' }}"), "'a space' is not valid"), ({"id": "untyped"}, "has no type")]
)
def test_an_invalid_declaration_fails_the_task_whatever_the_failure_behavior(site, entry, cause):
    done = site.play(writes(table("beside"), entry, assetFailureBehavior="IGNORE"))
    assert (done.state, site.asset("beside")) == ("FAILED", None)
    assert cause in done.error


def test_an_invalid_declaration_on_a_task_that_may_fail_writes_nothing(site):
    done = site.play(fail(allowFailure=True, assets={"outputs": [table("beside"), {"id": "untyped"}]}))
    assert (done.state, site.asset("beside")) == ("WARNING", None)


def test_emitted_assets_that_are_larger_than_a_report_fail_the_task(site):
    line = json.dumps({"assets": {"outputs": [table("many")]}})
    done = site.play(shell("flood", f"yes '::{line}::' | head -n 20000", assets={"enableAuto": True}))
    assert "limits.reportSize" in done.error


def test_only_the_execution_that_holds_a_lock_writes_deletes_or_releases(site):
    gate = site.home / "gate"
    acquire = task("lock", "kestra.ee.locks.Acquire", assetId="vm", ttl="PT1H")
    release = task("release", "kestra.ee.locks.Release", assetId="vm")
    wait = shell("wait", "echo holding", f"until [ -e {gate} ]; do sleep 0.05; done")
    tasks = writes(table("vm", by="nobody")), acquire, wait, writes(table("vm", by="owner"), id="own")
    owner = site.start(site.load(*tasks, id="owner", **{"finally": [release]}))
    wait_for(lambda: "holding" in site.messages(owner))

    delete = task("delete", "kestra.ee.assets.Delete", assetId="vm", allowFailure=True)
    other = site.play(release, writes(table("vm", by="other")), delete, acquire)
    assert other.states == {"release": "SUCCESS", "write": "WARNING", "delete": "WARNING", "lock": "FAILED"}
    assert f"locked by execution:{owner}" in other.error

    gate.touch()
    done = site.end(owner)
    assert (done.state, done.outputs["lock"]["executionId"]) == ("SUCCESS", owner)
    assert site.asset("vm")["metadata"] == {"by": "owner"}
    assert site.play(writes(table("vm"))).state == "SUCCESS"
