"""If and Switch."""

import json

import pytest
from jsonschema import Draft202012Validator

from assetd.app import kv, mending
from assetd.flows.declared import declared_links
from assetd.flows.schema import flow_schema
from assetd.model.errors import BadInput
from assetd.shipper.task import configured_exporters
from support.site import LOG, fail, loaded, log, shell, table, task
from support.waiting import wait_for

TWICE = {"type": "constant", "interval": "PT0.01S", "maxAttempts": 2}


@pytest.fixture(scope="module")
def site(module_site):
    with module_site.serving():
        yield module_site


@pytest.fixture
def load(tmp_path):
    def load(*tasks, **properties):
        (tmp_path / "a.yml").write_text(json.dumps({"id": "a", "namespace": "acme", "tasks": tasks, **properties}))
        return loaded(tmp_path)[0].flow

    return load


def if_(condition, then, otherwise=(), id="if", **properties):
    return task(id, "core.flow.If", condition=condition, then=then, **{"else": list(otherwise)}, **properties)


def switch(value, cases, defaults=(), id="switch", **properties):
    return task(id, "core.flow.Switch", value=value, cases=cases, defaults=list(defaults), **properties)


def each(values, *tasks, type="Loop", **properties):
    return task("each", f"core.flow.{type}", values=list(values), tasks=list(tasks), **properties)


def gives(id, value):
    return task(id, "core.debug.Return", format=value)


def writes(id, reads=()):
    return log(id, id, assets={"inputs": [{"id": one} for one in reads], "outputs": [table(id)]})


def until(file):
    return shell("wait", f"until [ -e {file} ]; do sleep 0.02; done")


def test_if_runs_one_branch_and_says_which(site):
    conditions = ["{{ 1 < 2 }}", "text", "{{ 1 > 2 }}\n", "0", "-0", ""]
    tasks = [if_(one, [log(f"a{n}", "yes")], [log(f"b{n}", "no")], id=f"if{n}") for n, one in enumerate(conditions)]
    done = site.play(*tasks, if_(False, [fail()]), log("last", "{{ outputs.if0.evaluationResult }}"))
    assert (done.state, done.log) == ("SUCCESS", ["yes", "yes", "no", "no", "no", "no", "true"])
    assert done.outputs["if"] == {"evaluationResult": False}


def test_switch_matches_its_keys_as_text_and_its_tasks_see_its_outputs(site):
    site.write(
        "flows/keys.yml",
        """
        id: keys
        namespace: acme
        inputs: [{id: v, type: STRING}]
        tasks:
          - id: s
            type: io.kestra.plugin.core.flow.Switch
            value: "{{ inputs.v }}"
            cases:
              1: [{id: one, type: io.kestra.plugin.core.log.Log, message: one}]
              true: [{id: truth, type: io.kestra.plugin.core.log.Log, message: truth}]
              "a]/{{": []
            defaults: [{id: other, type: io.kestra.plugin.core.log.Log, message: "other {{ outputs.s.value }}"}]
        """,
    )
    site.reload()
    ended = [site.end(site.start("acme.keys", v=value)) for value in ("1", "true", "a]/{{", "defaults")]
    assert [done.log for done in ended] == [["one"], ["truth"], [], ["other defaults"]]
    assert [done.outputs["s"] for done in ended[2:]] == [
        {"value": "a]/{{", "defaults": False},
        {"value": "defaults", "defaults": True},
    ]


def test_a_failure_in_a_branch_or_in_the_condition_fails_the_flow(site):
    done = site.play(if_("true", [fail(), LOG]), log("never", "never"))
    assert (done.state, done.error, list(done.states)) == ("FAILED", "if: fail: Task failure", ["if", "fail"])
    done = site.play(if_("{{ inputs.nothing }}", [LOG], [log("no", "no")]))
    assert (done.state, list(done.states)) == ("FAILED", ["if"])


def test_the_choice_outlasts_a_wait_and_a_crash_though_its_condition_is_gone(site, tmp_path):
    site.call(kv.put, "acme", "way", "left")
    site.flow("child", until(tmp_path / "first"))
    left = [task("sub", "core.flow.Subflow", namespace="acme", flowId="child"), log("in", "in"), until(tmp_path / "2")]
    id = site.start(site.load(switch("{{ kv('way') }}", {"left": left, "right": [fail()]})))
    wait_for(lambda: site.executions("acme.child"))
    site.call(kv.put, "acme", "way", "right")
    (tmp_path / "first").touch()
    wait_for(lambda: site.messages(id))
    site.process.kill()
    site.call(kv.delete, "acme", "way")
    (tmp_path / "2").touch()
    site.expire_leases()
    site.daemon()
    done = site.end(id)
    assert (done.state, done.log, done.outputs["switch"]["value"]) == ("SUCCESS", ["in"], "left")


def test_a_retry_stays_in_the_branch_that_it_has_begun(site, tmp_path):
    site.call(kv.put, "acme", "due", True)
    work = each("ab", shell("work", f"[ {{{{ item.value }}}} = a -o -e {tmp_path}/mended ]"))
    done = site.play(if_("{{ kv('due') }}", [work], [log("skip", "nothing to do")]))
    assert done.state == "FAILED"
    site.call(kv.put, "acme", "due", False)
    (tmp_path / "mended").touch()
    site.cli("execution", "retry", done.id)
    done = site.end(done.id)
    assert (done.state, done.outputs["if"]) == ("SUCCESS", {"evaluationResult": True})
    assert sorted(run["taskId"] for run in done.runs) == ["each", "if", "work", "work"]


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize(("type", "item", "at"), [("Loop", "item.value", ""), ("ForEach", "taskrun.value", "[v]")])
def test_an_item_of_a_loop_does_not_see_the_branch_of_an_earlier_item(site, type, item, at, resumed):
    choice = if_(f"{{{{ {item} == 'x' }}}}", [gives("a", "A")], [gives("b", "B")])
    pause = fail(condition="{{ taskrun.attemptsCount == 0 }}", retry=TWICE) if resumed else fail(condition="false")
    say = log("say", f"{{% set v = {item} %}}{{{{ outputs.a{at}.value ?? outputs.b{at}.value }}}}")
    done = site.play(each("xyx", choice, pause, say, type=type))
    assert (done.state, [line for line in done.log if len(line) == 1]) == ("SUCCESS", ["A", "B", "A"])


SAY = log("say", "{{ item.value }} got {{ outputs.x.value ?? 'none' }}")
PAUSE = fail("pause", condition="{{ taskrun.attemptsCount == 0 }}", retry=TWICE)
X = gives("x", "{{ item.value }}")


def said(done):
    assert done.state in ("SUCCESS", "WARNING")
    return [line for line in done.log if " got " in line]


def retried(site, done, **options):
    assert done.state == "FAILED"
    site.call(kv.put, "acme", "broken", False)
    site.call(mending.retry, done.id, **options)
    return site.end(done.id)


@pytest.fixture
def gate(site):
    """A task that fails for the item c, or outside a loop, until the execution is retried."""
    site.call(kv.put, "acme", "broken", True)
    return fail("gate", condition="{{ kv('broken') and (item.value ?? 'c') == 'c' }}")


@pytest.mark.parametrize(
    "holder",
    [
        if_("true", [X], runIf="{{ item.value == 'a' }}"),
        if_("true", [fail(condition="{{ item.value == 'b' }}"), X], allowFailure=True),
        task("inner", "core.flow.Loop", values="{{ item.value == 'a' ? ['a'] : [] }}", tasks=[X]),
    ],
    ids=["skipped", "failed", "empty"],
)
def test_a_task_that_did_not_run_for_an_item_has_no_outputs(site, holder):
    assert said(site.play(each("ab", holder, PAUSE, SAY))) == ["a got a", "b got none"]


def test_a_task_that_a_retry_adds_sees_the_branch_of_its_own_item(site, gate):
    choice = switch("x", {"x": [if_("true", [X])]})
    done = site.play(each("abc", choice, gate))
    site.load(each("abc", choice, gate, SAY))
    assert said(retried(site, done, latest=True)) == ["a got a", "b got b", "c got c"]


def test_a_retry_over_another_list_shows_the_outputs_of_that_list(site, gate):
    site.call(kv.put, "acme", "items", ["a", "c"])
    loop = each("", if_("true", [X]), gate, SAY) | {"values": "{{ kv('items') }}"}
    done = site.play(loop, log("last", "last got {{ outputs.x.value }}"))
    site.call(kv.put, "acme", "items", ["z", "c"])
    assert said(retried(site, done)) == ["a got a", "z got z", "c got c", "last got c"]


def test_a_for_each_in_a_branch_keeps_its_items_through_waits_and_a_crash(site, tmp_path):
    loop = each("ab", if_("true", [gives("x", "{{ taskrun.value }}"), PAUSE]), type="ForEach")
    tasks = [log("first", "first got {{ outputs.x }}"), until(tmp_path / "go"), log("last", "last got {{ outputs.x }}")]
    id = site.start(site.load(if_("true", [loop], id="outer"), *tasks))
    wait_for(lambda: any(" got " in line for line in site.messages(id)))
    site.process.kill()
    (tmp_path / "go").touch()
    site.expire_leases()
    site.daemon()
    both = '{"a":{"value":"a"},"b":{"value":"b"}}'
    assert said(site.end(id)) == [f"first got {both}", f"last got {both}"]


def test_a_switch_passes_over_the_line_break_that_ends_a_block(site):
    assert site.play(switch("{{ 'west' }}\n", {"west": [LOG]}, [fail()])).state == "SUCCESS"


def test_a_switch_that_stays_in_its_defaults_still_gives_its_value(site, gate):
    defaults = [LOG, gate, log("say", "it got {{ outputs.switch.value }}")]
    done = site.play(switch("west", {}, defaults))
    site.load(switch("west", {"west": [fail()]}, defaults))
    assert said(retried(site, done, latest=True)) == ["it got west"]


def test_a_retry_warns_of_tasks_that_the_latest_revision_has_moved_or_cannot_reach(site, gate):
    done = site.play(log("pay", "it got paid"), if_("true", [LOG], [fail()]), gate)
    moved = if_("true", [log("pay", "it got paid")], id="around")
    site.load(moved, if_("true", [LOG, log("new", "it got new")], [fail()]), gate, PAUSE)
    done = retried(site, done, latest=True)
    assert said(done) == ["it got paid"] * 2
    assert [line for line in done.log if " tasks " in line] == [
        "This revision has moved the tasks pay. That they succeeded before no longer counts.",
        "The new tasks new do not run where the loop or branch around them has succeeded already.",
    ]


def test_only_the_outputs_of_tasks_that_were_bound_to_run_are_failed(site):
    done = site.play(
        if_("false", [writes("passed_over")], id="before"),
        switch("x", {"x": [fail(), writes("chosen")], "y": [writes("other")]}, [writes("default")]),
        if_("true", [writes("undecided")], [writes("undecided_too")], id="after"),
        each("a", writes("switched_off"), disabled=True),
        writes("certain"),
    )
    assert done.state == "FAILED"
    assert sorted(id for kind, id in site.events() if kind == "FAILED") == ["certain", "chosen"]


def test_plugin_defaults_reach_every_branch(load):
    inner = switch("x", {"x": [log("a", "")]}, [log("b", "")])
    defaults = [{"type": "io.kestra.plugin.core.log", "values": {"level": "WARN"}}]
    flow = load(if_("x", [inner], [log("c", "")]), pluginDefaults=defaults)
    assert [(path[2:], step.task.source.get("level")) for path, step in flow.steps()][2:] == [
        (("then", 0, "cases", "x", 0), "WARN"),
        (("then", 0, "defaults", 0), "WARN"),
        (("else", 0), "WARN"),
    ]


def test_what_one_branch_reads_feeds_later_tasks_but_no_other_branch(load):
    reads = log("reads", "", assets={"inputs": [{"id": "source"}]})
    links = declared_links(load(if_("x", [reads, writes("same")], [writes("other")]), writes("later")))
    fed = {link.bundle for link in links if link.asset_id == "source"}
    assert {link.asset_id for link in links if link.output and link.bundle in fed} == {"same", "later"}


def test_a_shipper_in_a_branch_is_found_unless_the_choice_is_disabled(load):
    ship = task("ship", "ee.assets.AssetShipper", assetExporters=[task("files", "ee.assets.FileAssetExporter")])
    found = [list(configured_exporters(load(switch("x", {"x": [ship]}, disabled=off)))) for off in (False, True)]
    assert [len(exporters) for exporters in found] == [1, 0]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (if_("x", []), r"tasks\[0\].then"),
        (if_("x", [LOG], [LOG]), r"tasks\[0\].else\[0\].id: 'log' is used twice"),
        (if_("x", [LOG], errors=[fail()]), "errors: unknown property"),
        (switch("x", {}), "needs `cases` or `defaults`"),
        (switch("x", {"a": [LOG | {"mesage": 1}]}), r"cases.a\[0\].mesage: unknown property"),
        (switch("x", [LOG]), "cases: must be a map"),
    ],
)
def test_a_mistake_in_a_choice_is_named(load, choice, message):
    with pytest.raises(BadInput, match=message):
        load(choice)


def test_the_schema_checks_the_tasks_of_branches():
    schema = Draft202012Validator(flow_schema())
    for inner, is_valid in ((LOG, True), (LOG | {"mesage": 1}, False)):
        for choice in (
            if_("x", [inner]),
            if_("x", [LOG], [inner]),
            switch("x", {"a": [inner]}),
            switch(1, {}, [inner]),
        ):
            assert schema.is_valid({"id": "a", "namespace": "acme", "tasks": [choice]}) == is_valid
