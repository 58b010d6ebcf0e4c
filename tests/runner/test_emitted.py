"""What a script emits: where a `::{…}::` message may stand, and what a bad part of it costs."""

import json

import pytest

from support.site import TABLE, log, shell, table, task

AUTO = {"enableAuto": True}
NAN = float("nan")


@pytest.fixture(scope="module")
def site(module_site):
    module_site.secret("TOKEN", "s3cret" * 40)
    with module_site.serving():
        yield module_site


def message(*outputs, **more):
    return "::" + json.dumps({"assets": {"outputs": list(outputs)}, **more}) + "::"


def printing(site, *lines, **properties):
    file = site.home / "printed"
    file.write_bytes("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))
    return site.play(shell("emit", f"cat {file}", **{"assets": AUTO} | properties))


def written(site, done):
    events = [event for event in site.lineage() if event["executionId"] == done.id]
    return {one["id"]: one["metadata"] for event in events for one in event["outputs"]}


def test_a_message_counts_wherever_it_stands_in_a_line_and_the_rest_is_logged(site):
    done = printing(
        site,
        "loading..." + message(table("after.text")),
        message(table("before.bar")) + "\r 50%",
        "\x1b[0m" + message(table("coloured")) + " ",
        message(table("one", note='}:: and ::{"')) + message(table("two")),
    )
    assert written(site, done) == {
        "after.text": {},
        "before.bar": {},
        "coloured": {},
        "one": {"note": '}:: and ::{"'},
        "two": {},
    }
    assert (done.state, done.log) == ("SUCCESS", ["loading...", " 50%", "\x1b[0m"])


def test_a_message_counts_after_a_bar_that_is_longer_than_any_line_or_the_log(site):
    bar = "99%\r" * (11 * 2**18)
    done = printing(
        site,
        bar + message(table("late", text="x" * 20_000)),
        bar[: 2**21 - 100] + message(table("cut", text="x" * 20_000)),
    )
    assert written(site, done).keys() == {"late", "cut"}


def test_assets_over_several_lines_or_under_a_wrong_key_end_the_task_with_a_warning(site):
    pretty = "::" + json.dumps({"assets": {"outputs": [table("lost")]}}, indent=1) + "::"
    for text in (pretty, message(table("lost")).replace('"assets"', '"asset"')):
        assert printing(site, text).state == "WARNING"


def test_source_code_and_a_shells_trace_emit_nothing(site):
    lines = ["at main::{{closure}}::h1", "use crate::{assets, logs::line};", f"print('{message(table('quoted'))}')"]
    done = printing(site, *lines)
    assert (done.state, done.log, written(site, done)) == ("SUCCESS", lines, {})
    done = site.play(shell("trace", "set -x", f"echo '{message(table('traced'))}' > /dev/null", assets=AUTO))
    assert (done.state, written(site, done)) == ("SUCCESS", {})


BAD = {
    "NaN": "NaN",
    "infinity": "-1e999",
    "huge": "9" * 20,
    "huger": "9" * 5000,
    "NUL": r'"a\u0000"',
    "raw NUL": '"a\0"',
    "surrogate": r'"\ud800"',
    "no UTF-8": '"\udcff"',
    "deep": "[" * 150 + "]" * 150,
    "deeper": '{"a":[' * 50_000 + "]}" * 50_000,
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_value_costs_only_itself_and_is_named(site, kind):
    entry = table("kept", rows=1, mean="§") | {"extra": "§"}
    line = message(entry, table("beside"), outputs={"good": 1, "worse": "§"}, logs=[{"message": "said"}])
    done = printing(site, '::{"outputs": {"worse": "stale"}}::', line.replace(json.dumps("§"), BAD[kind]))
    assert (done.state, written(site, done)) == ("WARNING", {"kept": {"rows": 1}, "beside": {}})
    assert done.outputs["emit"]["vars"] == {"good": 1}
    for text in ("said", "outputs.worse was passed over", "kept: extra was left", "kept: metadata.mean was left out"):
        assert text in "\n".join(done.log)


def test_a_bad_output_beside_good_assets_leaves_them_whole(site):
    done = printing(site, message(table("whole", rows=1), outputs={"mean": NAN}))
    assert (done.state, written(site, done)) == ("SUCCESS", {"whole": {"rows": 1}})
    assert "outputs.mean was passed over: it holds nan" in done.log[0]


def test_a_bad_entry_or_field_costs_only_itself_and_is_named(site):
    done = printing(
        site,
        message(table("a b"), table("good"), 7, {"id": "untyped"}, table("lost", namespace="UP")),
        message(table("plain", rows=1) | {"description": ["a"]}, {"id": "typed.later"}),
        message(table("typed.later")),
        '::{"assets": {"output": [], "inputs": [{"id": ""}, {"id": "source"}]}}::',
        '::{"assets": []}::',
        assets=AUTO | {"outputs": [table("declared")]},
    )
    assert written(site, done) == {"good": {}, "plain": {"rows": 1}, "typed.later": {}, "declared": {}}
    assert (done.state, site.asset("untyped"), bool(site.asset("source"))) == ("WARNING", None, True)
    named = "outputs[0] (a b)", "outputs[2]", "(lost)", "plain: description", "assets.output ", "inputs[0]", "be a map"
    for line, name in zip(done.log, (*named, "untyped was not written: it is new and has no type"), strict=True):
        assert name in line


@pytest.mark.parametrize(("behavior", "state"), [("FAIL", "FAILED"), ("IGNORE", "SUCCESS")])
def test_asset_failure_behavior_decides_the_state_and_only_the_first_bad_entries_are_named(site, behavior, state):
    done = printing(site, message(*[{}] * 1000, table(behavior)), assets=AUTO | {"assetFailureBehavior": behavior})
    assert (done.state, bool(site.asset(behavior)), done.log[20:]) == (state, True, ["and 980 more like these"])


def test_a_flood_of_bad_entries_ends_at_the_size_of_a_report(site):
    done = printing(site, message(*[{}] * 250_000))
    assert done.state == "FAILED" and "limits.reportSize" in done.error


@pytest.mark.parametrize(
    "line",
    [
        "::{'assets': {'outputs': []}}::",
        "50% ::{assets:{outputs:[]}}::",
        '::{"assets": {"outputs": [',
        '::{"assets": {"outputs": [{"id": "a}]}}::',
    ],
)
def test_an_asset_line_that_cannot_be_read_is_no_success(site, line):
    done = printing(site, line, message(table("readable")))
    assert (done.state, written(site, done)) == ("WARNING", {"readable": {}})
    assert "could not be read" in done.error and line.removeprefix("50% ") in "\n".join(done.log)


def test_any_other_part_that_is_passed_over_is_named_in_the_log(site):
    done = printing(site, '::{"output": {}}::', '::{"outputs": [1]}::', '::{"logs": "a"}::', "::{x")
    assert (done.state, [line.count("passed over") for line in done.log]) == ("SUCCESS", [1] * 4)


def test_lines_for_one_asset_are_one_write_with_a_warning_for_each_value_that_is_overwritten(site):
    lines = (message(table("parts", path=path, format="csv", **{path: 1})) for path in "abc")
    done = printing(site, *lines, assets=AUTO | {"outputs": [table("parts", format="meant")]})
    assert written(site, done) == {"parts": {"path": "c", "format": "meant", "a": 1, "b": 1, "c": 1}}
    [warning] = done.log
    assert done.state == "SUCCESS"
    assert 'parts is named 3 times in outputs, and recorded once: metadata.path = "c" overwrites "a"' in warning


def test_a_block_that_overwrites_its_own_entry_warns_too_and_shows_no_secret(site):
    entries = [table("twice", key="{{ secret('TOKEN') }}"), table("twice", key="b")]
    assert 'key = "b" overwrites "******"' in site.play(log("say", "ran", assets={"outputs": entries})).log[1]


def test_fifteen_thousand_assets_of_one_task_are_written(site):
    script = f"for n in range(15_000): print({message({'id': 'many.%d', 'type': TABLE})!r} % n)"
    done = site.play(task("emit", "scripts.python.Script", script=script, assets=AUTO))
    assert (done.state, len(written(site, done))) == ("SUCCESS", 15_000)
