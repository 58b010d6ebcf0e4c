"""Daemons with separate state directories, which go on with each other's executions."""

import signal

import pytest

from support.site import shell
from support.stored import install_file_plugins, kept, storage_in
from support.waiting import wait_for

URI = "{{ outputs.make.outputFiles.a }}"


@pytest.fixture
def pair(new_site):
    first = new_site()
    return first, new_site(first.database)


@pytest.fixture(params=["bucket", "directory"])
def storage(request, tmp_path):
    return storage_in(request.getfixturevalue("bucket")) if request.param == "bucket" else str(tmp_path / "shared")


def waits_for(gate):
    """A task that makes the file `gate`.begun, and then waits for `gate`."""
    return shell(gate.name, f"touch {gate}.begun", f"until [ -e {gate} ]; do sleep 0.05; done")


def take_over(site, gate, by):
    """Kills the site's daemon at the gate, and has another go on."""
    wait_for(gate.with_suffix(".begun").exists)
    site.process.kill()
    gate.touch()
    site.expire_leases()
    by.daemon()


def test_two_daemons_finish_each_others_executions_that_pass_files(pair, storage, tmp_path):
    first, second = pair
    for site in pair:
        site.configure(storage=storage)
        flow = site.flow(
            "relay",
            shell("make", "pwd > a", outputFiles=["a"]),
            waits_for(tmp_path / "one"),
            shell("more", f"cat in {URI} > b", "pwd >> b", inputFiles={"in": URI}, outputFiles=["b"]),
            waits_for(tmp_path / "two"),
            shell(
                "show", "cat in {{ outputs.more.outputFiles.b }}", inputFiles={"in": "{{ outputs.more.outputFiles.b }}"}
            ),
        )
    first.daemon()
    execution_id = first.start(flow)

    take_over(first, tmp_path / "one", by=second)
    take_over(second, tmp_path / "two", by=first)

    done = first.end(execution_id)
    homes = [line.partition("/state/")[0] for line in done.log if "/state/" in line]
    assert (done.state, homes) == ("SUCCESS", [str(site.home) for site in (first, first, second)] * 2)


def test_without_storage_the_other_daemon_fails_and_names_the_key(pair, tmp_path):
    first, second = pair
    for site in pair:
        flow = site.flow(
            "relay",
            shell("make", "pwd > a", outputFiles=["a"]),
            waits_for(tmp_path / "gate"),
            shell("staged", "true", inputFiles={"in": URI}, allowFailure=True),
            shell("printed", f"cat {URI} | wc -l"),
        )
    first.daemon()
    execution_id = first.start(flow)

    take_over(first, tmp_path / "gate", by=second)

    done = first.end(execution_id)
    assert done.state == "FAILED"
    assert all("set `storage` in the config" in done.errors[id] for id in ("staged", "printed"))


def test_a_task_that_waits_finds_its_files_on_each_daemon_as_it_left_them(pair, tmp_path):
    first, second = pair
    for site in pair:
        install_file_plugins(site)
        site.configure(storage=str(tmp_path / "shared"))
        read = {"id": "read", "type": "files.Read", "uri": "{{ outputs.pages.uri }}"}
        flow = site.flow("pages", {"id": "pages", "type": "files.Pages"}, read)
    first.daemon()
    [started] = first.json("flow", "run", flow, "--no-wait")

    for count, (site, other) in enumerate([(first, second), (second, first)], 1):
        wait_for(
            lambda n=count: first.sql.value("SELECT json_array_length(memo::json->'seen') FROM assetd.task_runs") == n
        )
        site.process.stop()
        other.daemon()

    first.ended(flow)
    [shown] = first.json("execution", "show", started["id"])
    pages, read = (run["outputs"] for run in shown["taskRuns"])
    assert (read["text"], pages["memo"]) == ("site0 site1 site0 ", ["seen", "uri"])
    assert len(kept(first)) == 3  # A file that has not changed is not uploaded again.


def test_a_frozen_daemon_that_wakes_does_not_overwrite_the_file_of_the_one_that_took_over(pair, tmp_path):
    first, second = pair
    gate = tmp_path / "make"
    for site in pair:
        site.configure(storage=str(tmp_path / "shared"))
        make = waits_for(gate)
        flow = site.flow("frozen", make | {"commands": [*make["commands"], "pwd > a"], "outputFiles": ["a"]})
    first.daemon()
    execution_id = first.start(flow)
    wait_for(gate.with_suffix(".begun").exists)
    first.process.signal(signal.SIGSTOP)
    gate.touch()
    first.expire_leases()
    second.daemon()
    uri = second.end(execution_id).outputs["make"]["outputFiles"]["a"]

    first.process.signal(signal.SIGCONT)
    first.process.stop()

    assert second.play(shell("show", "cat in", inputFiles={"in": uri})).log[0].startswith(str(second.home))
