import shutil
import signal
import socket

import pytest

from assetd.app import status
from support.s3 import SECRET
from support.site import SHORT_LEASE, log, on_events
from support.sources import ASSET, put, source, written
from support.waiting import wait_for

FAST = "PT0.1S"


@pytest.fixture
def drop(site):
    (site.home / "drop").mkdir()
    return site.home / "drop"


def states(site):
    return {one["url"]: one for one in site.call(status.show)["sources"]}


def await_polls(site, count=2):
    """Waits until that many more polls of each source have ended."""
    for _ in range(count):
        before = {url: one["lastPoll"] for url, one in states(site).items()}
        wait_for(lambda: all(one["lastPoll"] != before[url] for url, one in states(site).items()))  # noqa: B023


def said(site, flow):
    return sorted(line for one in site.executions(flow) for line in site.messages(one["id"]))


def test_two_new_objects_start_two_executions_and_empty_polls_leave_no_trace(site, bucket):
    bucket.put("in/dt=2026-03-01/old.csv")
    site.configure(sources=[source(bucket, pattern="dt={partition}/*.csv", interval=FAST)])
    message = "{{ trigger.asset.written.path }} {{ trigger.asset.written.size }} {{ trigger.asset.partitions[0] }}"
    flow = site.flow("load", log("say", message), triggers=[on_events(assetId=ASSET)])
    daemon = site.daemon()
    await_polls(site)
    before = daemon.output()
    await_polls(site)
    assert (daemon.output(), site.events(), site.executions()) == (before, [], [])

    bucket.put("in/dt=2026-03-02/a.csv", "ab")
    bucket.put("in/dt=2026-03-02/b.csv", "abc")
    site.ended(flow, 2)
    await_polls(site)

    assert said(site, flow) == ["in/dt=2026-03-02/a.csv 2 2026-03-02", "in/dt=2026-03-02/b.csv 3 2026-03-02"]
    assert f"{ASSET} from {bucket.url}/in/: polled at 20" in site.cli("status", "--check").stdout


@pytest.mark.parametrize("with_daemon", [False, True])
def test_catch_up_reports_a_file_that_has_just_been_finished_and_waits_for_its_flow(site, drop, with_daemon):
    site.configure(sources=[source("drop", interval="PT1H", settle="PT2S")])
    flow = site.flow("load", log("say", "{{ trigger.asset.written.path }}"), triggers=[on_events(assetId=ASSET)])
    put(drop, "old.csv")
    if with_daemon:
        site.daemon()
    assert "Caught up: 0 executions" in site.cli("catch-up").stdout

    put(drop, "new.csv")

    assert "Caught up: 1 execution (1 SUCCESS)" in site.cli("catch-up").stdout
    assert said(site, flow) == [f"{drop}/new.csv"]


def test_catch_up_names_a_source_that_fails_and_polls_the_others(site, drop, bucket):
    put(drop, "a.csv")
    site.secret("S3", "a-wrong-secret")
    wrong = source(bucket, options=bucket.options | {"secretAccessKey": "{{ secret('S3') }}"})
    site.configure(sources=[wrong, source("nowhere"), source(drop, existing=True, settle=FAST)])

    done = site.cli("catch-up", status=1)

    assert f"error: the source {bucket.url}/in/ of {ASSET}: cannot list" in done.stderr
    assert "SignatureDoesNotMatch" in done.stderr
    assert f"cannot list {site.home}/nowhere/: No such file or directory" in done.stderr
    assert "a-wrong-secret" not in done.stderr + site.cli("status", "--check", status=1).stdout
    assert written(site) == [f"{drop}/a.csv"]


def test_only_a_command_that_polls_needs_the_secret_of_a_source(site, bucket):
    site.configure(sources=[source(bucket, options=bucket.options | {"secretAccessKey": "{{ secret('S3') }}"})])
    assert "the secret S3 is not set" in site.cli("catch-up", status=2).stderr
    site.secret("S3", SECRET)
    site.daemon()
    del site.env["SECRET_S3"]
    site.cli("catch-up")


def test_an_error_is_logged_once_and_what_comes_back_is_not_reported_again(site, drop):
    put(drop, "a.csv")
    site.configure(sources=[source(drop, existing=True, interval=FAST, settle=FAST)])
    daemon = site.daemon()
    wait_for(lambda: written(site))

    shutil.move(drop, site.home / "away")
    await_polls(site, 4)
    drop.mkdir()
    await_polls(site)
    (site.home / "away").rename(drop)
    await_polls(site)

    assert (len(daemon.logged("source.failed")), len(daemon.logged("source.recovered"))) == (1, 1)
    assert written(site) == [f"{drop}/a.csv"]


def test_a_reload_adds_and_removes_sources_and_one_that_hangs_holds_up_nothing(site, drop, bucket):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        hanging = source(bucket, options=bucket.options | {"endpoint": endpoint})
        site.configure(sources=[hanging, source("gone")])
        daemon = site.daemon()
        with silent.accept()[0]:
            put(drop, "a.csv")
            site.configure(sources=[hanging, source(drop, existing=True, settle=FAST)])
            site.reload()

            wait_for(lambda: written(site) and [*states(site)] == [f"{drop}/", f"{bucket.url}/in/"])
            assert states(site)[f"{bucket.url}/in/"]["lastPoll"] is None
            assert daemon.stop() == 0
    assert not site.sql("SELECT FROM assetd.sources WHERE url LIKE 's3%' AND leased_until > now()")


def test_a_source_stays_while_one_daemon_has_it(site, new_site, drop):
    site.configure(sources=[source(drop, interval=FAST, settle=FAST)])
    site.daemon()
    await_polls(site, 1)
    other = new_site(site.database)
    other.daemon()
    wait_for(lambda: states(site))
    put(drop, "a.csv")
    other.cli("catch-up")
    assert written(site) == [f"{drop}/a.csv"]


def test_catch_up_warns_of_a_source_that_the_daemon_has_yet_to_load(site, drop):
    daemon = site.daemon()
    site.configure(sources=[source(drop)])
    assert "sources.differ" in site.cli("catch-up").stderr
    daemon.reload()
    assert "sources.differ" not in site.cli("catch-up").stderr


def test_catch_up_does_not_wait_for_a_source_that_no_daemon_has(site, drop):
    site.daemon()
    site.sql("INSERT INTO assetd.sources (asset_id, url, period, watched_until) VALUES ('a', '/b/', '1 min', now())")
    command = site.spawn("catch-up")
    wait_for(lambda: site.sql("UPDATE assetd.sources SET watched_until = now() WHERE requests <> '{}' RETURNING id"))
    assert command.wait() == 1
    assert "the source /b/ of a: no daemon that is alive has it in its config" in command.output()


def test_each_file_is_reported_once_while_daemons_are_killed(site, drop):
    names = [str(put(drop, f"{number % 7}/{number}.csv")) for number in range(3000)]
    site.configure(lease=SHORT_LEASE, sources=[source(drop, existing=True, interval=FAST, settle=FAST)])

    def count():
        return site.sql.value("SELECT lineage FROM assetd.head")

    first = site.spawn("run")
    wait_for(count)
    first.signal(signal.SIGKILL)
    site.sql("UPDATE assetd.sources SET leased_until = now()")
    site.spawn("run")
    site.daemon()
    wait_for(lambda: count() >= len(names))
    await_polls(site)

    assert sorted(written(site)) == sorted(names)
