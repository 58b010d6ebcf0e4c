"""However a loop is tried again, a task in it that has finished never runs again."""

import pytest

from support.site import fail, log, shell, task
from support.waiting import wait_for

THRICE = {"type": "constant", "interval": "PT0.01S", "maxAttempts": 3}


@pytest.fixture(scope="module")
def site(module_site):
    with module_site.serving():
        yield module_site


def loop(id, values, *tasks, **properties):
    return task(id, "core.flow.Loop", values=list(values), tasks=list(tasks), **properties)


def subflow(flow, **properties):
    return task("sub", "core.flow.Subflow", namespace="acme", flowId=flow, **properties)


def noting(trail, item="{{ item.value }}", passes="true"):
    """A task that adds its item to the file, and succeeds if the shell's condition holds. $n counts the item's runs."""
    return shell("work", f"echo {item} >> {trail}", f"n=$(grep -cx {item} {trail})", passes)


def test_nested_loops_go_on_at_the_task_that_failed_and_keep_the_outputs_before_it(site, tmp_path):
    item = "{{ item.parent.value ~ item.value }}"
    name = task("name", "core.debug.Return", format="{{ outputs.name.value ?? '' }}{{ item.value }}")
    inner = loop("inner", "12", noting(tmp_path / "trail", item, f"[ {item} != b2 -o $n = 5 ]"), retry=THRICE)
    done = site.play(loop("outer", "abc", name, inner, retry=THRICE), log("last", "{{ outputs.name.value }}"))
    assert (tmp_path / "trail").read_text().split() == ["a1", "a2", "b1", *["b2"] * 5, "c1", "c2"]
    assert (done.state, done.log[-1]) == ("SUCCESS", "abc")


def test_execution_retry_keeps_what_any_attempt_of_the_loop_finished(site, tmp_path):
    work = noting(tmp_path / "trail", passes="[ $n = {{ item.index + 1 }} ]")
    done = site.play(loop("each", "abc", work, retry=THRICE))
    assert (done.state, "".join((tmp_path / "trail").read_text().split())) == ("FAILED", "abbcc")
    site.cli("execution", "retry", done.id)
    assert (site.end(done.id).state, "".join((tmp_path / "trail").read_text().split())) == ("SUCCESS", "abbccc")


def test_a_subflow_that_has_finished_is_not_started_again(site):
    site.flow("picky", fail(condition="{{ inputs.v == 'b' }}"), inputs=[{"id": "v", "type": "STRING"}])
    site.play(loop("each", "ab", subflow("picky", inputs={"v": "{{ item.value }}"}), retry=THRICE))
    assert [row["inputs"]["v"] for row in site.executions("acme.picky")] == ["a", "b", "b", "b"]


def test_a_loop_that_timed_out_goes_on_waiting_for_the_same_subflow(site, tmp_path):
    site.flow("slow", shell("wait", f"until [ -e {tmp_path}/gate ]; do sleep 0.05; done"))
    each = loop("each", "a", subflow("slow"), timeout="PT0.5S", retry=THRICE | {"maxAttempts": 1000})
    parent = site.start(site.load(each))
    wait_for(lambda: site.executions("acme.slow") and sum("timed out" in line for line in site.messages(parent)) > 2)
    (tmp_path / "gate").touch()
    done = site.end(parent)
    assert (done.states, len(site.executions("acme.slow"))) == ({"each": "SUCCESS", "sub": "SUCCESS"}, 1)


def test_a_loop_that_the_first_release_began_anew_goes_on_from_its_latest_attempt(site, tmp_path):
    """The rows are as release 850736c leaves them: attempt 2 has cleared the first item again, and not loaded it."""
    clear = noting(tmp_path / "trail", "clear_{{ item.value }}") | {"id": "clear"}
    work = noting(tmp_path / "trail", passes="[ {{ item.value }} = a -o $n = 2 ]")
    execution = site.start(site.load(loop("each", "ab", clear, work, retry=THRICE | {"interval": "PT1H"})))
    wait_for(lambda: site.sql("SELECT FROM assetd.task_runs WHERE execution_id = $1 AND state = 'QUEUED'", execution))
    (tmp_path / "trail").write_text("b\n")
    site.sql(
        """
        WITH second AS (
            INSERT INTO assetd.task_runs
            SELECT execution_id, replace(key, '#1[', '#2['), 'second' || task_id, task_id, path,
                CASE task_id WHEN 'clear' THEN 'SUCCESS' ELSE 'FAILED' END, 1, now(), now(), now(), NULL, NULL, NULL, 0
            FROM assetd.task_runs WHERE execution_id = $1 AND key LIKE 'tasks/each#1[0:%'
        ), third AS (
            UPDATE assetd.task_runs SET attempt = 3, attempt_started = now()
            WHERE execution_id = $1 AND state = 'QUEUED'
        )
        UPDATE assetd.executions SET due = now() WHERE id = $1
        """,
        execution,
    )
    assert (site.end(execution).state, (tmp_path / "trail").read_text().split()[1:]) == (
        "SUCCESS",
        ["a", "clear_b", "b"],
    )
